import copy

import pytest
import torch
from helpers.gradients import evaluate_with_gradients
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.kernels.cpu import fused

dropout_probabilities = pytest.mark.parametrize("p", [0.1, 0.5, 0.9])


@given(
    row_count=st.integers(3, 200),
    width=st.integers(1, 70),
    relu_first=st.booleans(),
    training=st.booleans(),
    p=st.sampled_from([0, 0.4]),
)
def test_norm_relu_dropout_matches_torch_layers(row_count, width, relu_first, training, p):
    torch.manual_seed(row_count)
    x = 3 * torch.randn(row_count, width) + 1
    norm = torch.nn.BatchNorm1d(width).train(training)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    oracle = copy.deepcopy(norm).double()
    torch.manual_seed(0)
    mask = fused.apply_dropout(torch.ones(row_count, width), p, training)

    torch.manual_seed(0)
    actual = evaluate_with_gradients(
        lambda x: fused.apply_norm_relu_dropout(x, norm, relu_first, p),
        x,
        parameters=norm.parameters(),
    )
    expected = evaluate_with_gradients(
        lambda x: mask * (oracle(x.relu()) if relu_first else oracle(x).relu()),
        x.double(),
        parameters=oracle.parameters(),
    )

    torch.testing.assert_close(
        [*actual, norm.running_mean, norm.running_var],
        [*expected, oracle.running_mean, oracle.running_var],
        rtol=1e-3,
        atol=1e-3,
        check_dtype=False,
    )


def test_norm_relu_dropout_in_bfloat16_equals_rounded_float32_result():
    x, norm = torch.randn(64, 40).bfloat16(), torch.nn.BatchNorm1d(40).eval()
    actual = fused.apply_norm_relu_dropout(x, norm, False, 0)
    expected = fused.apply_norm_relu_dropout(x.float(), norm, False, 0).bfloat16()
    assert torch.equal(actual, expected)


def test_norm_relu_dropout_propagates_nan():
    x = torch.tensor([[float("nan")], [1.0]])
    assert fused.apply_norm_relu_dropout(x, torch.nn.BatchNorm1d(1).eval(), True, 0)[0].isnan()


@dropout_probabilities
def test_dropout_zeroes_fraction_p_and_rescales_other_elements(p):
    torch.manual_seed(0)
    out = fused.apply_dropout(torch.ones(2000, 250), p)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert (out > 0).float().mean().item() == pytest.approx(1 - p, abs=0.003)


@dropout_probabilities
def test_dropout_mask_is_uncorrelated_across_rows_columns_and_calls(p):
    torch.manual_seed(0)
    x = torch.ones(2000, 250)
    mask, next_mask = fused.apply_dropout(x, p), fused.apply_dropout(x, p)
    for first, second in [(mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]), (mask, next_mask)]:
        correlation = torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1]
        assert correlation.abs() < 0.006


@dropout_probabilities
def test_dropout_backward_reuses_forward_mask(p):
    x = torch.ones(2000, 250, requires_grad=True)
    out = fused.apply_dropout(x, p)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
