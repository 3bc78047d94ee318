"""A threshold's chance is part of every total."""

import json
import math
from dataclasses import asdict, replace

import pytest
from scipy.stats import norm

from skunlearn.accounting import (
    NoiseRecord,
    calibrate_noise,
    delta_spent,
    epsilon_spent,
)
from skunlearn.accounting._budget import delta_of_total

PLAIN = NoiseRecord("gaussian", 20.0, count=4)
KEYED = replace(PLAIN, threshold_delta=1e-6)


def partitions(total, largest):
    if not total:
        yield ()
    for first in range(1, min(total, largest) + 1):
        yield from ((first, *rest) for rest in partitions(total - first, first))


def test_either_field_gives_the_other():
    assert KEYED.threshold == pytest.approx(1 + 20 * norm.isf(1e-6))
    assert replace(PLAIN, threshold=61).threshold_delta == pytest.approx(norm.sf(3))
    assert replace(KEYED, threshold=61).threshold_delta == pytest.approx(norm.sf(3))
    assert NoiseRecord(**json.loads(json.dumps(asdict(KEYED)))) == KEYED
    assert "threshold_delta=1e-06" in repr(KEYED) and "threshold" not in repr(PLAIN)


def test_the_chance_comes_out_of_delta():
    assert epsilon_spent(iter([KEYED]), 1e-5) == pytest.approx(
        epsilon_spent([PLAIN], 6e-6)
    )
    assert delta_spent(iter([KEYED]), 0.4) == pytest.approx(
        delta_spent([PLAIN], 0.4) + 4e-6
    )
    assert epsilon_spent([KEYED], 4e-6) == epsilon_spent([KEYED] * 3, 1e-5) == math.inf


@pytest.mark.parametrize("multiplier", [0.5, 3.0, 20.0])
@pytest.mark.parametrize("size", [2, 7, 12])
def test_no_way_to_share_out_a_groups_keys_beats_the_bound(multiplier, size):
    record = NoiseRecord("gaussian", multiplier, threshold_delta=1e-7)
    passing = [norm.sf(record.threshold, k, multiplier) for k in range(size + 1)]
    worst = max(
        1 - math.prod(1 - passing[k] for k in keys) for keys in partitions(size, size)
    )
    stated = delta_spent([record], math.inf, size)
    assert worst * (1 - 1e-6) <= stated <= 2 * worst


def test_calibration_moves_the_threshold_with_the_noise():
    (record,) = calibrate_noise([KEYED], 0.1, 1e-5)
    assert record.threshold_delta == 1e-6
    assert norm.sf(record.threshold, 1, record.multiplier) == pytest.approx(1e-6)
    assert 0.098 < epsilon_spent([record], 1e-5) <= 0.1
    assert calibrate_noise([KEYED], math.inf, 1e-5)[0].threshold > 1
    with pytest.raises(ValueError, match="thresholds need a delta above 4e-06"):
        calibrate_noise([KEYED], 1.0, 1e-6)


def test_a_total_of_many_fits_raises_delta_and_stays_finite():
    assert delta_of_total([KEYED], 1e-5) == 1e-5
    delta = delta_of_total([KEYED] * 10, 1e-5)
    assert delta == pytest.approx(8e-5)
    assert epsilon_spent([KEYED] * 10, delta) < 2


@pytest.mark.parametrize(
    "change",
    [
        {"threshold": math.nan},
        {"threshold": "5"},
        {"threshold_delta": -1e-9},
        {"threshold_delta": 1e-6, "distribution": "laplace"},
    ],
)
def test_bad_thresholds_are_refused(change):
    with pytest.raises(ValueError, match="threshold"):
        replace(PLAIN, **change)
