"""Logistic regression in 70-digit decimals. It shares no code with the package."""

from decimal import Decimal, localcontext

import numpy as np

DIGITS = 70
decimals = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


def _solve(matrix, target):
    """Eliminate without pivoting, since the matrix is positive definite."""
    rows = np.column_stack([matrix, target])
    for j in range(len(rows)):
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, -1]


def optimum_near(start, X, y, C, basis):
    """Take plain Newton steps. Row k of ``basis`` gives class k's logit.

    Weights are decimals, with the intercept first.
    """
    with localcontext() as context:
        context.prec = DIGITS
        X, basis = decimals(np.c_[np.ones(len(y)), X]), decimals(basis)
        penalty = decimals(np.r_[0, np.full(X.shape[1] - 1, 1 / C)])
        weights = start
        for _ in range(30):
            gradient = penalty * weights
            hessian = np.diag(np.tile(penalty, len(weights)))
            for row, label in zip(X, y, strict=True):
                scores = basis @ (weights @ row)
                odds = np.array([score.exp() for score in scores - scores.max()])
                chances = odds / odds.sum()
                mean = chances @ basis
                gradient = gradient + np.outer(mean - basis[label], row)
                curvature = (basis - mean).T * chances @ (basis - mean)
                hessian = hessian + np.kron(curvature, np.outer(row, row))
            step = _solve(hessian, gradient.ravel()).reshape(weights.shape)
            weights = weights - step
            if np.abs(X @ step.T).max() < 1e-25:
                return weights
    raise AssertionError("the oracle did not converge")


def metric_length(change, X, C, origin=None):
    """The length under the full metric, or under the diagonal about an origin."""
    with localcontext() as context:
        context.prec = DIGITS
        X, intercept, coef = decimals(X), change[:, 0], change[:, 1:]
        if origin is None:
            data = ((X @ coef.T + intercept) ** 2).sum()
        else:
            origin = decimals(origin)
            data = (((X - origin) ** 2) @ (coef**2).T).sum()
            data += len(X) * ((intercept + coef @ origin) ** 2).sum()
        return float(data / 4 + (coef**2).sum() * Decimal(1 / C)) ** 0.5
