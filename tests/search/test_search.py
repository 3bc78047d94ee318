"""PrivateGridSearch as a user meets it."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import sklearn
from private_data import confirmed_epsilon, unfair
from saved_parts import small_module
from scipy import sparse
from sklearn import metrics as stock_metrics
from sklearn import pipeline as stock
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
)

import skunlearn
from skunlearn import PrivateEncoder, PrivateScaler, RateConstrainedDPClassifier, store
from skunlearn._nested import contents, is_certified
from skunlearn._search import _estimator
from skunlearn.constraints import ConstraintWarning
from skunlearn.metrics import constraint_value, make_gap_scorer
from skunlearn.model_selection import (
    PrivateGridSearch,
    best_within_gap,
    privacy_spent,
    smallest_epsilon,
)
from skunlearn.pipeline import make_pipeline

pytestmark = [
    pytest.mark.filterwarnings("ignore::skunlearn.constraints.ConstraintWarning"),
    pytest.mark.filterwarnings("ignore:There are too few"),
]

X, Y, GROUPS = unfair(4000)
GRID = {"epsilon": [1.0, 2.0]}
SCORING = {"accuracy": "accuracy", "gap": make_gap_scorer()}


def classifier(**params):
    return RateConstrainedDPClassifier(**{"max_steps": 20} | params)


def searched(model=None, grid=GRID, X=X, y=Y, groups=GROUPS, ids=None, **params):
    model = classifier() if model is None else model
    search = PrivateGridSearch(model, grid, **{"random_state": 0} | params)
    return search.fit(X, y, sensitive_features=groups, sample_ids=ids)


def frame(library):
    towns = np.array(["bath", "york"])[GROUPS].tolist()
    skill = [None if row % 9 == 0 else value for row, value in enumerate(X[:, 0])]
    return pytest.importorskip(library).DataFrame({"skill": skill, "town": towns})


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(_estimator, "train", lambda *_: pytest.fail("It was fitted."))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_with_little_noise_the_scores_are_the_usual_ones(monkeypatch, n_classes):
    rows, y, groups = unfair(2000, n_groups=3, n_classes=n_classes)
    y, held = np.array(list("cab"))[y], np.arange(2000) % 5 == 0
    coins = type("Coins", (), {"random": lambda self, n: 1.0 - held})()
    monkeypatch.setattr(
        PrivateGridSearch,
        "generator",
        lambda self, purpose: coins if purpose == "split" else np.random.default_rng(0),
    )
    names = ["demographic_parity", "equalized_odds", "false_negative_rate"]
    scoring = {name: name for name in ("accuracy", "balanced_accuracy")}
    scoring |= {name: make_gap_scorer(name) for name in names}
    search = searched(None, {"epsilon": [1e9]}, rows, y, groups, scoring=scoring)
    pair = y[held], search.predict(rows[held])
    expected = [
        stock_metrics.accuracy_score(*pair),
        stock_metrics.balanced_accuracy_score(*pair),
        *(-constraint_value(n, *pair, sensitive_features=groups[held]) for n in names),
    ]
    found = [search.cv_results_[f"mean_test_{key}"][0] for key in scoring]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_it_chooses_by_score_by_epsilon_or_within_a_gap():
    model, grid = classifier(max_steps=100), {"epsilon": [3.0], "bound": [0.05, 1.0]}
    assert searched(model, grid).best_params_["bound"] == 1
    fair = searched(model, grid, scoring=SCORING, choose=best_within_gap(0.2))
    assert fair.best_params_["bound"] == fair.best_estimator_.bound == 0.05
    assert fair.best_score_ == fair.cv_results_["mean_test_accuracy"][0]
    grid = {"epsilon": [3.0, 1.0, 0.001], "constraints": [None]}
    frugal = searched(model, grid, choose=smallest_epsilon(0.03))
    assert frugal.best_params_["epsilon"] == 1
    assert frugal.certificate_.epsilon > 3  # the whole grid is paid for


@pytest.mark.parametrize("unit", ["row", "id"])
def test_the_cap_is_the_total_that_a_fit_would_have(unit, request):
    model, ids = classifier(privacy_unit=unit), np.arange(len(Y)) // 2
    total = searched(model, ids=ids).certificate_.epsilon
    assert searched(model, ids=ids, max_epsilon=total).certificate_.epsilon == total
    request.getfixturevalue("no_fit")
    with pytest.raises(ValueError, match=f"costs epsilon={total:.4g}.*max_epsilon"):
        searched(model, ids=ids, max_epsilon=total * 0.999)


def test_laplace_histograms_count_towards_the_cap(request):
    model = classifier(histogram_noise="laplace")
    certificate = searched(model).certificate_
    assert certificate.epsilon == pytest.approx(
        confirmed_epsilon(certificate), rel=0.01
    )
    request.getfixturevalue("no_fit")
    with pytest.raises(ValueError, match="max_epsilon"):
        searched(model, max_epsilon=2.1)


EXPOSED = "does not protect the rows that it retains"
SCALED = make_column_transformer((PrivateScaler(), [0]), remainder=StandardScaler())


@pytest.mark.parametrize(
    ("model", "grid", "message"),
    [
        (LogisticRegression(), {}, EXPOSED),
        (skunlearn.RewindToDeleteClassifier(), {}, EXPOSED),
        (skunlearn.CoreSwapLogistic(), {}, EXPOSED),
        (make_pipeline(StandardScaler(), classifier()), {}, EXPOSED),
        (stock.make_pipeline(SCALED, classifier()), {}, EXPOSED),
        (
            stock.make_pipeline(PrivateScaler(), classifier()),
            {"privatescaler": [PrivateScaler(), StandardScaler()]},
            EXPOSED,
        ),
        (classifier(), {"epsilon": [1, np.inf]}, "adds no noise"),
        (classifier(), {"epsilon": [1, -1]}, "'epsilon' parameter"),
        (classifier(), {"keep_data": [False, True]}, "keep_data=False"),
        (classifier(), {"privacy_unit": ["row", "id"]}, "same privacy_unit"),
        (classifier(privacy_unit="id"), {}, "needs sample_ids"),
        (classifier(), [], "no candidates"),
        (PrivateScaler(), {}, "not a private classifier"),
        (PrivateGridSearch(classifier(), GRID), {}, "is a search"),
    ],
)
def test_a_bad_candidate_is_refused_before_any_fit(no_fit, model, grid, message):
    with pytest.raises(ValueError, match=message):
        searched(model, grid)
    assert "fit" in dir(PrivateGridSearch(model, grid))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scoring": "roc_auc"}, "A private score must be"),
        ({"scoring": lambda *_: 0.0}, "A private score must be"),
        ({"scoring": {}}, "needs scores"),
        ({"scoring": SCORING, "groups": None}, "pass sensitive_features"),
        ({"scoring": make_gap_scorer(column=0)}, "no column"),
        ({"holdout": 1}, "'holdout' parameter"),
        ({"holdout": 0.999}, "needs at least"),
        ({"X": X[:20], "y": Y[:20], "groups": None}, "at least 33 rows, but got 20"),
        ({"y": X[:, 0]}, "Unknown label type"),
        ({"y": Y[1:], "groups": None}, "inconsistent numbers"),
    ],
)
def test_bad_input_is_refused_before_any_fit(no_fit, params, message):
    with pytest.raises(ValueError, match=message):
        searched(**params)


def test_a_bad_choice_leaves_the_search_as_it_was():
    search = searched()
    certificate = search.certificate_
    with pytest.raises(ValueError, match="choose must return the index"):
        search.set_params(choose=lambda results: 2).fit(X, Y)
    assert search.certificate_ is certificate and certificate.matches(search)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_a_choice_of_sparse_output_is_listed_as_public(convert):
    model = make_pipeline(make_column_transformer((Normalizer(), [0, 1])), classifier())
    assumptions = searched(model, {}, convert(X)).certificate_.assumptions
    assert any("sparse" in each for each in assumptions) == (convert is not np.asarray)


def test_one_group_has_no_gap():
    search = searched(groups=Y * 0, scoring=SCORING)
    assert search.cv_results_["mean_test_gap"].tolist() == [0, 0]


def test_a_module_is_trusted_to_predict_row_by_row():
    pytest.importorskip("torch")
    search = searched(classifier(module=small_module, max_steps=2), {}, X[:, :3])
    assert any("that row alone" in entry for entry in search.certificate_.assumptions)
    assert search.certificate_.matches(search.export())
    assert search.predict_risk(X[:5, :3]).shape == (5, 2)


def test_only_the_chosen_candidate_warns():
    grid = {"constraints": [None, "demographic_parity"]}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        searched(grid=grid, groups=None, choose=lambda results: 0)
    with pytest.warns(ConstraintWarning, match="idle"):
        searched(grid=grid, groups=None, choose=lambda results: 1)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("make", [make_pipeline, stock.make_pipeline])
@pytest.mark.parametrize("is_routed", [False, True])
def test_a_pipeline_on_a_raw_frame(library, make, is_routed, tmp_path):
    rows, ids = frame(library), [f"p-{row // 2}" for row in range(len(Y))]
    model = make(
        PrivateEncoder(privacy_unit="id"), Normalizer(), classifier(privacy_unit="id")
    )
    grid, groups = {"privateencoder__epsilon": [1.0, 2.0]}, {"a": GROUPS, "b": Y * 0}
    with sklearn.config_context(enable_metadata_routing=is_routed):
        search = searched(model, grid, rows, Y, groups, ids, scoring=SCORING)
    assert search.best_estimator_[-1].groups_ == [(0, 0), (1, 0)]
    assert search.feature_names_in_.tolist() == ["skill", "town"]
    with pytest.raises(ValueError, match="pass ids="):
        search.unlearn(3)
    store.save(search.unlearn(ids="p-7"), tmp_path)
    certificate, exported = search.certificate_, search.export()
    assert (certificate.unit, certificate.not_covered) == ("id", ())
    assert type(exported) is stock.Pipeline and b"p-7" not in pickle.dumps(search)
    for other in (exported, store.load(tmp_path), pickle.loads(pickle.dumps(search))):
        assert certificate.matches(other)
        np.testing.assert_allclose(
            other.predict_proba(rows), search.predict_proba(rows)
        )


def test_one_encoder_before_the_search_adds_its_budget_once():
    rows, search = frame("pandas"), PrivateGridSearch(classifier(), GRID)
    model = make_pipeline(PrivateEncoder(1.0), search)
    certificate = model.fit(rows, Y, sensitive_features=GROUPS).unlearn(5).certificate_
    assert certificate.protects_retained and certificate.not_covered == ()
    assert certificate.noise == model[0].certificate_.noise + search.certificate_.noise
    assert certificate.epsilon == pytest.approx(
        confirmed_epsilon(certificate), rel=0.01
    )
    assert privacy_spent(model).epsilon == pytest.approx(certificate.epsilon)
    assert certificate.matches(model.export())


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.csr_matrix])
def test_positions_are_those_of_the_searchs_rows(convert):
    search = searched(X=convert(X), random_state=None)
    first = search.certificate_
    assert (first.n_retained, first.covers, first.seeded) == (4000, "estimator", False)
    latest = skunlearn.unlearn(search, [0, 3999], request_id="T-1")
    assert (latest.n_retained, latest.epsilon) == (3998, first.epsilon)
    assert latest.model_digest == first.model_digest and latest.not_covered == ()
    assert privacy_spent(search).not_covered == ()
    with pytest.raises((IndexError, ValueError), match="4000"):
        search.unlearn(4000)
    assert not hasattr(search, "partial_fit")
    assert type(search.export()) is LogisticRegression


def test_no_part_has_a_certificate_or_a_seed_of_its_own():
    fitted = classifier(keep_data=True).fit(X, Y).set_params(keep_data=False)
    model = stock.Pipeline([("scale", PrivateScaler()), ("model", fitted)])
    search = searched(model, {"model": [fitted]})
    assert search.certificate_.seeded and search.certificate_.covers == "weights"
    loaded = pickle.loads(pickle.dumps(search))
    parts = contents(loaded.__getstate__())
    assert not any(map(is_certified, parts))
    assert not any(isinstance(part, np.random.Generator) for part in parts)
    assert X[0].tobytes() not in pickle.dumps(search)
    assert loaded.best_estimator_[-1].constraint_report_
    assert loaded.best_estimator_[-1].predict_risk(X).shape == (4000, 2)


def test_privacy_spent_counts_each_candidate_and_no_shared_noise():
    search = searched(classifier(random_state=0), {"epsilon": [1.0, 2.0, 3.0]})
    spent = privacy_spent(search)
    (note,) = spent.not_covered
    assert spent.n_fits == 3 and "subtract the noise" in note and "clones" not in note
    assert privacy_spent(make_pipeline(Normalizer(), search).fit(X, Y)).n_fits == 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "step",
    [
        make_pipeline(FunctionTransformer(np.log), PrivateEncoder(5.0)),
        OneHotEncoder(categories=[[1, 2]], drop="first", handle_unknown="ignore"),
    ],
)
def test_no_step_warns_of_one_row(step, seed):
    rows = 1.0 + Y[:, np.newaxis]
    rows[5] = 0.0
    model = make_pipeline(step, classifier(constraints=None))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        searched(model, {}, rows, random_state=seed)


@pytest.mark.parametrize("seed", range(6))
def test_a_constant_model_is_noticed_though_its_size_is_only_expected(seed):
    model = classifier(epsilon=50.0, constraints=None, max_steps=100)
    with pytest.warns(ConstraintWarning, match="is constant"):
        searched(model, {}, X * 0, np.arange(4000) % 10 == 0, random_state=seed)


def test_later_changes_of_parameters_do_not_change_the_total():
    search = searched()
    spent = privacy_spent(search)
    search.set_params(estimator__delta=0.01, param_grid={}).unlearn(1)
    assert privacy_spent(search) == spent
    assert not hasattr(clone(search), "classes_")


def test_declared_labels_and_groups_are_not_assumed_public():
    def n_assumed(**params):
        assumptions = searched(classifier(**params)).certificate_.assumptions
        return sum("it was read from" in entry for entry in assumptions)

    assert (n_assumed(), n_assumed(classes=[2, 1, 0], groups=[5, 1, 0])) == (2, 0)


def test_the_tradeoff_plot_shows_each_candidates_whole_budget():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    from skunlearn.plot import TradeoffDisplay

    model = stock.Pipeline([("scale", PrivateScaler()), ("model", classifier())])
    search = searched(model, {"model__epsilon": [1.0, 2.0]}, scoring=SCORING)
    results = search.cv_results_
    assert (results["epsilon"] > [1.3, 2.2]).all()
    for against, x in [
        ("epsilon", results["epsilon"]),
        ("gap", -results["mean_test_gap"]),
    ]:
        ax = Figure().subplots()
        display = TradeoffDisplay.from_search(search, against=against, ax=ax)
        points = np.column_stack([x, results["mean_test_accuracy"]])
        np.testing.assert_allclose(display.scatter_.get_offsets(), points)


def test_the_guides_first_example_prints_what_it_says(capsys):
    page = Path(__file__).parents[2] / "doc/guide/private-search.md"
    code = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), flags=re.S)[0]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"(?m)  # (.*)$", code)
