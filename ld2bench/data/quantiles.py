"""The quantile transform to a normal distribution, as scikit-learn's `QuantileTransformer`."""

import numpy as np
from scipy.special import ndtri

_MAX_QUANTILE_COUNT = 1000
_MIN_PROBABILITY = 1e-7  # bounds the result to ±5.2


def fit_quantiles(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles of each column of `values`, as rows. NaN is ignored."""
    percentages = 100 * np.linspace(0, 1, min(_MAX_QUANTILE_COUNT, len(values)))
    quantiles = np.empty((values.shape[1], len(percentages)))
    for index, column in enumerate(values.T):
        column = np.sort(column[~np.isnan(column)]).astype(np.float64)
        quantiles[index] = np.percentile(
            column if len(column) else [0.0], percentages, method="averaged_inverted_cdf"
        )
    return quantiles


def transform_quantiles(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Map each column of `values` to a standard normal distribution, as float32. NaN is kept."""
    levels = np.linspace(0, 1, quantiles.shape[1])
    transformed = np.empty(values.shape, np.float32)
    for index, knots in enumerate(quantiles):
        column = values[:, index].astype(np.float64)
        # Interpolating from both ends puts a repeated value at the middle of its quantiles.
        probabilities = np.interp(column, knots, levels)
        probabilities += np.interp(-column, -knots[::-1], levels[::-1])
        probabilities /= 2
        probabilities[column >= knots[-1]] = 1
        probabilities[column <= knots[0]] = 0
        transformed[:, index] = ndtri(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    return transformed
