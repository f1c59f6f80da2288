"""A filter channel that is stored as its factors: the operator and the sparse features.

A channel P = p(T)·X of wide sparse features is dense, and far larger than T and X. LD² only uses
P·W, which equals p(T)·(X·W), so the network and its gradients are the same up to rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import Array, convert_like, to_device, view_as_tensor
from ld2bench.models.inputs import Rows
from ld2bench.models.scaling import StandardScaler
from ld2bench.models.sparse_rows import SparseRows
from ld2bench.sparse import filters
from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.sparse.workspace import Workspace
from ld2bench.utils.fields import replace_fields

_BLOCK_BYTES = 1 << 26  # of the dense columns from which statistics are computed


@dataclass(frozen=True, kw_only=True)
class FactoredBatch(SparseRows):
    """The rows `nodes` of p(T)·`matrix` + `offset`, where T is the product of `factors`."""

    factors: Sequence[SparseMatrix]
    coefficients: Sequence[float]
    nodes: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.nodes), self.matrix.shape[1]

    def to(self, device: torch.device) -> "FactoredBatch":
        return replace(
            self,
            matrix=self.matrix.to(device),
            device=device,
            offset=None if self.offset is None else to_device(self.offset, device),
            factors=[factor.to(device) for factor in self.factors],
            nodes=to_device(self.nodes, device),
        )

    def to_dense(self) -> Tensor:
        rows = self._filter_rows(self.matrix.to_dense().to(self.device))
        return rows if self.offset is None else rows.add_(self.offset)

    def __matmul__(self, weight: Tensor) -> Tensor:
        product = self._filter_rows(self.matrix @ weight)
        if self.offset is None:
            return product
        with torch.autocast(weight.device.type, enabled=False):
            return product.add_(self.offset.to(weight.dtype) @ weight)

    def _filter_rows(self, signal: Tensor) -> Tensor:
        if len(self.factors) == 1:
            filtered = self.factors[0].polynomial(signal, self.coefficients)
            return filtered.index_select(0, self.nodes)
        rows = self.coefficients[0] * signal.index_select(0, self.nodes)
        for coefficient in self.coefficients[1:]:
            for factor in reversed(self.factors):
                signal = factor @ signal
            rows = rows.add(signal.index_select(0, self.nodes), alpha=coefficient)
        return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class FactoredRows(Rows):
    """The rows of p(T)·X, where `values` is the sparse matrix X.

    Attributes:
        factors: The matrices whose product is T.
        coefficients: The coefficients of p, starting with that of T⁰.
        workspace: The allocator of the dense blocks of columns that `fit_scaler` computes.
    """

    factors: Sequence[SparseMatrix]
    coefficients: Sequence[float]
    workspace: Workspace = field(default_factory=Workspace)

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes + sum(factor.nbytes for factor in self.factors)

    def fit_scaler(self, training_nodes: np.ndarray) -> Rows:
        columns = np.arange(self.width)
        if self.unscaled_columns is not None:
            columns = columns[~self.unscaled_columns]
        if not self.standardize or not len(columns):
            return self
        features = self.storage.to_scipy().tocsc()
        scaler = StandardScaler.make_identity(self.width)
        block_width = max(1, _BLOCK_BYTES // (4 * features.shape[0]))
        for start in range(0, len(columns), block_width):
            block = columns[start : start + block_width]
            values = filters.propagate(
                self.factors,
                features[:, block].tocsr(),
                self.coefficients,
                workspace=self.workspace,
            )
            scaler.mean[block], scaler.scale[block] = StandardScaler.fit(values, training_nodes)
        return replace_fields(self, scaler=scaler)

    def move(self, device: torch.device) -> Rows:
        factors = [factor.move(device) for factor in self.factors]
        return replace_fields(super().move(device), factors=factors)

    def take(self, nodes: Array) -> FactoredBatch:
        features = self._scaled_features
        return FactoredBatch(
            matrix=features.matrix,
            device=features.device,
            offset=features.offset,
            factors=self.factors,
            coefficients=self.coefficients,
            nodes=view_as_tensor(nodes).to(features.device),
        )

    @cached_property
    def _scaled_features(self) -> Any:
        """X with the columns scaled, which commutes with the filter."""
        indices = self.storage.pattern.indices
        return super().take(convert_like(np.arange(self.storage.shape[0]), indices))
