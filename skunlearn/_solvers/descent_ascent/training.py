"""The steps of a private run. They see the rows only through noisy queries."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..sgd.optimizers import Adam
from ..sgd.training import descend
from .calibration import (
    Calibration,
    binary_calibration,
    matching_temperature,
    platt_curves,
)
from .controller import Controller
from .plan import ERROR_CAP, Plan
from .queries import PrivateQueries
from .report import Measurement, measure
from .shifter import Shifter
from .system import RateSystem

# Little momentum, since it delays the model's answer to the controller.
_ADAM_DECAYS = (0.6, 0.99)
_WARM_UP_STEPS = 10
_DECAY_POWER = 1.5
_REACH_RANGE = (3.0, 13.0)
_REACH = 1.15
# Row lengths are measured up to this many e-folds above that of standardised features.
_NORM_HEADROOM = 2.0


class Settings(NamedTuple):
    """The step size and clipping norm of a run, and what they were chosen from."""

    learning_rate: float
    clip_norm: float
    pace: float
    looks_unscaled: bool


def choose_settings(
    queries: PrivateQueries,
    plan: Plan,
    n_features: int,
    n_weights: int,
    learning_rate: float | None,
    clip_norm: float | None,
) -> Settings:
    """Fill in what is not given, from the noise and a private estimate of row length.

    Under Adam, noise walks each weight about ``learning_rate * sqrt(n_steps)`` away.
    That *reach*, measured in logits, should grow slowly with the signal-to-noise ratio.
    """
    total_noise = plan.noise["steps"].multiplier * math.sqrt(n_weights / plan.n_steps)
    signal = plan.n_units * plan.sampling_rate / max(total_noise, 1e-300)
    reach = min(max(_REACH * signal ** (1 / 3), _REACH_RANGE[0]), _REACH_RANGE[1])
    pace = reach / math.sqrt(plan.n_steps)
    row_norm, looks_unscaled = 1.0 / ERROR_CAP, False
    if "row norm" in plan.noise:
        half_range = (math.log(n_features + 1) / 2 + _NORM_HEADROOM) / 2
        error = plan.noise["row norm"].multiplier * half_range / plan.n_units
        offset = queries.centred_log_norm(half_range) / plan.n_units
        looks_unscaled = offset - 2 * error > half_range - 0.3
        offset = min(max(offset / (1.0 + error**2), -half_range), half_range)
        row_norm = math.exp(half_range + offset)
    return Settings(
        pace / row_norm if learning_rate is None else learning_rate,
        ERROR_CAP * row_norm if clip_norm is None else clip_norm,
        pace,
        looks_unscaled,
    )


def train(
    queries: PrivateQueries,
    weights: np.ndarray,
    intercepts: np.ndarray | None,
    system: RateSystem,
    plan: Plan,
    settings: Settings,
    report: Callable[[], None],
    n_reports: int,
) -> Measurement:
    """Train `weights` in place, and measure the result.

    `intercepts` is a view of the weights that are added to the logits, if any are.
    """
    controller = shifter = None
    if len(system) and plan.confidence is not None and intercepts is not None:
        shifter = Shifter(system, plan.n_steps)
    if len(system):
        controller = Controller(system, plan, settings.pace, shifter)
    peak, clip_norm, n_steps = settings.learning_rate, settings.clip_norm, plan.n_steps
    divisor = plan.n_units * plan.sampling_rate * clip_norm
    step = 0

    def gradient(weights: np.ndarray) -> np.ndarray:
        if controller is None:
            return queries.plain_step(weights, clip_norm) / divisor
        shift = 0.0 if shifter is None else shifter.shift
        total, histogram = queries.constrained_step(
            step, weights, clip_norm, controller.objective, shift
        )
        controller.observe(step, histogram, _schedule(step, n_steps))
        return total / divisor

    def step_done() -> None:
        nonlocal step
        step += 1
        if step * n_reports % n_steps < n_reports:
            report()

    rates = (peak * _schedule(each, n_steps) for each in range(n_steps))
    adam = Adam(peak, _ADAM_DECAYS)
    weights[:] = descend(weights, gradient, adam, rates, alpha=0.0, step_done=step_done)
    if shifter is not None and intercepts is not None:
        intercepts += shifter.shift
    tracker = None if controller is None else controller.tracker
    return measure(system, plan, tracker, queries.census(weights))


def calibrate(
    queries: PrivateQueries, weights: np.ndarray, n_classes: int
) -> Calibration:
    """Fit a trained model's probabilities, with all of the plan's "scores"."""
    if n_classes == 2:
        return binary_calibration(*queries.score_histograms(weights, 1.0, share=1.0))
    temperature = matching_temperature(*queries.overconfidence(weights, share=0.5))
    histograms = queries.score_histograms(weights, temperature, share=0.5)
    return Calibration(temperature, platt_curves(*histograms))


def _schedule(step: int, n_steps: int) -> float:
    """Return a step's learning rate, as a share of the peak."""
    # Falling to zero averages the noise out of the very model that is steered, where
    # an average of iterates would be a model that nobody measured.
    falling = (1.0 - step / n_steps) ** _DECAY_POWER
    return min(falling, (step + 1) / min(_WARM_UP_STEPS, n_steps))
