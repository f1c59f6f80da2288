import numpy as np
import scipy.sparse
import torch

from ld2bench import Rows
from ld2bench.kernels.cpu import fused


def test_standardized_sparse_rows_match_dense_output_and_gradient():
    values = scipy.sparse.random_array((240, 30), density=0.05, rng=0, dtype=np.float32).tocsr()
    layer = torch.nn.Linear(30, 4)

    def compute_output_and_gradient(matrix):
        rows = Rows(matrix).standardized().fit_scaler(np.arange(40)).take(np.arange(180, 240))
        torch.manual_seed(0)
        output = layer(rows) + layer(fused.apply_dropout(torch.tanh(rows), 0.5))
        [gradient] = torch.autograd.grad(output.square().sum(), layer.weight)
        return output, gradient

    actual = compute_output_and_gradient(values)
    expected = compute_output_and_gradient(values.toarray())
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
