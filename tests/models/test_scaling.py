import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.preprocessing import QuantileTransformer, StandardScaler, normalize

from ld2bench.kernels.arrays import HOST, to_host
from ld2bench.models.scaling import apply_feature_scaler, fit_feature_scaler
from ld2bench.sparse.workspace import Workspace

TRAINING_NODES = np.arange(0, 200, 2)
_generator = np.random.default_rng(0)
NUMBERS = _generator.lognormal(0, 3, (200, 2)).astype(np.float32)
INDICATORS = (_generator.random((200, 3)) < [0.05, 0.3, 0.9]).astype(np.float32)
FEATURES = np.hstack([NUMBERS, INDICATORS])
ORACLES = {
    "standard": StandardScaler(),
    "quantile": QuantileTransformer(n_quantiles=100, output_distribution="normal"),
}


@pytest.fixture(params=["dense", "sparse", "tensor"])
def scale_features(request):
    def scale_features(features, method):
        if request.param == "sparse":
            features = scipy.sparse.csr_array(features)
        workspace = Workspace(torch.device("cpu:0") if request.param == "tensor" else HOST)
        state = fit_feature_scaler(features, method, TRAINING_NODES)
        scaled = apply_feature_scaler(features, method, state, workspace)
        return scaled.toarray() if request.param == "sparse" else to_host(scaled)

    return scale_features


@pytest.mark.parametrize("method", ORACLES)
def test_numeric_columns_match_scikit_learn_fitted_on_training_nodes(scale_features, method):
    numbers = NUMBERS.astype(np.float64)
    expected = ORACLES[method].fit(numbers[TRAINING_NODES]).transform(numbers)
    np.testing.assert_allclose(scale_features(FEATURES, method)[:, :2], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("method", ORACLES)
def test_indicator_columns_are_unchanged(scale_features, method):
    np.testing.assert_array_equal(scale_features(FEATURES, method)[:, 2:], INDICATORS)


@pytest.mark.parametrize("method", ORACLES)
def test_features_without_numeric_columns_are_unchanged(scale_features, method):
    np.testing.assert_array_equal(scale_features(INDICATORS, method), INDICATORS)


def test_row_sum_matches_scikit_learn(scale_features):
    features = INDICATORS * np.float32([-2, 1, 3])
    np.testing.assert_allclose(scale_features(features, "row_sum"), normalize(features, "l1"), 1e-6)


@pytest.mark.parametrize("method", ORACLES)
def test_sparse_columns_of_sparse_matrix_keep_their_zeros(method):
    amounts = NUMBERS[:, :1] * INDICATORS[:, 1:2]
    features = scipy.sparse.csr_array(amounts)
    state = fit_feature_scaler(features, method, TRAINING_NODES)
    scaled = apply_feature_scaler(features, method, state, Workspace())
    np.testing.assert_allclose(scaled.toarray(), amounts / amounts[TRAINING_NODES].max(), 1e-6)
