"""The argument of `Model.precompute`: edges and features, without labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.sparse

from ld2bench.kernels.arrays import Array, to_host
from ld2bench.models.embedding_cache import (
    compute_arrays_digest,
    compute_operator_digest,
    load_or_compute_embedding,
)
from ld2bench.models.inputs import Rows
from ld2bench.sparse import filters
from ld2bench.sparse.fitted_state import FittedState
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.ppr import compute_top_k_ppr
from ld2bench.sparse.simrank import compute_top_k_simrank
from ld2bench.sparse.spectral import compute_one_hop_embedding
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.fields import define_converted_field

_ERROR_SAMPLE_COLUMN_COUNT = 8


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph with node features, and the operations that precompute inputs from it.

    Args:
        adjacency: A binary matrix of shape (nodes, nodes) without self-loops. Row u holds the
            targets of the edges that leave node u.
        features: The read-only float32 matrix X of shape (nodes, features), as a NumPy array
            or a SciPy CSR array.
        targets: The sorted ids of the nodes that batches can contain, or None for all nodes.
        seed: The seed for randomized precomputation.
        workspace: The allocator of large arrays.
        diagnostics: Values to store in the trial's record, by name.
        embedding_cache_directory: The embedding cache during tuning, otherwise None.
        edge_weights: A float32 weight for each entry of `adjacency` in CSR order, or None.
        edge_types: An integer type for each entry of `adjacency` in CSR order, or None.
        node_attributes: Arrays with one row for each node, by name.
        node_ids: The id of each node in the full graph, or None if this is the full graph.
        feature_types: "number", "category" or "missing" for each column of `features`, or None
            if they are unknown. A "missing" column marks the imputed values of a number.
        fitted_state: The arrays of `fit_values` and `fit_rows`.
    """

    # Each moves when it is read, so that a model transfers only what it uses.
    adjacency: SparseMatrix = define_converted_field(  # noqa: RUF009
        lambda graph, matrix: matrix.move(graph.workspace.device)
    )
    features: filters.Features = define_converted_field(  # noqa: RUF009
        lambda _, features: to_host(features)
    )
    targets: np.ndarray | None = None
    seed: int = 0
    workspace: Workspace = field(default_factory=Workspace)
    diagnostics: dict[str, float] = field(default_factory=dict)
    embedding_cache_directory: Path | None = None
    edge_weights: np.ndarray | None = None
    edge_types: np.ndarray | None = None
    node_attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    node_ids: np.ndarray | None = None
    feature_types: Sequence[str] | None = None
    fitted_state: FittedState = field(default_factory=FittedState)

    @property
    def nodes(self) -> int:
        """The node count."""
        return vars(self)["adjacency"].shape[0]

    @property
    def directed(self) -> bool:
        """Whether the adjacency matrix is asymmetric."""
        return not vars(self)["adjacency"].pattern.symmetric

    @cached_property
    def stored_features(self) -> filters.Features:
        """`features`, as a tensor on the device if they are dense and fit there."""
        return self.workspace.move_matrix(vars(self)["features"])

    def feature_rows(self, *, dense: bool = False) -> Rows:
        """Return the features X as an input.

        Args:
            dense: Whether to convert sparse features to a dense array.

        Returns:
            Rows of shape (nodes, features).
        """
        features: Array = self.stored_features
        return Rows(features.toarray() if dense and scipy.sparse.issparse(features) else features)

    def propagate(
        self,
        operator: filters.Operator,
        coefficients: Sequence[float],
        *,
        push_threshold: float = 0.0,
    ) -> Rows:
        """Apply a polynomial filter to the features X.

        Args:
            operator: A matrix T of shape (nodes, nodes), or a sequence of matrices whose
                product is T.
            coefficients: The coefficients of T⁰, T¹, ….
            push_threshold: If positive, the products are approximate, and their relative error
                on a sample of columns is stored as `diagnostics["push_error"]`.

        Returns:
            Σ_k coefficients[k] · Tᵏ X, of shape (nodes, features). If `targets` is set, only
            the rows of those nodes are stored.
        """

        def apply_filter(features: filters.Features, threshold: float) -> Array:
            return filters.propagate(
                operator,
                features,
                coefficients,
                rows=self.targets,
                workspace=self.workspace,
                push_threshold=threshold,
                seed=self.seed,
            )

        def build_cache_key() -> list:
            return [
                compute_operator_digest(operator),
                [float(coefficient) for coefficient in coefficients],
                [push_threshold, self.seed] if push_threshold else None,
                None if self.targets is None else compute_arrays_digest([self.targets]),
            ]

        def filter_features() -> Array:
            features = self.features if push_threshold else self.stored_features
            return apply_filter(features, push_threshold)

        values = self.load_or_compute(build_cache_key, filter_features)
        if push_threshold:
            last_column = values.shape[1] - 1
            columns = np.unique(np.linspace(0, last_column, _ERROR_SAMPLE_COLUMN_COUNT, dtype=int))
            self._record_push_error(
                values[:, columns], to_host(apply_filter(self.features[:, columns], 0.0))
            )
        return Rows(values, nodes=self.targets)

    def powers(self, operator: SparseMatrix, hops: int) -> list[Rows]:
        """Multiply the features X by successive powers of `operator`.

        Args:
            operator: A matrix T of shape (nodes, nodes).
            hops: The highest power.

        Returns:
            T·X, T²·X, …, each of shape (nodes, features). X itself is not included.
        """
        powers = [self.stored_features]
        for _ in range(hops):
            powers.append(filters.propagate(operator, powers[-1], [0, 1], workspace=self.workspace))
        return [Rows(power) for power in powers[1:]]

    def top_k_ppr(self, *, alpha: float, epsilon: float, k: int) -> Rows:
        """Compute the largest personalized PageRank scores of each node by forward push.

        Args:
            alpha: The teleport probability.
            epsilon: The residual threshold of the push. A smaller value is more accurate.
            k: The maximum number of scores in a row.

        Returns:
            Sparse rows of shape (nodes, nodes), for use as the weights of a `Gather`. If
            `targets` is set, only the rows of those nodes are stored.
        """
        sources = np.arange(self.nodes) if self.targets is None else self.targets
        scores = compute_top_k_ppr(self.adjacency, sources, alpha=alpha, epsilon=epsilon, k=k)
        return Rows(scores, nodes=self.targets)

    def top_k_simrank(self, *, decay: float, epsilon: float, k: int) -> Rows:
        """Approximate the largest SimRank scores of each node, on the symmetrized graph.

        Args:
            decay: The decay factor c of S = c·M·S·Mᵀ, whose diagonal is reset to 1.
            epsilon: The pruning threshold. A smaller value is more accurate.
            k: The maximum number of scores in a row, including the node's own score of 1.

        Returns:
            Sparse rows of shape (nodes, nodes), for use as the weights of a `Gather`.
        """
        adjacency = self.adjacency.symmetrized()
        return Rows(compute_top_k_simrank(adjacency, decay=decay, epsilon=epsilon, k=k))

    def eigenvectors(
        self, name: str, operator: SparseMatrix, rank: int, *, tolerance: float = 0.01
    ) -> Rows:
        """Compute the eigenpairs of a symmetric operator that have the largest eigenvalues.

        They are fitted as by `fit_rows`. A new node gets its row from the Nyström extension.

        Args:
            name: A name that no other fitted array of the model has.
            operator: A symmetric matrix of shape (nodes, nodes).
            rank: The number of eigenpairs.
            tolerance: The estimated relative error of the eigenvalue sum that ends the iteration.

        Returns:
            U·Λ^(1/2), of shape (nodes, rank). A column for a non-positive eigenvalue is zero.
        """
        embedding = self.load_or_compute(
            lambda: ["eigenvectors", compute_operator_digest(operator), rank, tolerance, self.seed],
            lambda: compute_one_hop_embedding(
                operator,
                rank,
                seed=self.seed,
                tolerance=tolerance,
                workspace=self.workspace,
                state=self.fitted_state.add_prefix(name),
            ),
        )
        return Rows(embedding)

    def fit_values(self, name: str, compute: Callable[[], Array]) -> np.ndarray:
        """Compute an array on the training graph, and reuse it on every later graph.

        Later graphs are those of an inductive task's other splits, and those of `predict`.

        Args:
            name: A name that no other fitted array of the model has.
            compute: A function that returns a numeric array or tensor of any shape.

        Returns:
            The result that `compute` had on the training graph.
        """
        return to_host(self.fitted_state.fit_values(name, compute))

    def fit_rows(
        self,
        name: str,
        compute: Callable[[], Array],
        extend: Callable[[np.ndarray], Array] | None = None,
    ) -> Rows:
        """Compute one row for each node of the training graph, and reuse them by node id.

        Args:
            name: A name that no other fitted array of the model has.
            compute: A function that returns a dense matrix of shape (nodes, width).
            extend: A function for a later graph that has new nodes. It receives that graph's
                matrix, with zero rows for the new nodes, and returns a matrix of the same shape
                that supplies those rows. Without it, new nodes are an error.

        Returns:
            Rows of shape (nodes, width).
        """
        return Rows(self.fitted_state.fit_rows(name, compute, extend, self.workspace))

    def load_or_compute(self, key: Callable[[], object], compute: Callable[[], Array]) -> Array:
        """Return `compute()`, which is cached under `key()` during tuning.

        `key` is a function because it can be expensive, and only tuning needs it.
        """
        if self.embedding_cache_directory is None:
            return compute()
        return load_or_compute_embedding(self.embedding_cache_directory, key(), compute)

    def _record_push_error(self, approximate: np.ndarray, exact: np.ndarray) -> None:
        exact = exact.astype(np.float64)
        error = float(np.linalg.norm(approximate - exact) / (np.linalg.norm(exact) or 1.0))
        self.diagnostics["push_error"] = max(error, self.diagnostics.get("push_error", 0))
