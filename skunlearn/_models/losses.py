"""Pointwise losses on a model's outputs. Two classes share one logit."""

import numpy as np
from scipy.special import expit


def n_logits(n_classes: int) -> int:
    """Return the number of outputs that a classifier of `n_classes` has."""
    return 1 if n_classes == 2 else n_classes


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Return one column of probabilities for each class."""
    if logits.shape[1] == 1:
        return expit(np.hstack([-logits, logits]))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def predicted_codes(logits: np.ndarray) -> np.ndarray:
    """Return the position of each row's most likely class."""
    if logits.shape[1] == 1:
        return (logits[:, 0] > 0).astype(np.intp)
    return logits.argmax(axis=1)


def log_loss_errors(logits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the gradient of each row's cross-entropy with respect to its logits."""
    if logits.shape[1] == 1:
        return expit(logits) - codes[:, np.newaxis]
    errors = probabilities(logits)
    errors[np.arange(len(codes)), codes] -= 1.0
    return errors


def squared_loss_errors(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the gradient of half of each row's squared error."""
    return outputs - targets[:, np.newaxis]
