"""Logistic regression with d × d sums: work until the distance is proved small."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._rows._sums import Chunk
from .algebra import HARMLESS_LOSS, Cholesky, has_cancelled, plus_diagonal
from .design import Block, Optimum, check_sums, move_origin
from .expansion import Expansion
from .leverage import Leverage, rough_leverage
from .logistic import Goal, Problem, Search, Slope, Solution, unprovable
from .subsample import has_rows_to_spare, sampled_steps

# A metric that loses more than this to cancellation is never downdated.
_FRAGILE_LOSS = 1e10
# Past this drift of the logits, the Hessian at the centre is of little use.
_FAR = 0.5
# From this distance in the metric, the whole Hessian takes over from a sample's.
_HAND_OVER = 10.0


class Gram(NamedTuple):
    """A quarter of the weighted sum of ``x xᵀ``: the metric without its penalty."""

    origin: np.ndarray | None
    matrix: np.ndarray
    weight: float
    built_weight: float
    built_sizes: np.ndarray
    built_pivots: np.ndarray


class NewtonCache(NamedTuple):
    gram: Gram
    leverage: Leverage
    expansion: Expansion | None
    weights: np.ndarray


def _gram_terms(scales: np.ndarray, block: Block) -> tuple:
    lengths = block.squared().outputs(1 / scales[None])[:, 0]
    longest = lengths.max(where=block.weight > 0, initial=0)
    return block.gram(block.weight), block.weight.sum(), longest


def _build(problem: Problem) -> tuple[Gram, Cholesky, Leverage]:
    design = problem.design
    origin = design.choose_origin(design.sample())
    design = design.shifted(origin)
    with np.errstate(over="ignore"):
        sample = design.sample().squared()
    scales = sample.weighted_sum(np.ones((len(sample.y), 1)))[0]
    scales[scales == 0] = 1
    matrix, weight, longest = design.reduce(
        partial(_gram_terms, scales), operator.add, operator.add, max
    )
    check_sums(weight, matrix, scales)
    matrix /= 4
    metric = Cholesky.of(plus_diagonal(matrix, problem.penalty))
    if metric is None:
        raise unprovable(math.inf, 0.0)
    gram = Gram(origin, matrix, weight, weight, matrix.diagonal().copy(), metric.pivots)
    return gram, metric, rough_leverage(scales, longest, problem.loss)


def _downdate(gram: Gram, block: Block, penalty: np.ndarray) -> tuple[Gram, Any]:
    """Return the smaller sum and its metric, or None for that if it has cancelled."""
    matrix = gram.matrix - block.gram(block.weight / 4)
    gram = gram._replace(matrix=matrix, weight=gram.weight - block.weight.sum())
    metric = Cholesky.of(plus_diagonal(matrix, penalty))
    if (
        metric is None
        or gram.weight * HARMLESS_LOSS < gram.built_weight
        or (gram.built_sizes > _FRAGILE_LOSS * metric.pivots).any()
        or has_cancelled(gram.built_sizes, gram.built_pivots, metric.pivots)
    ):
        return gram, None
    return gram, metric


def _first_expansion(
    problem: Problem, gram: Gram, leverage: Leverage, anchor: Slope
) -> Expansion:
    n_logits = problem.loss.n_logits
    if anchor.weights.any():
        if problem.value(anchor) < gram.weight * math.log(n_logits + 1):
            return Expansion(problem, anchor, leverage)
        anchor = problem.slope(0 * anchor.weights)  # a huge row bent the start
    # At zero every row has the same curvature, so the Hessian needs no pass.
    curvature = problem.loss.curvature(np.zeros((n_logits, n_logits)))(np.eye(n_logits))
    return Expansion(problem, anchor, leverage, np.kron(4 * curvature, gram.matrix))


def _refine(
    problem: Problem,
    gram: Gram,
    model: Expansion,
    search: Search,
    step_done: Callable[[], None],
) -> Expansion:
    """Try the cheapest proof first: no pass, then gradients, then a new Hessian."""
    # As many gradient passes as cost about one Hessian.
    max_moves = min(max(len(model.hessian) // 12, 3), 40)
    last_size = math.inf
    while True:
        model, step, bound = model.propose(problem, search.aim)
        if search.is_done(problem, model.anchor, bound, step):
            return model
        size = -np.vdot(step, problem.gradient(model.anchor))
        is_slow, last_size = size > last_size / 16, size
        model = model.moved(problem, step)
        is_near = model.drift < _FAR
        if is_slow or not is_near or model.n_moves > max_moves:
            model = Expansion(problem, model.anchor, model.leverage)
            last_size = math.inf
        if is_near:
            model = model.measured(problem, plus_diagonal(gram.matrix, problem.penalty))
        step_done()


def _solve_afresh(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None,
    step_done: Callable[[], None],
) -> Solution:
    gram, metric, leverage = _build(problem)
    problem = replace(problem, design=problem.design.shifted(gram.origin))
    search = Search(goal, gram.weight)
    if start is None:
        start = np.zeros((problem.loss.n_logits, len(gram.matrix)))
    start, anchor = move_origin(start, gram.origin, 1), None
    if has_rows_to_spare(problem):
        matrix = plus_diagonal(gram.matrix, problem.penalty)
        for anchor, bound in sampled_steps(problem, start, matrix, leverage):
            step_done()
            if not goal.polish and bound <= search.tolerance:
                # The whole Hessian can wait until a later request has use for it.
                optimum = Optimum(anchor.weights, metric, gram.weight, gram.origin)
                return Solution(
                    optimum, bound, NewtonCache(gram, leverage, None, anchor.weights)
                )
            if goal.polish and bound <= _HAND_OVER:
                break
    model = _first_expansion(problem, gram, leverage, anchor or problem.slope(start))
    model = _refine(problem, gram, model, search, step_done)
    model.n_moves = 0  # these passes were not a sign that the Hessian has aged
    return _solution(gram, metric, model, search)


def _solution(
    gram: Gram, metric: Cholesky, model: Expansion, search: Search
) -> Solution:
    optimum = Optimum(search.weights, metric, gram.weight, gram.origin)
    return Solution(
        optimum, search.bound, NewtonCache(gram, model.leverage, model, search.weights)
    )


def solve_narrow(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None,
    cache: NewtonCache | None,
    leaving: Chunk | None,
    step_done: Callable[[], None],
) -> Solution:
    """Solve from ``cache``, which still counts the rows ``leaving``, or from ``start``."""
    if cache is None or leaving is None:
        return _solve_afresh(problem, goal, start, step_done)
    design = problem.design.shifted(cache.gram.origin)
    block = design.read_narrow(leaving)
    gram, metric = _downdate(cache.gram, block, problem.penalty)
    if metric is None:
        return _solve_afresh(problem, goal, start, step_done)
    problem = Problem(design, problem.loss, problem.penalty)
    model = cache.expansion and cache.expansion.without(block, problem)
    if model is None or model.factor is None:
        model = Expansion(problem, problem.slope(cache.weights), cache.leverage)
        model = model.measured(problem, plus_diagonal(gram.matrix, problem.penalty))
    search = Search(goal, gram.weight)
    return _solution(
        gram, metric, _refine(problem, gram, model, search, step_done), search
    )
