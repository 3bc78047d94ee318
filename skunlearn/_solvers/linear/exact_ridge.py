"""Ridge weights for an exact release, which no deleted row shows in, to the last bit.

Each solution is a short step from a *pilot*, an earlier one. Rounding in the sums of
squares then spoils only that step. The residuals' products with the columns decide it,
and since they nearly cancel, their sum is far more precise.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ..grid import ROUNDOFF, Unsure
from .design import MAX_DENSE_PARAMETERS, Block, Design
from .frame import Rescaling
from .least_squares import solve_by_gradients
from .ridge import Moments, NormalEquations
from .rounding import Estimate

# A sum that is taken again, with its terms scaled by this, is rounded differently.
_PROBE = 0.7
# A pilot is worth a pass of its own, except on long tables whose sums lose little.
_LONG_TABLE = 100_000
_SLIGHT_LOSS = 30


def _weighted_residuals(
    weights: np.ndarray, target_origin: np.ndarray, block: Block
) -> np.ndarray:
    return (block.y - target_origin - block.outputs(weights)) * block.weight[:, None]


def _descents(weights: np.ndarray, origin: np.ndarray, block: Block) -> np.ndarray:
    residuals = _weighted_residuals(weights, origin, block)
    return np.array([block.weighted_sum(residuals * times) for times in (1, _PROBE)])


class Pilot(NamedTuple):
    weights: np.ndarray
    #: The residuals' products with the columns: as summed, and of rows that left since.
    descent: np.ndarray
    removed: np.ndarray
    #: How far the error in ``descent`` moves each weight.
    errors: np.ndarray
    #: The same for an error as large as each column's length.
    reach: np.ndarray

    @classmethod
    def from_sums(cls, equations: NormalEquations, n_rows: int) -> Pilot:
        """Make do with fresh sums, whose entries are each a few roundings off."""
        sums, weights = equations.sums, equations.first_solution()
        descent = sums.cross - weights @ sums.gram
        errors = 8 * ROUNDOFF * np.sqrt(sums.cross**2 + weights**2 @ sums.gram**2)
        return cls._of(equations, weights, descent, errors, n_rows)

    @classmethod
    def from_rows(
        cls, design: Design, equations: NormalEquations, n_rows: int
    ) -> Pilot:
        """Make a pass, and measure the error of its sums by taking them twice."""
        moments, weights = equations.moments, equations.first_solution()
        measure = partial(_descents, weights, moments.target_origin)
        descent, probe = design.in_frame(moments.frame).sum(measure)
        lengths = np.sqrt(equations.sizes)
        gaps = np.abs(probe / _PROBE - descent) / np.where(lengths, lengths, 1)
        errors = 4 * gaps.max(axis=1, keepdims=True) * lengths
        return cls._of(equations, weights, descent, errors, n_rows)

    @classmethod
    def _of(
        cls,
        equations: NormalEquations,
        weights: np.ndarray,
        descent: np.ndarray,
        errors: np.ndarray,
        n_rows: int,
    ) -> Pilot:
        assert equations.factor is not None
        lengths = np.sqrt(equations.sizes)
        # Each residual has an error too, and those add up at random.
        terms = equations.moments.built.squares + ((weights * lengths) ** 2).sum(axis=1)
        errors = errors + np.outer(8 * ROUNDOFF * np.sqrt(terms / n_rows), lengths)
        errors += 2 * ROUNDOFF * equations.penalty * np.abs(weights)
        # In units of the columns, so that no square overflows.
        units = np.sqrt(equations.sizes + equations.penalty)
        inverse = (equations.factor.solve(np.diag(units)) * units) ** 2
        errors = np.sqrt((errors / units) ** 2 @ inverse) / units
        reach = np.sqrt((lengths / units) ** 2 @ inverse) / units
        return cls(weights, descent, np.zeros_like(descent), errors, reach)

    def without(self, block: Block, target_origin: np.ndarray) -> Pilot:
        weights, descent, removed, errors, reach = self
        terms = block.weighted_sum(_weighted_residuals(weights, target_origin, block))
        return Pilot(weights, descent, removed + terms, errors, reach)


class Cache(NamedTuple):
    """What spares the next request a pass over the rows."""

    moments: Moments
    pilot: Pilot
    n_requests: int = 0


def _estimate(equations: NormalEquations, cache: Cache, rescaled: bool) -> Estimate:
    """Step from the pilot, and say how far off that may be."""
    (moments, pilot, n_requests), factor = cache, equations.factor
    assert factor is not None
    descent = pilot.descent - pilot.removed
    if equations.empty is not None:
        descent[:, equations.empty] = 0
    step = factor.solve(descent - equations.penalty * pilot.weights)
    weights = pilot.weights + step

    share = 1 - equations.sums.weight / moments.built.weight
    slack = ROUNDOFF * (8 + share * math.sqrt(n_requests))
    noise = slack * np.sqrt(np.dot(step * step, equations.sizes + equations.penalty))
    if rescaled and moments.frame.origin is not None:
        # A scaler that does not centre rounds far columns at their full size.
        far = np.dot(np.abs(weights[:, 1:]), np.abs(moments.frame.origin))
        noise += 4 * ROUNDOFF * far * math.sqrt(moments.built.weight)
    errors = (pilot.errors + noise[:, None] * pilot.reach) * equations.shrinkage
    return Estimate(
        weights,
        equations.sums.gram,
        equations.penalty,
        equations.spread,
        equations.intercept,
        moments.frame.origin,
        moments.target_origin,
        errors,
    )


def downdate_exactly(
    design: Design,
    penalty: np.ndarray,
    cache: Cache | None,
    leaving: np.ndarray | None,
    n_rows: int,
    rescaling: Rescaling | None,
) -> tuple[np.ndarray, Cache]:
    """Return what ``solve_exactly`` would, from the cache, or else raise ``Unsure``."""
    if cache is None or leaving is None:
        raise Unsure
    block = cache.moments.read(design, leaving)
    equations = NormalEquations(cache.moments.without(block), penalty)
    if equations.has_cancelled() or equations.needs_rows():
        raise Unsure
    moments, rescaled = equations.moments, rescaling is not None
    pilot = cache.pilot.without(block, moments.target_origin)
    cache = Cache(moments, pilot, cache.n_requests + 1)
    try:
        return _estimate(equations, cache, rescaled).rounded(n_rows, rescaling), cache
    except Unsure:  # a new pilot has a smaller error, and costs less than new sums
        cache = cache._replace(pilot=Pilot.from_rows(design, equations, n_rows))
    return _estimate(equations, cache, rescaled).rounded(n_rows, rescaling), cache


def solve_exactly(
    design: Design, penalty: np.ndarray, n_rows: int
) -> tuple[np.ndarray, Cache | None]:
    """Return the weights to release, from the retained rows alone, and a cache."""
    if design.sums.n_features > MAX_DENSE_PARAMETERS:
        return solve_by_gradients(design, penalty).release(), None
    equations = NormalEquations.build(design, penalty)
    moments = equations.moments
    if equations.needs_rows():  # so every request comes here, and needs no grid
        solution = equations.solve(design.in_frame(moments.frame))
        return equations.optimum(*solution).release(), None
    if n_rows >= _LONG_TABLE and equations.loss <= _SLIGHT_LOSS:
        cache = Cache(moments, Pilot.from_sums(equations, n_rows))
        with suppress(Unsure):
            return _estimate(equations, cache, False).rounded(n_rows), cache
    cache = Cache(moments, Pilot.from_rows(design, equations, n_rows))
    estimate = _estimate(equations, cache, False)._replace(errors=None)
    return estimate.rounded(n_rows), cache
