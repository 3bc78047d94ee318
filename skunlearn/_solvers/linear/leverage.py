"""Bounds on how far a step can move any row's logits, and the rows that move most."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .algebra import Cholesky
from .design import Block
from .logistic import Loss, Problem

# Watched rows are evaluated at every request, so their size must not grow with n.
_MAX_WATCHED_VALUES = 2**18
_MAX_WATCHED_SHARE = 1 / 12
_WORTHWHILE_GAIN = 1.5


@dataclass(frozen=True)
class Leverage:
    """A step of norm 1 under ``reference`` spreads no row's logits past ``reach``.

    For the rows that are not ``watched``, the limit is ``bulk_reach``. Both still
    hold after any deletion, and ``covering`` extends them to new rows.
    """

    reference: np.ndarray
    reach: float
    bulk_reach: float
    watched: np.ndarray
    #: Map a row to vectors whose lengths bound its spread. None for a diagonal.
    roots: list[np.ndarray] | None

    @property
    def is_exact(self) -> bool:
        return self.roots is not None

    def covering(self, block: Block, problem: Problem) -> Leverage:
        """Measure new rows under the same reference. Watch those that stand out."""
        if self.roots is None:
            scales = self.reference.diagonal()[: len(problem.penalty)]
            reach = max(self.reach, _rough_reach(block.longest(scales), problem.loss))
            return replace(self, reach=reach, bulk_reach=reach)
        reaches = np.where(block.weight > 0, _reaches(self.roots, block), 0)
        reach = max(self.reach, float(reaches.max()))
        watched = np.r_[self.watched, block.positions[reaches > self.bulk_reach]]
        if len(watched) > 2 * _most_watched(problem, len(self.reference)):
            return replace(
                self, reach=reach, bulk_reach=max(self.bulk_reach, float(reaches.max()))
            )
        return replace(self, reach=reach, watched=watched)


def _rough_reach(largest: float, loss: Loss) -> float:
    # The basis vectors of two classes are 1 apart, or √2 if there are more classes.
    return float(np.sqrt(largest * min(loss.n_logits, 2)))


def _most_watched(problem: Problem, n_weights: int) -> int:
    reader = problem.design.reader
    if not reader.is_local:  # rows held elsewhere stay there
        return 0
    return min(
        _MAX_WATCHED_VALUES // n_weights,
        int(reader.rows.n_retained * _MAX_WATCHED_SHARE),
    )


def rough_leverage(scales: np.ndarray, largest: float, loss: Loss) -> Leverage:
    """Bound leverage from ``largest``, the greatest ``Σ x² / scales`` of any row."""
    reach = _rough_reach(largest, loss)
    reference = np.diag(np.tile(scales, loss.n_logits))
    return Leverage(reference, reach, reach, np.empty(0, dtype=np.int64), None)


def _highest(count: int, *parts: tuple[np.ndarray, np.ndarray]) -> tuple:
    reaches, positions = map(np.concatenate, zip(*parts, strict=True))
    if len(reaches) <= count:
        return reaches, positions
    top = np.argpartition(-reaches, count)[:count]
    return reaches[top], positions[top]


def _reaches(roots: list[np.ndarray], block: Block) -> np.ndarray:
    reaches = np.zeros(len(block.weight))
    for run, rows in block.dense_parts():
        images = (rows @ root for root in roots)
        norms = np.sqrt([np.einsum("ij,ij->i", image, image) for image in images])
        # A spread is one class's logit less another's.
        reaches[run] = np.sort(norms, axis=0)[-2:].sum(axis=0)
    return reaches


def _measure_block(roots: list[np.ndarray], count: int, block: Block) -> tuple:
    reaches, held = _reaches(roots, block), block.weight > 0
    return (_highest(count, (reaches[held], block.positions[held])),)


def exact_leverage(problem: Problem, hessian: np.ndarray, factor: Cholesky) -> Leverage:
    """Measure each row under the inverse Hessian, in one pass."""
    design, loss = problem.design, problem.loss
    inverse = factor.inverse_factor().reshape(len(hessian), loss.n_logits, -1)
    roots = [
        np.transpose(np.linalg.qr(np.tensordot(inverse, direction, (1, 0)), mode="r"))
        if loss.n_logits > 1
        else inverse[:, 0].T
        for direction in loss.basis
        if direction.any()
    ]
    count = 1 + _most_watched(problem, len(hessian))
    ((reaches, positions),) = design.reduce(
        partial(_measure_block, roots, count), partial(_highest, count)
    )
    reach, bulk_reach = float(reaches.max()), float(reaches.min())
    if reach < _WORTHWHILE_GAIN * bulk_reach:
        bulk_reach = reach
    watched = np.sort(positions[reaches > bulk_reach])
    return Leverage(hessian, reach, bulk_reach, watched, roots)
