import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from ld2bench.kernels.cpu import bfloat16
from ld2bench.kernels.cpu.fused import CpuKernelOverrides

products = pytest.mark.parametrize(
    "multiply",
    [
        pytest.param(lambda x, weight: functional.linear(x, weight, weight[0]), id="linear"),
        pytest.param(lambda x, weight: x @ weight, id="operator"),
        pytest.param(torch.mm, id="mm"),
        pytest.param(lambda x, weight: x[None].bmm(weight[None]), id="bmm"),
        pytest.param(lambda x, weight: torch.addmm(x, x, weight, beta=0.5), id="addmm"),
        pytest.param(lambda x, weight: torch.einsum("ij,jk->ik", x, weight), id="einsum"),
    ],
)


class ProductRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__.endswith("mm"):
            self.dtypes.add(args[0].dtype)
        return func(*args, **(kwargs or {}))


def run_step(multiply, monkeypatch, *, is_native):
    """Return the output and the gradients, and the dtypes of all matrix products."""
    monkeypatch.setattr(bfloat16, "has_native_products", lambda: is_native)
    torch.manual_seed(0)
    x, weight = torch.randn(20, 8, requires_grad=True), torch.randn(8, 8, requires_grad=True)
    with ProductRecorder() as recorder:
        with torch.autocast("cpu", torch.bfloat16), CpuKernelOverrides():
            output = multiply(x, weight)
        gradients = torch.autograd.grad(output.float().square().sum(), [x, weight])
    return [output, *gradients], recorder.dtypes


@products
@pytest.mark.parametrize(("is_native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_products_run_in_bfloat16_only_if_native(multiply, is_native, dtype, monkeypatch):
    assert run_step(multiply, monkeypatch, is_native=is_native)[1] == {dtype}


@products
def test_float32_products_match_autocast(multiply, monkeypatch):
    actual, _ = run_step(multiply, monkeypatch, is_native=False)
    expected, _ = run_step(multiply, monkeypatch, is_native=True)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert actual_tensor.dtype == expected_tensor.dtype
        assert (actual_tensor - expected_tensor).norm() <= 5e-3 * expected_tensor.norm()
