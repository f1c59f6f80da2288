"""BernNet (He et al., "BernNet: Learning Arbitrary Graph Spectral Filters via Bernstein
Approximation", NeurIPS 2021), on the symmetrized graph.

Z = Σ_k ReLU(θ_k)·binom(K, k)/2ᴷ·Λᵏ·(2I−Λ)ᴷ⁻ᵏ·MLP(X), with Λ = I − Ā. θ is initialized to one.

Deviations: the same polynomial is evaluated in K sparse products. The features are dropped at the
rate `input_dropout` and the MLP's logits at the rate `filter_dropout`; both default to 0.
"""

import numpy as np
from scipy.special import binom

from ld2bench import Shape, networks
from ld2bench.settings import Depth


class Config(networks.SpectralConfig):
    hops: Depth = 10


def evaluate_bernstein_basis(eigenvalues: np.ndarray) -> np.ndarray:
    """Return the K + 1 Bernstein polynomials of degree K (columns) at `eigenvalues` / 2 (rows)."""
    points = eigenvalues[:, None] / 2
    degree = len(eigenvalues) - 1
    k = np.arange(degree + 1)
    return binom(degree, k) * points**k * (1 - points) ** (degree - k)


class BernNet(networks.SpectralFilter):
    label = "BernNet"
    family = "propagation after an MLP"
    complexity = {
        "train": "I·K·m·C + I·L·n·F²",
        "infer": "K·m·C + L·n·F²",
        "memory": "L·n·F + m + L·F²",
    }

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape, config.hops, evaluate_bernstein_basis)
