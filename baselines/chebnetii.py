"""ChebNetII (He et al., "Convolutional Neural Networks on Graphs with Chebyshev Approximation,
Revisited", NeurIPS 2022), on the symmetrized graph.

Z = (c_0/2 + Σ_k c_k·T_k(−Ā))·MLP(X) for k = 1…K, with c_k = 2/(K+1)·Σ_j ReLU(θ_j)·T_k(x_j). So
ReLU(θ_j) is the filter's response at the Chebyshev node x_j. θ is initialized to one.

Deviations: the authors' small-graph variant is used for every graph. The features are dropped at
the rate `input_dropout` and the MLP's logits at the rate `filter_dropout`; both default to 0.
"""

import numpy as np

from ld2bench import Shape, networks
from ld2bench.settings import Depth


class Config(networks.SpectralConfig):
    hops: Depth = 10


class ChebNetII(networks.SpectralFilter):
    label = "ChebNetII"
    family = "propagation after an MLP"
    complexity = {
        "train": "I·K·m·C + I·L·n·F²",
        "infer": "K·m·C + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape, config.hops, lambda eigenvalues: np.eye(len(eigenvalues)))
