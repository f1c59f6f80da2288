"""Run a built-in model on a tiny graph, outside the training loop."""

from functools import cache

import numpy as np
import scipy.sparse
import torch
from helpers.graphs import make_sparse_matrix

from ld2bench import Edges, Graph, Shape
from ld2bench.data.dataset import Split
from ld2bench.kernels.cpu.fused import CpuKernelOverrides
from ld2bench.models.loading import load_model
from ld2bench.registry.builtin import get_builtin_model_paths, read_model_metadata
from ld2bench.registry.source import find_model
from ld2bench.training.precompute import precompute_inputs

ALL_MODELS = list(get_builtin_model_paths())
MODELS = [name for name in ALL_MODELS if not read_model_metadata(name)["gradient_free"]]  # networks
CLASS_COUNT = 3


@cache
def load_builtin_model(name):
    return load_model(find_model(name))


def select_supported_settings(name, **settings):
    """Return the `settings` that are fields of the model's Config."""
    fields = load_builtin_model(name).Config.model_fields
    return {key: value for key, value in settings.items() if key in fields}


def make_random_features(node_count, width=5, seed=0):
    """Return float32 features of which about 40% are zero, to exercise the sparse code paths."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(node_count, width)) * (rng.random((node_count, width)) < 0.6)
    return values.astype(np.float32)


def compute_gradients(logits, parameters):
    """Return the gradients of a fixed random projection of `logits`, by parameter name.

    The gradient of a parameter that `logits` does not depend on is zero.
    """
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(
        (logits * direction).sum(), list(parameters.values()), materialize_grads=True
    )
    return dict(zip(parameters, gradients, strict=True))


class ModelHarness:
    """A network in evaluation mode and in its last stage, with its precomputed inputs.

    With `perturb`, noise is added to every parameter and buffer, because an initial value of zero
    or one can hide a wrong term. With `sparse`, the features are passed as a sparse matrix.
    """

    def __init__(self, name, adjacency, x, *, sparse=False, perturb=True, **settings):
        model = load_builtin_model(name)
        defaults = select_supported_settings(name, features="raw", hidden=8)
        self.config = model.Config(**defaults | settings)
        self.nodes = np.arange(len(x))
        graph = Graph(make_sparse_matrix(adjacency), scipy.sparse.csr_array(x) if sparse else x)
        split = Split(self.nodes, self.nodes[:0], self.nodes[:0])
        self.inputs = precompute_inputs(
            model, self.config, graph, split, inductive=False, every_node=True
        ).train.inputs
        widths = {
            key: model_input.width
            for key, model_input in self.inputs.items()
            if not isinstance(model_input, Edges)
        }
        torch.manual_seed(0)
        shape = Shape(*x.shape, CLASS_COUNT, graph.directed, widths)
        self.network = model(self.config, shape).eval()
        self.stages = range(len(self.network.stage_epochs) + 1)
        self.network.start_stage(self.stages[-1])
        if perturb:
            for tensor in self.network.state_dict().values():
                if tensor.is_floating_point():
                    tensor += 0.4 * (torch.rand_like(tensor) - 0.5)

    def make_batch(self, nodes=None):
        nodes = self.nodes if nodes is None else nodes
        return {key: model_input.take(nodes) for key, model_input in self.inputs.items()}

    def compute_logits(self, nodes=None):
        with CpuKernelOverrides():
            return self.network(**self.make_batch(nodes))

    def compute_gradients(self, logits):
        return compute_gradients(logits, dict(self.network.named_parameters()))
