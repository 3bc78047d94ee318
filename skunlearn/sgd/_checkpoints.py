"""Rewind-to-delete: keep a checkpoint, and replay the last steps on retained rows."""

import math
import warnings
from dataclasses import asdict
from itertools import count
from typing import Any

import numpy as np

from .._compat import StrOptions
from .._models.protocol import Model
from .._parameters import AUTO, COUNT, POSITIVE, PRIVACY_UNIT
from .._rows import RowStore
from .._solvers.private_moments import N_HISTOGRAMS, private_center_and_scale
from .._solvers.sgd.batches import Batch, PoissonSampler
from .._solvers.sgd.bounds import Dynamics
from .._solvers.sgd.training import Gradient
from ..accounting import NoiseRecord, calibrate_noise
from ..accounting._delta import warn_of_large_delta
from ..base import Guarantee
from ..mechanisms import gaussian_multiplier
from ._base import (
    DEFAULT_SHARE,
    DEFAULT_STEPS,
    STEPS_OR_SHARE,
    BaseSGDUnlearner,
    StepDone,
    affordable,
    steps_of,
    uncertified,
)

# With certify="output", by default: the share of the steps that a request replays, and
# by how many e-folds those shrink a distance if the loss is strongly convex.
_OUTPUT_SHARE = 0.2
_OUTPUT_E_FOLDS = 5.0
# What the targets' scale gets of the budget, for each part that the steps get.
_SCALE_BUDGET = 0.25
_MOST_NOISE = 1e100
# A new checkpoint lacks all the rows deleted before it, and together those can show.
_WHOLE_IDS_ARE_PUBLIC = (
    "Whether each request took whole ids is public: one that did not starts over."
)


class BaseRewind(BaseSGDUnlearner):
    """The three ways to rewind. They differ in how the checkpoint is made safe."""

    _parameter_constraints = {
        **BaseSGDUnlearner._parameter_constraints,
        "certify": [StrOptions({"prefix", "output"}), None],
        "rewind": STEPS_OR_SHARE,
        "replay_learning_rate": [AUTO, POSITIVE],
        "clip_norm": [POSITIVE],
        "privacy_unit": [PRIVACY_UNIT],
        "capacity": [COUNT],
        "smoothness": [POSITIVE, None],
    }

    _saved: tuple[str, ...] = (
        "_checkpoint",
        "_divisor",
        "_n_calibrated",
        "_n_rows_at_checkpoint",
        "_noise",
    )

    certify: str | None
    rewind: Any
    replay_learning_rate: Any
    clip_norm: float
    privacy_unit: str
    capacity: int
    smoothness: float | None
    _checkpoint: dict[str, Any]
    # The number of positions for which the noise was calibrated.
    _n_calibrated = 0
    # From the targets' mixin
    _needs_private_scale: Any
    _set_scale: Any
    _target_assumptions: Any

    def _plan(self) -> None:
        total, share = DEFAULT_STEPS, DEFAULT_SHARE
        if self.certify == "output":
            share, contraction = _OUTPUT_SHARE, self._plan_output().contraction
            if contraction < 1.0 and self.max_steps == "auto":
                total = affordable(_OUTPUT_E_FOLDS / (1.0 - contraction) / share)
        self.n_steps_ = total if self.max_steps == "auto" else int(self.max_steps)
        rewind = share if self.rewind == "auto" else self.rewind
        self.n_unlearn_steps_ = steps_of(rewind, self.n_steps_, "rewind")
        if self.certify == "prefix" and self.n_unlearn_steps_ == self.n_steps_:
            raise ValueError(
                "rewind takes up every step, which leaves none to train privately. "
                "Lower it, or raise max_steps."
            )

    def _train(self, rows: RowStore, step_done: StepDone) -> None:
        model, weights = self._untrained(private=self.certify is not None)
        n_steps = self.n_steps_ - self.n_unlearn_steps_
        if self.certify == "output":
            self._check_smooth(model)
            self._output_noise(rows)  # fail before the work, if it cannot be certified
            self._choose_scale(rows, is_certified=True)
            self._n_rows_at_checkpoint = rows.n_retained
            weights = self._coupled_steps(
                rows, model, weights, n_steps, step_done, "batches"
            )
        else:
            if self.certify == "prefix":
                gradient = self._private_gradient(rows, model, n_steps)
            else:
                self._choose_scale(rows, is_certified=False)
                gradient = self._objective(rows, model).mean(
                    self._batches(rows, "batches")
                )
            peak = self._training_rate()
            weights = self._free_steps(weights, gradient, n_steps, step_done, peak)
        self._checkpoint = {"weights": weights, "state": model.state()}
        self._replay(rows, model, step_done)

    def _can_go_on(self, rows: RowStore) -> bool:
        if self.certify == "output":
            return self._n_rows_at_checkpoint - rows.n_retained <= self.capacity
        # Taking part of an id replaces its data, which the budget does not cover.
        by_id = self.certify == "prefix" and self.privacy_unit == "id"
        return not (by_id and rows.splits_an_id())

    def _migrate(self, rows: RowStore, saved_format: int) -> None:
        super()._migrate(rows, saved_format)
        rows.drop("id_size")
        self._n_calibrated = rows.n_total

    def _go_on(self, rows: RowStore, step_done: StepDone) -> None:
        model = self._fitted_model(self.generator("model"), self._checkpoint["state"])
        self._replay(rows, model, step_done)

    def _replay(self, rows: RowStore, model: Model, step_done: StepDone) -> None:
        start = self._checkpoint["weights"]
        if self.certify == "output":
            weights = self._coupled_steps(
                rows, model, start, self.n_unlearn_steps_, step_done, "last batches"
            )
            self._publish(model, weights, self._output_noise(rows))
        else:
            peak = self.replay_learning_rate
            peak = self.learning_rate if peak == "auto" else peak
            self._finish(rows, model, start, peak, step_done)

    def _guarantee(self) -> Guarantee:
        if self.certify is None:
            return uncertified("rewind-to-delete, without noise")
        if self.certify == "output":
            return self._output_guarantee()
        return Guarantee(
            kind="private",
            mechanism="rewind-to-delete, from a differentially private checkpoint",
            epsilon=self.epsilon,
            delta=self.delta,
            unit="id" if self.privacy_unit == "id" else "row",
            noise=tuple(NoiseRecord(**record) for record in self._noise),
            assumptions=(
                f"The number of {self.privacy_unit}s at fit, and after each addition "
                "or correction, is public, as are the sampling rate, noise and divisor "
                "that follow from it.",
                *[_WHOLE_IDS_ARE_PUBLIC] * (self.privacy_unit == "id"),
                *self._target_assumptions(),
                *self._model_assumptions(),
            ),
        )

    # certify="prefix"

    def _private_gradient(self, rows: RowStore, model: Model, n_steps: int) -> Gradient:
        """Spend the budget on the targets' scale, if need be, and on the steps."""
        positions, owners = rows.positions(), None
        sizes = np.ones(len(positions), dtype=np.int64)
        if self.privacy_unit == "id":
            owners = rows.ids(positions)
            if owners is None:
                raise ValueError("privacy_unit='id' needs sample_ids in fit.")
            sizes = _id_sizes(owners)
        if rows.n_total != self._n_calibrated:
            # Rows have arrived. A deletion that starts over keeps these, so that no
            # certificate shows it.
            self._n_calibrated = rows.n_total
            n_units = len(positions) if owners is None else len(np.unique(owners))
            warn_of_large_delta(self.epsilon, self.delta, n_units, self.privacy_unit)
            self._divisor = int(min(self.batch_size, n_units))
            records = self._calibrate(self._divisor / n_units, n_steps)
            self._noise = [asdict(record) for record in records]
        steps = NoiseRecord(**self._noise[-1])
        if self._needs_private_scale():
            self._estimate_scale(
                rows, positions, 1.0 / sizes, self._noise[0]["multiplier"]
            )
        else:
            self._choose_scale(rows, is_certified=True)

        sampler = PoissonSampler(len(positions), steps.sampling_rate, owners)
        rng = self.generator("batches")
        draws = (sampler.draw(rng) for _ in count())
        return self._objective(rows, model).private(
            (Batch(positions[drawn], units) for drawn, units in draws),
            self.clip_norm,
            steps.multiplier,
            self._divisor,
            self.generator(),
        )

    def _calibrate(self, rate: float, n_steps: int) -> tuple[NoiseRecord, ...]:
        budget = self.epsilon, self.delta
        steps = calibrate_noise([NoiseRecord("gaussian", 1.0, rate, n_steps)], *budget)
        if not self._needs_private_scale():
            return steps
        ratio = math.sqrt(N_HISTOGRAMS / _SCALE_BUDGET)
        multiplier = ratio * gaussian_multiplier(*budget)
        histograms = NoiseRecord("gaussian", multiplier, 1.0, N_HISTOGRAMS)
        return calibrate_noise([histograms, *steps], *budget)

    def _estimate_scale(
        self,
        rows: RowStore,
        positions: np.ndarray,
        shares: np.ndarray,
        multiplier: float,
    ) -> None:
        y, rng = rows.take("y", positions), self.generator("target scale")
        estimate = private_center_and_scale(y, shares, multiplier, rng)
        if estimate is None:
            warnings.warn(
                f"There are too few {self.privacy_unit}s to estimate the targets' "
                f"scale privately at epsilon={self.epsilon}, so they are taken to be "
                "standardised. If they are not, set target_range=(low, high).",
                stacklevel=2,
            )
        self._set_scale(*(estimate or (0.0, 1.0)), clips=False)

    # certify="output"

    def _plan_output(self) -> Dynamics:
        if not self._is_linear() and self.smoothness is None:
            raise ValueError(
                "certify='output' cannot compute a network's smoothness. Declare it "
                "with smoothness=..., or use certify='prefix', which needs none."
            )
        dynamics = self._plan_dynamics(self.smoothness, self.clip_norm)
        if math.isinf(dynamics.gradient_bound):
            raise ValueError(
                "The squared loss has no bounded gradient on an unbounded domain. Set "
                "radius to a number, or to 'auto' with alpha > 0."
            )
        return dynamics

    def _check_smooth(self, model: Any) -> None:
        if self.module is not None:
            kinked = model.kinked_layers()
        else:
            kinked = ["relu"] * (self.activation == "relu" and not self._is_linear())
        if kinked:
            raise ValueError(
                f"certify='output' needs a smooth network, and {', '.join(kinked)} has "
                "no finite smoothness. Use tanh or logistic activations, or "
                "certify='prefix'."
            )

    def _output_noise(self, rows: RowStore) -> float:
        share = self.capacity / (rows.n_retained + self.capacity)
        scale = Dynamics(**self._dynamics).rewind_noise(
            self.n_steps_, self.n_unlearn_steps_, share, self.epsilon, self.delta
        )
        if not scale < _MOST_NOISE:
            raise ValueError(
                f"certify='output' would need noise of deviation {scale:.3g}: on a "
                "non-convex loss the bound grows exponentially with learning_rate * "
                "smoothness * max_steps. Lower those, or use certify='prefix'."
            )
        return scale

    def _output_guarantee(self) -> Guarantee:
        assumptions = ["Requests do not depend on the released weights."]
        if not self._is_linear():
            assumptions.append(
                f"Each row's gradient, which is clipped to {self.clip_norm:g}, is "
                f"{self.smoothness:g}-Lipschitz in the weights, as declared."
            )
        return Guarantee(
            kind="approximate",
            mechanism="rewind-to-delete, with Gaussian noise on the weights",
            epsilon=self.epsilon,
            delta=self.delta,
            covers="weights",  # the checkpoint has no noise
            assumptions=(*assumptions, *self._model_assumptions()),
        )


def _id_sizes(ids: np.ndarray) -> np.ndarray:
    """Count, for each row, the rows here that share its id."""
    _, codes, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    return sizes[codes]
