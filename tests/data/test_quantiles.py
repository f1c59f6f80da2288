import numpy as np
import pytest
from sklearn.preprocessing import QuantileTransformer

from ld2bench.data.quantiles import fit_quantiles, transform_quantiles


@pytest.mark.parametrize("row_count", [2, 57, 2500])
def test_quantile_transform_matches_scikit_learn(row_count):
    generator = np.random.default_rng(0)
    size = row_count + 200
    columns = [generator.lognormal(0, 4, size), generator.poisson(1, size), np.full(size, 3)]
    values = np.column_stack([*columns, generator.normal(size=size)])
    values[2::7, 3] = np.nan
    oracle = QuantileTransformer(
        n_quantiles=min(1000, row_count), output_distribution="normal", subsample=None
    )
    expected = oracle.fit(values[:row_count]).transform(values)
    actual = transform_quantiles(values, fit_quantiles(values[:row_count]))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
