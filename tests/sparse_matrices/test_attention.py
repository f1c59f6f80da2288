"""GAT's attention, against a dense masked softmax."""

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from torch.nn import functional

from ld2bench.layers import EdgeList, aggregate_with_attention

ADJACENCY = make_random_adjacency(40, 5, directed=True, isolated=3)
EDGES = EdgeList.of(make_sparse_matrix(ADJACENCY))


def attend_densely(node_scores, neighbor_scores, values, loops):
    counts = torch.from_numpy(ADJACENCY + loops * np.eye(40))
    heads = []
    for head, head_values in enumerate(values.chunk(node_scores.shape[1], dim=1)):
        scores = functional.leaky_relu(node_scores[:, head, None] + neighbor_scores[:, head], 0.2)
        weights = (scores + counts.clamp_min(1e-300).log()).softmax(1)
        heads.append((counts.sum(1, keepdim=True) > 0) * (weights @ head_values))
    return torch.cat(heads, dim=1)


def attend_sparsely(node_scores, neighbor_scores, values, loops):
    return aggregate_with_attention(EDGES, node_scores, neighbor_scores, values, loops=loops)


def compute_derivatives(attend, dtype, loops, score_scale, order):
    generator = torch.Generator().manual_seed(0)
    operands = [
        (scale * torch.randn(40, width, generator=generator)).to(dtype).requires_grad_()
        for width, scale in [(2, score_scale), (2, score_scale), (6, 1)]
    ]
    results = [attend(*operands, loops)]
    for index in range(order):
        loss = sum(result.square().sum() for result in results)
        results = torch.autograd.grad(loss, operands, create_graph=index < order - 1)
    return [result.double() for result in results]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize(("score_scale", "order"), [(1, 0), (1, 1), (1, 2), (60, 0), (60, 1)])
def test_attention_and_derivatives_equal_dense_softmax(dtype, loops, score_scale, order):
    actual = compute_derivatives(attend_sparsely, dtype, loops, score_scale, order)
    expected = compute_derivatives(attend_densely, torch.float64, loops, score_scale, order)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_attention_rejects_scores_of_other_node_count():
    with pytest.raises(ValueError, match="one row for each node"):
        attend_sparsely(torch.zeros(40, 1), torch.zeros(39, 1), torch.zeros(40, 2), loops=False)
