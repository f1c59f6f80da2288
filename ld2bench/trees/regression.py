"""The two small regressions behind the beliefs of `gbdt_labels`."""

import numpy as np

from ld2bench.sparse.filters import Features
from ld2bench.trees.tasks import Task

_MAX_SAMPLE_ROWS = 100_000

_RELATIVE_PENALTIES = np.logspace(-4, 3, 15)
_MAX_NEWTON_STEPS = 20


def sample_rows(values: Features, max_count: int = _MAX_SAMPLE_ROWS) -> Features:
    """Return all rows, or `max_count` of them that depend only on the row count."""
    row_count = values.shape[0]
    if row_count <= max_count:
        return values
    return values[np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))]


def fit_ridge(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit a weighted ridge regression, choosing the penalty by generalized cross-validation.

    Returns:
        Float32 coefficients of shape (inputs + 1, targets). The last row is the intercept.
    """
    row_count = len(inputs)
    if not row_count:
        return np.zeros((inputs.shape[1] + 1, targets.shape[1]), np.float32)
    weights = (weights / weights.sum()).astype(np.float32)
    input_mean, target_mean = weights @ inputs, weights @ targets
    roots = np.sqrt(weights)[:, None]
    inputs, targets = (inputs - input_mean) * roots, (targets - target_mean) * roots
    eigenvalues, eigenvectors = np.linalg.eigh((inputs.T @ inputs).astype(float))
    eigenvalues = eigenvalues.clip(min=0)
    moments = eigenvectors.T @ (inputs.T @ targets)
    inverses = 1 / (eigenvalues + _RELATIVE_PENALTIES[:, None])
    explained = (inverses * (2 - eigenvalues * inverses)) @ np.square(moments).sum(axis=1)
    residual_rows = (row_count - 1 - inverses @ eigenvalues).clip(min=1e-6)
    errors = (np.square(targets).sum(dtype=float) - explained).clip(min=0) / residual_rows**2
    coefficients = eigenvectors @ (inverses[errors.argmin()][:, None] * moments)
    return np.vstack([coefficients, target_mean - input_mean @ coefficients]).astype(np.float32)


def apply_ridge(inputs: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return inputs @ coefficients[:-1] + coefficients[-1]


def fit_term_weights(
    task: Task, terms: np.ndarray, offsets: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit margins = offsets + terms @ weights by Newton's method, with one weight per term.

    Args:
        task: The link function.
        terms: An array of shape (rows, classes, terms).
        offsets: Margins of shape (rows, classes).
        targets: Booleans of shape (rows, classes).

    Returns:
        The float32 weights, and the cross-entropy summed over the rows.
    """
    flat_terms = terms.reshape(-1, terms.shape[2]).astype(float)
    # A standard normal prior on the margin that each term contributes.
    penalties = np.square(flat_terms).mean(axis=0) + 1e-12

    def compute_margins(weights: np.ndarray) -> np.ndarray:
        return offsets + (flat_terms @ weights).reshape(offsets.shape)

    def compute_objective(weights: np.ndarray) -> float:
        return task.compute_loss(compute_margins(weights), targets) + penalties @ weights**2 / 2

    weights = np.zeros(terms.shape[2])
    objective = compute_objective(weights)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = task.compute_probabilities(compute_margins(weights))
        gradient = flat_terms.T @ (probabilities - targets).ravel() + penalties * weights
        if task.uses_softmax:
            weighted = flat_terms * probabilities.reshape(-1, 1)
            means = weighted.reshape(terms.shape).sum(axis=1)
            hessian = weighted.T @ flat_terms - means.T @ means
        else:
            variances = (probabilities * (1 - probabilities)).reshape(-1, 1)
            hessian = (flat_terms * variances).T @ flat_terms
        step = np.linalg.solve(hessian + np.diag(penalties), gradient)
        if gradient @ step < 1e-4 * objective:
            break
        while (new_objective := compute_objective(weights - step)) > objective + 1e-9:
            step /= 2
        weights, objective = weights - step, new_objective
    return weights.astype(np.float32), task.compute_loss(compute_margins(weights), targets)
