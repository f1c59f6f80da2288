"""The contract of every backend, against dense float64 formulas."""

import re
import sys

import numpy as np
import pytest
import torch
from helpers.devices import GPU_MARKS
from helpers.graphs import compute_relative_error

from ld2bench.kernels import reference
from ld2bench.kernels.backend import check_backend, get_backend, load_triton_backend
from ld2bench.kernels.operands import CsrStructure, FactoredCsr

CPU = torch.device("cpu")
WIDTHS = [1, 5, 12, 70]


@pytest.fixture
def spmm():
    return pytest.importorskip("ld2bench.kernels.cuda.spmm")


@pytest.fixture
def interpreted_backend(spmm, monkeypatch):
    """The Triton backend as under TRITON_INTERPRET=1, which must precede the import of Triton."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    for name in ("sum_segments", "sum_entry_products"):
        monkeypatch.setattr(spmm, name, interpreter.InterpretedFunction(getattr(spmm, name).fn))
    # `tl.sum` is written in Triton too, and is not interpreted by itself.
    tl = spmm.tl
    monkeypatch.setattr(tl, "sum", lambda x, axis: tl.reduce(x, axis, tl.standard._sum_combine))
    return spmm


@pytest.fixture(
    params=[
        "numba",
        "reference",
        "interpreted",
        pytest.param("triton on GPU", marks=GPU_MARKS),
        pytest.param("reference on GPU", marks=GPU_MARKS),
    ]
)
def backend_and_device(request):
    name, _, location = request.param.partition(" on ")
    device = torch.device("cuda:0") if location else CPU
    if name == "interpreted":
        return request.getfixturevalue("interpreted_backend"), device
    backend = reference if name == "reference" else get_backend(device)
    assert name == backend.NAME
    return backend, device


def make_pattern(row_count, column_count):
    """Return a pattern with empty rows, two long rows and duplicate entries."""
    generator = np.random.default_rng(row_count)
    degrees = generator.integers(4, size=row_count)
    degrees[[1, -1]] = 70, 33
    rows = [np.sort(generator.integers(column_count, size=degree)) for degree in degrees]
    indices = np.concatenate(rows).astype(np.int32)
    return CsrStructure(np.append(0, degrees.cumsum()), indices, column_count)


def make_floats(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(np.float32)


def to_dense(pattern, values):
    dense = np.zeros(pattern.shape)
    rows = np.repeat(np.arange(pattern.row_count), np.diff(pattern.indptr))
    np.add.at(dense, (rows, pattern.indices), values)
    return dense


@pytest.mark.parametrize("width", WIDTHS)
def test_polynomial_of_factored_matrices_matches_dense(backend_and_device, width):
    backend, device = backend_and_device
    pattern, x = make_pattern(14, 14), make_floats(14, width) - 1
    values, (left, right, diagonal) = make_floats(len(pattern.indices)), make_floats(3, 14)
    factors = [FactoredCsr(pattern, values, left, right, diagonal), FactoredCsr(pattern)]
    product = left[:, None] * to_dense(pattern, values) * right + np.diag(diagonal)
    product = product @ to_dense(pattern, 1)
    actual = backend.evaluate_polynomial(factors, torch.tensor(x, device=device), [300, -0.5])
    assert compute_relative_error(actual.cpu(), 300 * x - 0.5 * product @ x) < 1e-5


def test_product_of_rectangular_matrix_and_strided_input_matches_dense(backend_and_device):
    backend, device = backend_and_device
    pattern, x = make_pattern(9, 31), make_floats(7, 31)
    strided = torch.tensor(x, device=device).T[:, 1:]
    actual = backend.evaluate_polynomial([FactoredCsr(pattern)], strided, [0.0, 1.0])
    assert compute_relative_error(actual.cpu(), to_dense(pattern, 1) @ x.T[:, 1:]) < 1e-6


def test_product_of_matrix_without_entries_is_zero(backend_and_device):
    backend, device = backend_and_device
    pattern = CsrStructure(np.zeros(4, np.int64), np.zeros(0, np.int32), 3)
    x = torch.ones(3, 2, device=device)
    assert (
        backend.evaluate_polynomial([FactoredCsr(pattern)], x, [0.0, 1.0]).tolist() == [[0, 0]] * 3
    )
    assert backend.compute_edge_dots(pattern, x, x).shape == (0,)


@pytest.mark.parametrize("width", WIDTHS)
def test_edge_dots_match_dense(backend_and_device, width):
    backend, device = backend_and_device
    pattern, at_row, at_column = make_pattern(9, 31), make_floats(9, width), make_floats(31, width)
    rows = np.repeat(np.arange(9), np.diff(pattern.indptr))
    expected = (at_row.astype(np.float64) @ at_column.T)[rows, pattern.indices]
    actual = backend.compute_edge_dots(
        pattern, torch.tensor(at_row, device=device), torch.tensor(at_column, device=device)
    )
    assert compute_relative_error(actual.cpu(), expected) < 1e-6


def test_self_check_accepts_triton_backend(interpreted_backend):
    check_backend(interpreted_backend, CPU, [5])


def test_wrong_triton_result_selects_reference(spmm, monkeypatch):
    def evaluate_wrongly(*arguments):
        return 1.001 * reference.evaluate_polynomial(*arguments)

    monkeypatch.setattr(spmm, "evaluate_polynomial", evaluate_wrongly)
    monkeypatch.setattr(spmm, "compute_edge_dots", reference.compute_edge_dots)
    backend, reason = load_triton_backend(CPU)
    assert backend is reference
    assert "relative error" in reason


def test_missing_triton_selects_reference(monkeypatch):
    monkeypatch.setitem(sys.modules, "ld2bench.kernels.cuda.spmm", None)
    backend, reason = load_triton_backend(CPU)
    assert backend is reference
    assert "ModuleNotFoundError" in reason


def test_checked_widths_cover_every_launch_config(spmm):
    for select_config in (spmm.select_product_config, spmm.select_dot_config):
        assert set(map(select_config, spmm.CHECKED_WIDTHS)) == set(
            map(select_config, range(1, 999))
        )


def compile_ptx(kernel, config, capability):
    triton = pytest.importorskip("triton")
    constants = dict(zip(["VECTOR", "ROWS", "COLUMNS", "UNROLL"], config, strict=False))
    constants = {name: constants[name] for name in kernel.arg_names if name.isupper()}
    types = {"starts": "*i64", "scale": "fp32", "theta": "fp32", "entry_count": "i64"}
    types |= dict.fromkeys(["lengths", "targets", "indices", "rows"], "*i32")
    types |= dict.fromkeys(["terms", "segment_count", "vector_count"], "i32")
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    alignments = {
        (index,): [["tt.divisibility", 16]]
        for index, name in enumerate(signature)
        if signature[name].startswith("*") and name not in kernel.do_not_specialize_on_alignment
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, alignments)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    options = {"num_warps": config.warp_count, "enable_fp_fusion": True}
    return triton.compile(source, target, options).asm["ptx"]


@pytest.mark.integration
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_with_vectorized_loads(spmm, capability):
    for kernel, config in [
        (spmm.sum_segments, spmm.select_product_config(64)),
        (spmm.sum_entry_products, spmm.select_dot_config(64)),
    ]:
        assert re.search(r"ld\.global\S*\.v4", compile_ptx(kernel, config, capability))
