import copy
import pickle

import pytest
import torch
from helpers.fusion import (
    EDGE_COUNT,
    NODE_COUNT,
    WIDTH,
    assert_matches_unfused,
    make_edges,
    make_values,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ld2bench.fusion import FusionRunner
from ld2bench.fusion.edge_matrix import EdgeMatrix

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:`torch.jit")


def sum_by_target(messages, edges):
    return messages.new_zeros(NODE_COUNT, *messages.shape[1:]).index_add_(0, edges[1], messages)


def aggregate(x, weights, edges):
    return sum_by_target(x[edges[0]] * weights, edges)


def run_comparison(function):
    x, weights = make_values(NODE_COUNT, WIDTH), make_values(EDGE_COUNT, 1, seed=1)
    return assert_matches_unfused(function, x, weights, make_edges())


def expand_targets(edges):
    return edges[1, :, None].expand(-1, WIDTH)


@pytest.mark.parametrize(
    "function",
    [
        aggregate,
        lambda x, w, e: aggregate(x, w, e.int()),
        lambda x, w, e: sum_by_target(functional.embedding(e[0], x), e),
        lambda x, w, e: torch.index_add(x, 0, e[1], w * x[e[0], :] * w.detach()),
        lambda x, w, e: x.scatter_add(0, expand_targets(e), torch.index_select(x, -2, e[0])),
        lambda x, w, e: sum_by_target(x[:, :1][e[1]] * x[e[0]], e),
        lambda x, w, e: sum_by_target(x[e[0]] * (x[e[0]] * x[e[1]]).sum(1, keepdim=True), e),
        lambda x, w, e: torch.sum((x[e[0]] / w - x[e[1]] * x[0] + 2).tanh(), dim=-1),
    ],
)
def test_handwritten_message_passing_is_fused(function):
    assert run_comparison(function).has_fused


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, e: aggregate(x, w, torch.stack([e[0] - NODE_COUNT, e[1]])),
        lambda x, w, e: x.index_add(0, e[1], x[e[0]], alpha=2),
        lambda x, w, e: sum_by_target(functional.embedding(e[0], x, padding_idx=0), e),
        lambda x, w, e: x.scatter_add(0, (expand_targets(e) + torch.arange(WIDTH)) % 9, x[e[0]]),
        lambda x, w, e: x.scatter_add(0, expand_targets(e)[:9], x.detach()[e[0]]),
        lambda x, w, e: sum_by_target(x[e[0]] * x[0], e),
        lambda x, w, e: sum_by_target(x[e[0]] * x[e[1]], e),
        lambda x, w, e: sum_by_target(torch.div(x[e[0]], w, rounding_mode="floor"), e),
        lambda x, w, e: sum_by_target(x[e[0]] * w.double(), e),
        lambda x, w, e: x[torch.arange(NODE_COUNT) % 2 == 0],
        lambda x, w, e: torch.cat([x[e[0]], x[e[1]] * w], 1),
        lambda x, w, e: (x[e[0]] * w).sum(0),
        lambda x, w, e: x[e[0]] * w,
    ],
)
def test_unrecognized_operation_runs_as_written(function):
    assert not run_comparison(function).has_fused


def edit_source_after_gather(x, weights, edges):
    x = x.clone()
    messages = x[edges[0]]
    x.mul_(3)
    return sum_by_target(messages, edges) + x


def edit_weights_after_product(x, weights, edges):
    weights = weights.detach().clone()
    messages = x.detach()[edges[0]] * weights
    weights.zero_()
    return sum_by_target(messages, edges) * x


def edit_index_after_gather(x, weights, edges):
    index = edges[0].clone()
    messages = x.detach()[index]
    index.zero_()
    return sum_by_target(messages, edges) * x


def edit_messages(edit):
    def aggregate_edited(x, weights, edges):
        messages = x[edges[0]]
        earlier = messages + 1
        edit(messages)
        return sum_by_target(messages, edges) + sum_by_target(earlier, edges)

    return aggregate_edited


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad


def gather_without_gradient(x, weights, edges):
    messages = x[edges[0]] * weights
    with torch.no_grad():
        total, norm = sum_by_target(messages, edges), messages.norm()
    return total + norm * sum_by_target(messages, edges)


def pass_correlated_operands(x, weights, edges):
    rows = x[edges[0]]
    return Triple.apply(rows * (rows * x[edges[1]]).sum(-1, keepdim=True))


def pass_edited_tensor(x, weights, edges):
    rows, constant_rows = x[edges[0]], x.detach()[edges[1]]
    rows[::2] = 0
    constant_rows.mul_(weights)
    return Triple.apply(rows) + Triple.apply(constant_rows) + rows


def test_custom_function_rejects_tensor_edited_through_view():
    def pass_tensor(x, weights, edges):
        rows = x[edges[0]]
        rows[:7].zero_()
        return Triple.apply(rows)

    with pytest.raises(RuntimeError, match="fusion=false"):
        run_comparison(pass_tensor)


SCRIPTS = torch.jit.CompilationUnit("""
def square(x):
    return x * x
def double_in_place(x):
    x.mul_(2)
""")


@pytest.mark.parametrize(
    "function",
    [
        edit_source_after_gather,
        edit_weights_after_product,
        edit_index_after_gather,
        edit_messages(lambda messages: messages.mul_(2)),
        edit_messages(lambda messages: messages[:7].zero_()),
        edit_messages(lambda messages: messages.__setitem__(3, 5.0)),
        edit_messages(lambda messages: messages.data.mul_(2)),
        edit_messages(lambda messages: messages.detach().mul_(2)),
        edit_messages(lambda messages: functional.leaky_relu(messages.sub_(1), inplace=True)),
        edit_messages(lambda messages: functional.dropout(messages, inplace=True)),
        edit_messages(SCRIPTS.double_in_place),
    ],
)
def test_in_place_operation_matches_unfused(function):
    run_comparison(function)


@pytest.mark.parametrize(
    "function",
    [
        gather_without_gradient,
        pass_correlated_operands,
        pass_edited_tensor,
        lambda x, w, e: sum_by_target(Triple.apply(x[e[0]] * w), e),
        lambda x, w, e: sum_by_target(SCRIPTS.square(x[e[0]] * w), e),
        lambda x, w, e: checkpoint(aggregate, x, w, e, use_reentrant=False),
        lambda x, w, e: checkpoint(lambda m: sum_by_target(m * w, e), x[e[0]], use_reentrant=False),
        lambda x, w, e: torch.vmap(lambda rows: aggregate(rows, w, e))(torch.stack([x, 2 * x])),
        lambda x, w, e: x * copy.deepcopy(x.detach()[e[0]]).mean(),
        lambda x, w, e: x * pickle.loads(pickle.dumps(x.detach()[e[0]])).mean(),
    ],
)
def test_autograd_feature_matches_unfused(function):
    run_comparison(function)


def test_inference_mode_matches_unfused():
    with torch.inference_mode():
        arguments = torch.rand(NODE_COUNT, WIDTH), torch.rand(EDGE_COUNT, 1), make_edges()
        torch.testing.assert_close(FusionRunner().run(aggregate, *arguments), aggregate(*arguments))


@pytest.mark.parametrize("endpoint", [0, 1])
def test_index_out_of_range_raises_as_written(endpoint):
    edges = make_edges()
    edges[endpoint, 0] = NODE_COUNT
    with pytest.raises((IndexError, RuntimeError), match=r"out of (bounds|range)"):
        FusionRunner().run(aggregate, torch.rand(NODE_COUNT, 2), torch.rand(EDGE_COUNT, 1), edges)


@given(st.integers(1, 70), st.integers(1, 3), st.integers(0, 99))
def test_weighted_sum_matches_dense_formula(width, head_count, seed):
    edges, x = make_edges(seed), make_values(NODE_COUNT, head_count, width, seed=seed)
    weights = make_values(EDGE_COUNT, head_count, 1, seed=seed)
    dense = torch.zeros(NODE_COUNT, NODE_COUNT, head_count)
    dense.index_put_((edges[1], edges[0]), weights[..., 0], accumulate=True)
    expected = torch.einsum("uvh,vhc->uhc", dense, x)
    actual = FusionRunner().run(aggregate, x, weights, edges)
    torch.testing.assert_close(actual, expected)
    grad = make_values(*expected.shape)
    actual_grad_x, actual_grad_weights = torch.autograd.grad(actual, (x, weights), grad)
    torch.testing.assert_close(actual_grad_x, torch.einsum("uvh,uhc->vhc", dense, grad))
    expected_grad_weights = (grad[edges[1]] * x[edges[0]]).sum(-1, keepdim=True)
    torch.testing.assert_close(actual_grad_weights, expected_grad_weights)


def test_weighted_sum_by_head_matches_cpu_kernel():
    (source, target), shape = make_edges(), (NODE_COUNT, NODE_COUNT)
    edges = EdgeMatrix.from_edges(target, source, shape)
    operands = make_values(EDGE_COUNT, 3), make_values(NODE_COUNT, 3, 5)
    sums = edges._sum_by_head(*operands), edges.compute_weighted_sum(*operands)
    torch.testing.assert_close(*sums)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), operands) for x in sums))


def build_adjacency(weights, edges):
    return torch.sparse_coo_tensor(edges, weights[:, 0], (NODE_COUNT + 2, NODE_COUNT))


@pytest.mark.parametrize("multiply", [torch.sparse.mm, torch.spmm, torch.mm, lambda a, x: a @ x])
@pytest.mark.parametrize("method_name", ["clone", "coalesce", "to_sparse_csr", "to_sparse_csc"])
def test_sparse_product_is_fused(multiply, method_name):
    def multiply_sparse(x, weights, edges):
        return multiply(getattr(build_adjacency(weights.detach(), edges), method_name)(), x)

    assert run_comparison(multiply_sparse).has_fused


@pytest.mark.parametrize("multiply", [torch.sparse.mm, torch.mm])
def test_sparse_product_matches_unfused_with_learned_values(multiply):
    run_comparison(lambda x, weights, edges: multiply(build_adjacency(weights, edges), x))


def test_sparse_product_follows_edited_values():
    adjacency = build_adjacency(torch.ones(EDGE_COUNT, 1), make_edges()).coalesce()
    x, runner = torch.rand(NODE_COUNT, WIDTH), FusionRunner()
    for _ in range(3):
        adjacency.values()[:5] *= 2
        actual = runner.run(lambda: adjacency @ x)
        torch.testing.assert_close(actual, adjacency.to_dense() @ x)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_small_sparse_product_runs_under_autocast(layout, default_costs):
    dense = build_adjacency(torch.ones(EDGE_COUNT, 1), make_edges()).to_dense()
    x, runner = make_values(NODE_COUNT, WIDTH), FusionRunner()
    for _ in range(3):
        with torch.autocast("cpu", torch.bfloat16):
            products = runner.run(torch.sparse.mm, dense.to_sparse(layout=layout), x), dense @ x
        torch.testing.assert_close(*products)
        torch.testing.assert_close(*(torch.autograd.grad(item.sum(), x) for item in products))


@pytest.mark.parametrize("multiply", [torch.spmm, torch.matmul])
def test_sparse_product_matches_unfused_under_autocast(multiply):
    def multiply_sparse(x, edges):
        return multiply(build_adjacency(torch.ones(EDGE_COUNT, 1), edges), x @ x.T)

    x = make_values(NODE_COUNT, WIDTH)
    assert_matches_unfused(multiply_sparse, x, make_edges(), use_autocast=True)
