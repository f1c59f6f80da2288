"""Public layers and graph operators, for the built-in models and for users' models."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ld2bench.kernels.cpu import fused
from ld2bench.models.sparse_rows import SparseRows
from ld2bench.sparse.attention import compute_attention_weights
from ld2bench.sparse.matrix import SparseMatrix


def gcn_operator(adjacency: SparseMatrix) -> SparseMatrix:
    """Build the GCN operator Â = D̃^(-1/2)·(Aᵀ + I)·D̃^(-1/2), where D̃ is the in-degree plus one.

    Args:
        adjacency: A, of shape (nodes, nodes). Row u lists the targets of u's edges.

    Returns:
        Â, of shape (nodes, nodes). A node aggregates from itself and the sources of its in-edges.
    """
    return adjacency.T.normalized(loops=True)


def mean_operator(adjacency: SparseMatrix) -> SparseMatrix:
    """Build the operator D⁻¹·A, which averages over the targets of a node's out-edges.

    Args:
        adjacency: A, of shape (nodes, nodes). Row u lists the targets of u's edges.

    Returns:
        D⁻¹·A, of shape (nodes, nodes). The row of a node without out-edges is zero.
    """
    return adjacency.normalized(1, 0)


def pagerank_coefficients(alpha: float, hops: int) -> list[float]:
    """Compute the polynomial coefficients of truncated personalized PageRank.

    Args:
        alpha: The teleport probability α.
        hops: The highest power K.

    Returns:
        K + 1 coefficients that sum to one: α·(1−α)ᵏ for k < K, then (1−α)ᴷ.
    """
    return [alpha * (1 - alpha) ** hop for hop in range(hops)] + [(1 - alpha) ** hops]


def learnt_polynomial(operator: SparseMatrix, x: Tensor, coefficients: Tensor) -> Tensor:
    """Evaluate Σ_k θ_k·Mᵏ·x by Horner's rule, with gradients for both x and θ.

    Args:
        operator: M, of shape (nodes, nodes).
        x: The signal, of shape (nodes, width).
        coefficients: θ_0, …, θ_K, of shape (K + 1,).

    Returns:
        The filtered signal, of shape (nodes, width).
    """
    *lower_coefficients, leading_coefficient = coefficients.unbind()
    output = leading_coefficient * x
    for coefficient in reversed(lower_coefficients):
        output = (operator @ output).addcmul_(coefficient, x)
    return output


class EdgeList(NamedTuple):
    """A sparse matrix with its entries in coordinate form, for models that learn edge weights.

    The entries are in the order that `matrix.weighted_sum` expects.

    Args:
        matrix: The matrix, of shape (nodes, nodes).
        rows: The row index of every stored entry, of shape (edges,).
        columns: The column index of every stored entry, of shape (edges,).
        values: The value of every stored entry, of shape (edges,).
    """

    matrix: SparseMatrix
    rows: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, matrix: SparseMatrix) -> Self:
        """Build the edge list of a matrix.

        Args:
            matrix: A matrix of shape (nodes, nodes).

        Returns:
            `matrix` with the coordinates and values of its stored entries.
        """
        rows, columns = matrix.to_edge_index()
        return cls(matrix, rows, columns, matrix.get_entry_tensor())

    def sum_of_ends(self, at_row: Tensor, at_column: Tensor) -> Tensor:
        """Compute `at_row[u] + at_column[v]` for every stored entry (u, v).

        Args:
            at_row: One value per node, of shape (nodes,).
            at_column: One value per node, of shape (nodes,).

        Returns:
            The sums, of shape (edges,), in float32 or a wider type.
        """
        dtype = torch.promote_types(at_row.dtype, torch.float32)
        row_values = at_row.to(dtype).contiguous().index_select(0, self.rows)
        return row_values.add_(at_column.to(dtype).contiguous().index_select(0, self.columns))


def aggregate_with_attention(
    edges: EdgeList,
    node_scores: Tensor,
    neighbor_scores: Tensor,
    values: Tensor,
    *,
    loops: bool = False,
) -> Tensor:
    """Compute the multi-head attention of GAT, with no tensor of shape (edges, width).

    In each head, row u is the mean of the head's slice of `values` over the stored entries (u, v),
    weighted by the softmax of LeakyReLU(node_scores[u] + neighbor_scores[v]) with slope 0.2.

    Args:
        edges: The entries. Their values are ignored.
        node_scores: A tensor of shape (nodes, heads).
        neighbor_scores: A tensor of shape (nodes, heads).
        values: A tensor of shape (nodes, width). Each head has contiguous columns.
        loops: Whether every node also attends to itself.

    Returns:
        A tensor of shape (nodes, width). A node with nothing to attend to has a row of zeros.
    """
    dtype = torch.promote_types(values.dtype, torch.float32)
    # The gradient of `split` is one concatenation; `tensor_split` would pad that of each head.
    widths = [head.shape[1] for head in values.detach().tensor_split(node_scores.shape[1], dim=1)]
    heads = zip(
        node_scores.to(dtype).T.contiguous(),
        neighbor_scores.to(dtype).T.contiguous(),
        values.split(widths, dim=1),
        strict=True,
    )
    return torch.cat([_attend_with_one_head(edges, *head, loops) for head in heads], dim=1)


def _attend_with_one_head(
    edges: EdgeList, node_scores: Tensor, neighbor_scores: Tensor, values: Tensor, loops: bool
) -> Tensor:
    weights, loop_weights = compute_attention_weights(edges, node_scores, neighbor_scores, loops)
    sums = edges.matrix.weighted_sum(weights, values)
    return sums.addcmul(loop_weights[:, None], values) if loops else sums


class BatchNorm(nn.BatchNorm1d):
    """Batch normalization that uses the running statistics for a training batch of one row.

    Args:
        num_features: The number of columns.

    Shapes:
        x: (rows, num_features)
        output: (rows, num_features)
    """

    def __init__(self, num_features: int) -> None:
        super().__init__(num_features)  # `forward` supports only the default options

    def forward(self, x: Tensor) -> Tensor:
        use_batch_statistics = self.training and len(x) > 1
        return functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, use_batch_statistics
        )


class NormActivation(nn.BatchNorm1d):
    """The activation drop(ReLU(BatchNorm(x))), fused into one kernel on the CPU.

    A training batch of one row has no variance, so it is normalized with the running statistics.

    Args:
        width: The number of columns.
        dropout: The dropout probability.
        relu_first: If True, compute drop(BatchNorm(ReLU(x))) instead.

    Shapes:
        x: (rows, width)
        output: (rows, width)
    """

    def __init__(self, width: int, dropout: float = 0.0, *, relu_first: bool = False) -> None:
        super().__init__(width)
        self.dropout = dropout
        self.relu_first = relu_first

    def forward(self, x: Tensor) -> Tensor:
        return fused.apply_norm_relu_dropout(x, self, self.relu_first, self.dropout)


class MLP(nn.Sequential):
    """`layers` − 1 blocks of linear → ReLU → BatchNorm → dropout, then a linear layer.

    Args:
        inputs: The input width.
        hidden: The width of the hidden layers.
        outputs: The output width.
        layers: The number of linear layers. With 1, the MLP is a linear map.
        dropout: The dropout probability of every block.
        relu_first: If False, a block is linear → BatchNorm → ReLU → dropout.

    Shapes:
        input: (rows, inputs), a tensor or `SparseRows`
        output: (rows, outputs)
    """

    def __init__(
        self,
        inputs: int,
        hidden: int,
        outputs: int,
        layers: int,
        dropout: float,
        *,
        relu_first: bool = True,
    ) -> None:
        super().__init__()
        widths = [inputs, *[hidden] * (layers - 1)]
        for in_width, out_width in pairwise(widths):
            self.append(nn.Linear(in_width, out_width))
            self.append(NormActivation(out_width, dropout, relu_first=relu_first))
        self.append(nn.Linear(widths[-1], outputs))


class NodeTable(nn.Module):
    """The linear map A·W + b of adjacency rows, where W has one row per node.

    W and b are initialized as in `torch.nn.Linear`.

    Args:
        nodes: The number of nodes in the graph.
        width: The output width.

    Shapes:
        rows: (batch, nodes), as `SparseRows`
        output: (batch, width)
    """

    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        bound = nodes**-0.5
        self.weight = nn.Parameter(torch.empty(nodes, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))

    def forward(self, rows: SparseRows) -> Tensor:
        return (rows @ self.weight).add_(self.bias)


class GCNConv(nn.Module):
    """The graph convolution M·x·W + b, with Glorot initialization for W and zeros for b.

    The operator M is used as passed; `gcn_operator` and `mean_operator` build normalized ones.

    Args:
        inputs: The input width.
        outputs: The output width.

    Shapes:
        x: (nodes, inputs), a tensor or `SparseRows`
        operator: (nodes, nodes)
        output: (nodes, outputs)
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        # Apply the sparse product to the narrower of x and x·W.
        if isinstance(x, Tensor) and x.shape[1] <= len(self.weight):
            return functional.linear(operator @ x, self.weight, self.bias)
        return (operator @ functional.linear(x, self.weight)).add_(self.bias)


class JumpingKnowledge(nn.Module):
    """The readout Lin(H_1 ‖ … ‖ H_L) or Lin(max(H_1, …, H_L)) of the states of all layers.

    Args:
        width: The width of every state.
        layers: The number of states L.
        outputs: The output width.
        jump: "cat" for concatenation, or "max" for the elementwise maximum.

    Shapes:
        states: `layers` tensors of (nodes, width)
        output: (nodes, outputs)
    """

    def __init__(self, width: int, layers: int, outputs: int, jump: Literal["cat", "max"]) -> None:
        super().__init__()
        self.concatenate = jump == "cat"
        self.linear = nn.Linear(width * layers if self.concatenate else width, outputs)

    def forward(self, states: Sequence[Tensor]) -> Tensor:
        if not self.concatenate:
            return self.linear(reduce(torch.maximum, states))
        # A sum of products avoids copying the states, and splitting their gradient.
        weights = self.linear.weight.split([state.shape[1] for state in states], dim=1)
        return sum(map(functional.linear, states, weights), self.linear.bias)
