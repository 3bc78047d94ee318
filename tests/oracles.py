"""Independent answers, which share no code with the package."""

import pickle

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def stacked(model):
    """A linear model's weights, one row for each output, with the intercept last."""
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([coef, np.broadcast_to(model.intercept_, len(coef))])


def relative_error(model, reference):
    expected = stacked(reference)
    return np.abs(stacked(model) - expected).max() / (np.abs(expected).max() or 1)


def logistic_optimum(X, y, C, weight=None, intercept=True, start=None):
    """Solve LogisticRegression's objective to rounding, by a plain Newton method."""
    classes, y = np.unique(y, return_inverse=True)
    X = np.column_stack([dense(X), np.full(len(y), float(intercept))])
    weight = np.ones(len(y)) if weight is None else weight
    k = 1 if len(classes) == 2 else len(classes)
    penalty = np.r_[np.full(X.shape[1] - 1, 1 / C), float(not intercept)]

    def logits(W):
        return np.column_stack([0 * y, X @ W.T]) if k == 1 else X @ W.T

    def value(W):
        z = logits(W)
        z -= z[np.arange(len(y)), y][:, None]
        return weight @ logsumexp(z, axis=1) + 0.5 * (penalty * W**2).sum()

    W = np.zeros((k, X.shape[1])) if start is None else start.copy()
    for n_steps in range(200):
        P = softmax(logits(W.astype(np.longdouble)), axis=1)
        others = P @ (1 - np.eye(P.shape[1]))  # 1 - P, without cancelling
        errors = np.where(np.eye(P.shape[1], dtype=bool)[y], -others, P)[:, -k:]
        P, others = P[:, -k:], others[:, -k:]
        gradient = ((errors * weight[:, None]).T @ X + penalty * W).astype(float)
        P, others = P.astype(float), others.astype(float)
        hessian = np.block(
            [
                [
                    X.T
                    * (weight * P[:, a] * (others[:, a] if a == b else -P[:, b]))
                    @ X
                    for b in range(k)
                ]
                for a in range(k)
            ]
        ) + np.diag(np.tile(penalty, k))
        if k > 1:  # the optimum sums to zero over the classes
            sizes = hessian.diagonal().reshape(k, -1).mean(axis=0)
            hessian += np.kron(np.ones((k, k)), np.diag(sizes))
        scale = hessian.diagonal() ** -0.5
        step = np.linalg.solve(
            hessian * scale * scale[:, None], scale * gradient.ravel()
        )
        step = (scale * step).reshape(W.shape)
        size = np.abs(X @ step.T).max()
        while np.abs(X @ step.T).max() > 0.5 and value(W - step) > value(W):
            step /= 2
        W = W - step
        if size < (1e-9 if n_steps < 100 else 1e-7):  # else rounding has stalled it
            return W
    raise AssertionError("the oracle did not converge")


def metric_norm(difference, X, C, weight=None, diagonal=False):
    """The norm under a quarter of the Gram matrix, plus the penalty."""
    weight = np.ones(X.shape[0]) if weight is None else weight
    coef, intercept = difference[:, :-1], difference[:, -1]
    if diagonal:
        squares = (X.multiply(X) if sparse.issparse(X) else X**2).T @ weight
        data = (coef**2 @ squares + intercept**2 * weight.sum()).sum()
    else:
        data = (weight @ (X @ coef.T + intercept) ** 2).sum()
    return np.sqrt(data / 4 + (coef**2).sum() / C)
