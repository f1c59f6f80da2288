import numpy as np
import pytest
import torch
from helpers.gradients import evaluate_with_gradients
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.kernels.cpu import dense, gemm

product_shapes = pytest.mark.parametrize(
    ("row_count", "input_width", "output_width"),
    [(3000, 70, 90), (1, 4096, 4096), (70_000, 5, 33), (5, 3, 2), (801, 600, 401)],
)


@product_shapes
def test_linear_and_gradients_match_torch(row_count, input_width, output_width):
    torch.manual_seed(0)
    x, layer = torch.randn(row_count, input_width), torch.nn.Linear(input_width, output_width)
    actual = evaluate_with_gradients(
        lambda x: dense.apply_linear(x, layer.weight, layer.bias).relu_(),
        x,
        parameters=layer.parameters(),
    )
    expected = evaluate_with_gradients(lambda x: layer(x).relu_(), x, parameters=layer.parameters())
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= 2e-3 * expected_tensor.norm()


@product_shapes
def test_inner_products_match_torch(row_count, input_width, output_width):
    torch.manual_seed(0)
    x, y = torch.randn(row_count, input_width), torch.randn(row_count, output_width)
    torch.testing.assert_close(dense.compute_inner_products(x, y), x.T @ y, rtol=1e-3, atol=1e-2)


@given(
    row_count=st.integers(1, 40),
    inner_count=st.integers(3, 300),
    column_count=st.integers(1, 450),
    lane_count=st.sampled_from([16, 32, 64]),
    row_block_count=st.integers(1, 4),
    chunk_count=st.integers(1, 3),
    order=st.sampled_from("CF"),
)
def test_kernel_matches_float64_product(
    *, row_count, inner_count, column_count, lane_count, row_block_count, chunk_count, order
):
    generator = np.random.default_rng(0)
    left = generator.standard_normal((row_count, inner_count), np.float32).copy(order)
    right = generator.standard_normal((inner_count, column_count), np.float32)
    addend = generator.standard_normal((row_count, column_count), np.float32)
    out = np.full((chunk_count, row_count, column_count), np.nan, np.float32)
    gemm.multiply_chunks(left, right, addend, lane_count, row_block_count, out)
    expected = left.astype(np.float64) @ right + chunk_count * addend
    np.testing.assert_allclose(out.sum(axis=0), expected, atol=1e-3)


@pytest.mark.parametrize("width", [20, 300])
def test_inner_products_do_not_depend_on_thread_count(width, monkeypatch):
    x, results = torch.randn(6000, width), []
    monkeypatch.setattr(dense, "_IS_X86", True)
    for thread_count in (1, 7):
        monkeypatch.setattr(dense, "get_thread_count", lambda count=thread_count: count)
        results.append(dense.compute_inner_products(x, x))
    assert torch.equal(*results)


def test_linear_has_second_derivatives():
    x, weight = torch.randn(1000, 64, requires_grad=True), torch.randn(64, 64, requires_grad=True)

    def differentiate_twice(linear):
        (grad,) = torch.autograd.grad(linear(x, weight).square().mean(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), weight)

    torch.testing.assert_close(
        differentiate_twice(dense.apply_linear), differentiate_twice(torch.nn.functional.linear)
    )


@pytest.mark.parametrize(("input_width", "bias_width"), [(63, 64), (64, 63)])
def test_linear_rejects_mismatched_shapes(input_width, bias_width):
    with pytest.raises(RuntimeError):
        dense.apply_linear(
            torch.ones(2000, input_width), torch.ones(64, 64), torch.ones(bias_width)
        )
