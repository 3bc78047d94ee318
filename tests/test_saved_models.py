"""Every model that a release saved must open in all later ones.

Run this file to save the models that the present format lacks. Do so with the oldest
dependencies, whose pickles the newer ones can read:

    pip install -e . -c .ci/oldest.txt pytest "pandas==2.0.*" "polars==1.0.*" \
        "pyarrow==15.*" "dask[array,dataframe]==2025.1.0" torch==2.13.0
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from saved_cases import CASES, TARGET, X, stock
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import InconsistentVersionWarning

import skunlearn
from skunlearn import Certificate, base
from skunlearn._digest import digest_in
from skunlearn.base import _saving

SAVED = Path(__file__).parent / "saved"


def each_file(pattern):
    paths = sorted(SAVED.glob(pattern))
    names = ["-".join(path.relative_to(SAVED).with_suffix("").parts) for path in paths]
    return pytest.mark.parametrize("path", paths, ids=names)


def case_of(name):
    if CASES[name].needs:
        pytest.importorskip(CASES[name].needs)
    return CASES[name]


def load(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return pickle.loads(path.read_bytes())


def unlearner_in(model):
    return model if hasattr(model, "unlearn") else model[-1]


def attach(case, model):
    if case.needs == "dask":
        model.attach(case.rows(), case.target())


def assert_is_as_saved(case, model, expected):
    tolerance = 1e-5 if case.needs == "torch" else 1e-9  # torch has single precision
    np.testing.assert_allclose(case.outputs(model), expected, rtol=tolerance)
    ours = unlearner_in(model)
    assert len(ours.history_) == 3
    assert ours.certificate_.matches(ours)
    exported = ours.export()
    assert ours.certificate_.matches(exported)
    if ours is model:
        np.testing.assert_allclose(case.outputs(exported), expected, rtol=tolerance)


def assert_carries_on(case, model):
    assert case.erase(model, 2).matches(model)
    ours = unlearner_in(model)
    assert len(ours.history_) == 4
    assert ours.n_samples_retained_ in (54, None)
    assert ours.certificate_.matches(ours.export())
    if case.oracle is not None:
        rows = X if case.needs == "dask" else case.rows()
        refit = clone(case.oracle).fit(rows[6:], TARGET[6:])
        np.testing.assert_allclose(case.outputs(model), case.outputs(refit), rtol=1e-6)


def test_every_estimator_has_a_saved_model():
    estimators = {
        value
        for value in map(
            skunlearn.__getattr__, set(skunlearn.__all__) - {"__version__"}
        )
        if isinstance(value, type) and issubclass(value, base.BaseUnlearner)
    }
    assert estimators <= {type(case.estimator) for case in CASES.values()}
    assert {path.stem for path in (SAVED / str(_saving.FORMAT)).glob("*.pkl")} == set(
        CASES
    )


@each_file("*/*.pkl")
def test_a_released_file_opens(path):
    case = case_of(path.stem)
    model, expected = load(path)
    assert_is_as_saved(case, model, expected)
    # Saved again, it is in the present format, and keeps its old certificate.
    assert_is_as_saved(case, pickle.loads(pickle.dumps(model)), expected)
    attach(case, model)
    assert_carries_on(case, model)


@each_file("*/*.pkl")
def test_a_released_file_can_be_purged(path):
    case = case_of(path.stem)
    model, expected = load(path)
    attach(case, model)
    ours = unlearner_in(model).purge()
    np.testing.assert_allclose(case.outputs(model), expected, rtol=1e-5)
    assert ours.certificate_.matches(ours)
    assert ours.certificate_.matches(ours.export())
    assert_carries_on(case, model)


@each_file("*/*.pkl")
def test_a_released_file_can_be_shown_cloned_and_fitted(path):
    case = case_of(path.stem)
    model, _ = load(path)
    assert repr(model).startswith(type(case.estimator).__name__)
    new = unlearner_in(case.estimator).get_params(deep=False)
    assert unlearner_in(model).get_params(deep=False).keys() == new.keys()
    for fitted in (case.fit(clone(model)), case.fit(model)):
        assert len(unlearner_in(fitted).history_) == 1
        case.erase(fitted, 0)
        case.erase(fitted, 1)
        assert_carries_on(case, fitted)


@each_file("*/exports/*.pkl")
def test_a_released_export_matches_its_certificate(path):
    case = case_of(path.stem)
    model, expected = load(path.parents[1] / path.name)
    exported = load(path)
    np.testing.assert_allclose(case.outputs(exported), expected, rtol=1e-5)
    certificate = Certificate.from_json(path.with_suffix(".json").read_text())
    assert certificate.matches(exported)
    assert certificate.matches(model)
    attach(case, model)
    case.erase(model, 2)
    # A private model that keeps no rows keeps its weights too.
    assert certificate.matches(model) == (path.stem.startswith("private"))


def test_a_released_certificate_opens():
    model, _ = load(SAVED / "1" / "private.pkl")
    certificate = Certificate.from_json((SAVED / "1" / "certificate.json").read_text())
    assert certificate == model.certificate_
    assert certificate.for_group(2) > certificate.epsilon


@pytest.mark.parametrize("name", CASES)
def test_skops(name):
    io = pytest.importorskip("skops.io")
    case = case_of(name)
    model, _ = case.with_deletions()
    saved = io.dumps(model)
    needed = io.get_untrusted_types(data=saved)
    parts = (model, *case.estimator.get_params().values())
    public = {f"{type(part).__module__}.{type(part).__name__}" for part in parts}
    assert {kind for kind in needed if kind.startswith("skunlearn")} <= public
    loaded = io.loads(saved, trusted=needed)
    assert_is_as_saved(case, loaded, case.outputs(model))
    attach(case, loaded)
    assert_carries_on(case, loaded)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_saving, "FORMAT", _saving.FORMAT + 1)
        saved = pickle.dumps(CASES["ridge"].with_deletions()[0])
    with pytest.raises(ValueError, match=r"newer than skunlearn.*Upgrade"):
        pickle.loads(saved)


def save(case, path):
    """Write a model with its outputs, and its export with its certificate."""
    model, certificate = case.with_deletions()
    exported = unlearner_in(model).export()
    if not hasattr(model, "export"):
        exported = stock(model[0], exported)
    path.write_bytes(pickle.dumps((model, case.outputs(model)), protocol=4))
    beside = path.parent / "exports" / path.name
    beside.write_bytes(pickle.dumps(exported, protocol=4))
    beside.with_suffix(".json").write_text(certificate.to_json())


if __name__ == "__main__":
    folder = SAVED / str(_saving.FORMAT)
    (folder / "exports").mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        if not (path := folder / f"{name}.pkl").exists():
            save(case, path)


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_old_digest_that_no_export_could_match_is_renewed(is_edited):
    bagging = BaggingRegressor(skunlearn.CoreSwapRidge(), 2, random_state=0)
    model = skunlearn.RetrainUnlearner(bagging).fit(X, TARGET)
    old = {"model_digest": digest_in(1, model), "digest_version": 1}
    model._history = model._history.amended(**old)
    assert not model.certificate_.matches(model.export())
    model.estimator_.estimators_[0].coef_ += is_edited
    _saving._renew_digest(model)
    assert model.certificate_.matches(model.export()) != is_edited
