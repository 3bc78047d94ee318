import dataclasses
import json
import math

import numpy as np
import pytest
from oracles import reloaded

from skunlearn import Certificate, CoreSwapRidge, NewtonUnlearnLogistic
from skunlearn.accounting import NoiseRecord

rng = np.random.default_rng(0)
X, y = rng.standard_normal((30, 3)), np.arange(30) % 2
MODEL = NewtonUnlearnLogistic().fit(X, y).unlearn(0, request_id="T-881")
CERTIFICATE = MODEL.certificate_
PRIVATE = dataclasses.replace(
    CERTIFICATE,
    kind="private",
    unit="row",
    noise=(NoiseRecord("gaussian", 3.659, 0.03, 1000),),
    assumptions=("one", "two"),
    n_retained=None,
)
NONE = dataclasses.replace(CERTIFICATE, kind="none", epsilon=math.inf)


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        CERTIFICATE.epsilon = 0


@pytest.mark.parametrize("certificate", [CERTIFICATE, PRIVATE, NONE])
def test_round_trips(certificate):
    text = certificate.to_json()
    json.loads(text, parse_constant=pytest.fail)
    assert Certificate.from_json(text) == certificate
    assert Certificate.from_json("\ufeff" + text) == certificate
    assert Certificate.from_json(text.encode("utf-16")) == certificate
    assert reloaded(certificate) == certificate


def edited(**changes):
    return json.dumps(json.loads(PRIVATE.to_json()) | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "malformed"),
        (CERTIFICATE.to_json()[:-9], "truncated"),
        ("[" * 500_000, "malformed"),
        (" " * 2_000_000, "too large"),
        (b"\xff\xfe\xfd", "malformed"),
        ("[]", "expected an object"),
        ('{"format": 1}', "missing or unknown"),
        ('{"format": 1, "format": 1}', "twice"),
        (edited(format=99), "newer.*Upgrade"),
        (edited(signed=True), "signed"),
        (edited(epsilon=math.nan), "epsilon"),
        (edited(epsilon=10**400), "epsilon"),
        (edited(delta=2), "delta"),
        (edited(n_removed=-1), "n_removed"),
        (edited(seeded="no"), "seeded"),
        (edited(kind="exact"), "contradicts"),
        (edited(kind=["exact"]), "kind"),
        (edited(noise=[{"distribution": "gaussian"}]), "noise"),
        (edited(noise=[{"distribution": "gaussian", "multiplier": "x"}]), "noise"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_from_json_refuses(text, message):
    with pytest.raises(ValueError, match=message):
        Certificate.from_json(text)


def test_it_matches_only_its_own_model():
    assert CERTIFICATE.matches(MODEL)
    assert CERTIFICATE.matches(reloaded(MODEL))
    assert not MODEL.history_[0].matches(MODEL)
    assert not CERTIFICATE.matches(reloaded(MODEL).unlearn(1))
    assert not CERTIFICATE.matches(CoreSwapRidge())
    for name in ("coef_", "intercept_", "classes_"):
        other = reloaded(MODEL)
        value = getattr(other, name)
        setattr(
            other, name, value[::-1] if name == "classes_" else np.nextafter(value, 9)
        )
        assert not CERTIFICATE.matches(other)
        assert not other.purge().certificate_.matches(other)


def test_groups():
    assert CERTIFICATE.for_group(10) == 1
    assert NONE.for_group(10) == math.inf
    assert PRIVATE.for_group(10) == pytest.approx(14.5, abs=0.2)
    with pytest.raises(ValueError, match="positive integer"):
        PRIVATE.for_group(0)


def test_a_request_id_stays_plain_text():
    hostile = dataclasses.replace(
        PRIVATE, request_id="<script>x</script>\n  kind exact"
    )
    assert "<script>" not in hostile._repr_html_()
    assert "&lt;script&gt;" in hostile._repr_html_()
    lines = [line.split() for line in str(hostile).splitlines()]
    assert [line for line in lines if line[0] == "kind"] == [["kind", "private"]]
    assert ["n_retained", "unknown"] in lines
