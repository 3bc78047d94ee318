"""Ridge regression from sums over rows, which a deletion downdates in O(d²)."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .algebra import HARMLESS_LOSS, Cholesky, has_cancelled, plus_diagonal
from .design import (
    MAX_DENSE_PARAMETERS,
    Block,
    Design,
    check_sums,
)
from .frame import Frame, Optimum, far_offsets
from .least_squares import solve_by_gradients, solve_by_qr

_REFINE_ABOVE_LOSS = 1e7
_HOPELESS_LOSS = 1e12


class Sums(NamedTuple):
    """Weighted sums over some rows, in shifted coordinates."""

    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray
    weight: float
    holders: np.ndarray

    def plus(self, other: Sums) -> Sums:
        return Sums(*map(operator.add, self, other))

    def minus(self, other: Sums) -> Sums:
        return Sums(*map(operator.sub, self, other))


def sums_of(target_origin: np.ndarray, block: Block) -> Sums:
    targets = block.y - target_origin
    weighted = targets * block.weight[:, None]
    return Sums(
        block.gram(block.weight),
        block.weighted_sum(weighted),
        (weighted * targets).sum(axis=0),
        block.weight.sum(),
        block.holders(),
    )


def _residuals(weights: np.ndarray, target_origin: np.ndarray, block: Block) -> tuple:
    residuals = block.y - target_origin - block.outputs(weights)
    weighted = residuals * block.weight[:, None]
    return block.weighted_sum(weighted), np.vdot(weighted, residuals)


@dataclass(frozen=True)
class Moments:
    """The sums as they were built, and apart from them the sums of rows that left.

    Kept apart, their rounding does not grow with the number of requests.
    """

    frame: Frame
    target_origin: np.ndarray
    built: Sums
    removed: Sums | None = None
    # What was left of each column after elimination, when the sums were built.
    built_pivots: np.ndarray | None = None

    @classmethod
    def build(cls, design: Design) -> Moments:
        sample = design.sample()
        frame = design.choose_frame(sample)
        target_origin = far_offsets(sample.y) * design.reading.intercept
        measure = partial(sums_of, target_origin)
        built = Sums(*design.in_frame(frame).reduce(measure, *[operator.add] * 5))
        check_sums(built.weight, built.gram, built.squares)
        return cls(frame, target_origin, built)

    def read(self, design: Design, positions: np.ndarray) -> Block:
        """Read some rows in ``frame``."""
        return design.in_frame(self.frame).read_narrow(design.sums.take(positions))

    def without(self, block: Block) -> Moments:
        """Take out a block, whose features are already in ``frame``."""
        removed = sums_of(self.target_origin, block)
        if self.removed is not None:
            removed = removed.plus(self.removed)
        return Moments(
            self.frame, self.target_origin, self.built, removed, self.built_pivots
        )


class NormalEquations:
    """The present sums, factored, and how much precision they have lost."""

    def __init__(self, moments: Moments, penalty: np.ndarray) -> None:
        self.moments, self.penalty = moments, penalty
        built, removed = moments.built, moments.removed
        self.sums = sums = built if removed is None else built.minus(removed)
        self.intercept = len(penalty) > len(sums.holders)
        self.sizes = built.gram.diagonal()
        self.empty = None
        if removed is not None and not sums.holders.all():
            # A column that is now all 0, in this frame, must get exactly 0.
            self.empty = empty = np.flatnonzero(sums.holders == 0) + self.intercept
            sums.gram[empty] = sums.gram[:, empty] = sums.cross[:, empty] = 0
            self.sizes = self.sizes.copy()
            self.sizes[empty] = 0
        self.spread = self._spread(sums)
        self.factor = Cholesky.of(plus_diagonal(sums.gram, penalty))
        self.loss = np.inf
        #: The most that a pivot has shrunk since the sums were built.
        self.shrinkage = 1.0
        if self.factor is not None:
            self.loss = float((self.sizes / self.factor.pivots).max())
            if moments.built_pivots is not None:
                self.shrinkage = (moments.built_pivots / self.factor.pivots).max()

    @classmethod
    def build(cls, design: Design, penalty: np.ndarray) -> NormalEquations:
        """Sum the retained rows afresh."""
        new = cls(Moments.build(design), penalty)
        if new.factor is not None:
            new.moments = replace(new.moments, built_pivots=new.factor.pivots)
        return new

    def _spread(self, sums: Sums) -> np.ndarray:
        return sums.squares - self.intercept * sums.cross[:, 0] ** 2 / sums.weight

    def has_cancelled(self) -> bool:
        """Tell whether sums built afresh would be much more precise than these."""
        built, pivots = self.moments.built, self.moments.built_pivots
        if self.factor is None or pivots is None:
            return True
        if self.sums.weight * HARMLESS_LOSS < built.weight:
            return True
        if (self.spread * HARMLESS_LOSS < self._spread(built)).any():
            return True
        # The penalty can hide this from the pivots.
        if (self.sums.gram.diagonal() * HARMLESS_LOSS**1.5 < self.sizes).any():
            return True
        return self.shrinkage > 2 and has_cancelled(
            self.sizes, pivots, self.factor.pivots
        )

    def needs_rows(self) -> bool:
        """Tell whether the sums lose too much to be solved on their own."""
        return self.loss > _REFINE_ABOVE_LOSS

    def first_solution(self) -> np.ndarray:
        assert self.factor is not None
        return self.factor.solve(self.sums.cross)

    def solve(self, design: Design) -> tuple[np.ndarray, Cholesky | None]:
        """Return the weights, and the metric unless it is singular."""
        target_origin = self.moments.target_origin
        if self.factor is None or self.loss > _HOPELESS_LOSS:
            weights, factor = solve_by_qr(design, self.penalty, target_origin)
            weights[:, np.flatnonzero(self.sums.holders == 0) + self.intercept] = 0
            return weights, factor
        weights = self.first_solution()
        for _ in range(2 if self.needs_rows() else 0):
            descent, _ = self._measure_residuals(design, weights)
            weights = weights + self.factor.solve(descent - self.penalty * weights)
        return weights, self.factor

    def optimum(self, weights: np.ndarray, metric: Cholesky | None) -> Optimum:
        """Put the targets' origin back into a solution."""
        if self.intercept:
            weights[:, 0] += self.moments.target_origin
        return Optimum(weights, metric, self.sums.weight, self.moments.frame)

    def _measure_residuals(self, design: Design, weights: np.ndarray) -> tuple:
        measure = partial(_residuals, weights, self.moments.target_origin)
        return design.reduce(measure, operator.add, operator.add)

    def squared_error(self, design: Design, weights: np.ndarray) -> float:
        """Return the residual sum of squares, from the rows if the sums cancel."""
        explained = np.vdot(weights, self.sums.cross + self.penalty * weights)
        error = self.sums.squares.sum() - explained
        size = self.moments.built.squares.sum() + (self.sizes * weights**2).sum()
        if error * _REFINE_ABOVE_LOSS < size:
            error = self._measure_residuals(design, weights)[1]
        return float(error)


def solve_ridge(
    design: Design,
    penalty: np.ndarray,
    moments: Moments | None,
    leaving: np.ndarray | None,
) -> tuple[Optimum, float, Moments | None]:
    """Minimise the weighted squared error plus ``Σ penalty · weights²``.

    Return the optimum, that error, and the moments. Those from the last solution spare
    a pass over the rows. They still count the rows at the positions ``leaving``.
    """
    if design.sums.n_features > MAX_DENSE_PARAMETERS:
        optimum = solve_by_gradients(design, penalty)
        measure = partial(_residuals, optimum.weights, np.zeros(1))
        return optimum, design.reduce(measure, *[operator.add] * 2)[1], None

    if moments is not None and leaving is not None:
        moments = moments.without(moments.read(design, leaving))
        equations = NormalEquations(moments, penalty)
    if moments is None or equations.has_cancelled():
        equations = NormalEquations.build(design, penalty)

    design = design.in_frame(equations.moments.frame)
    weights, metric = equations.solve(design)
    error = equations.squared_error(design, weights)
    return equations.optimum(weights, metric), error, equations.moments
