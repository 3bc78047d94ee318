import sys

import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from skunlearn import CoreSwapMean, RetrainUnlearner, theory
from skunlearn.audit import empirical_epsilon, membership_inference
from skunlearn.plot import MembershipRocDisplay, RiskDisplay, TradeoffDisplay

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
X, y = make_regression(90, 3, noise=20, random_state=0)
SCORING = {"accuracy": "r2", "gap": "neg_median_absolute_error"}


@pytest.fixture(autouse=True)
def plt():
    import matplotlib.pyplot as plt

    yield plt
    plt.close("all")


def search(grid, scoring=SCORING, estimator=None):
    estimator = estimator or make_pipeline(SVR(kernel="linear"))
    return GridSearchCV(estimator, grid, scoring=scoring, refit=False, cv=2).fit(X, y)


def test_the_front_is_every_point_that_none_beats():
    rng = np.random.default_rng(0)
    gap, accuracy = rng.integers(0, 9, (2, 60)).astype(float)
    accuracy += gap
    accuracy[0] = np.nan
    front = TradeoffDisplay(accuracy=accuracy, gap=gap).plot(against="gap").front_
    points = set(zip(gap[1:], accuracy[1:], strict=True))
    unbeaten = [
        p
        for p in points
        if not any(q[0] <= p[0] and q[1] >= p[1] for q in points - {p})
    ]
    assert list(zip(gap[front], accuracy[front], strict=True)) == sorted(unbeaten)


def test_tradeoff_from_a_search(plt):
    fitted = search({"svr__epsilon": [0.1, 10, 50], "svr__C": [0.1, 10]})
    results = fitted.cv_results_
    by_epsilon = TradeoffDisplay.from_search(fitted)
    x, accuracy = by_epsilon.scatter_.get_offsets().T
    np.testing.assert_array_equal(x, [0.1, 10, 50] * 2)
    np.testing.assert_array_equal(accuracy, results["mean_test_accuracy"])

    ax = plt.subplots()[1]
    by_gap = TradeoffDisplay.from_search(fitted, against="gap", ax=ax, color="red")
    assert by_gap.ax_ is ax
    gaps = -results["mean_test_gap"]
    np.testing.assert_array_equal(by_gap.line_.get_xdata(), gaps[by_gap.front_])


def test_tradeoff_with_one_score_and_a_fixed_epsilon():
    display = TradeoffDisplay.from_search(search({"svr__C": [1, 10]}, scoring=None))
    assert display.epsilon.tolist() == [0.1, 0.1]
    with pytest.raises(ValueError, match="no gap to plot"):
        display.plot(against="gap")


def test_tradeoff_refuses_what_it_cannot_plot():
    with pytest.raises(NotFittedError):
        TradeoffDisplay.from_search(GridSearchCV(Ridge(), {}))
    fitted = search({"alpha": [1, 2]}, estimator=Ridge())
    with pytest.raises(ValueError, match="no epsilon to plot"):
        TradeoffDisplay.from_search(fitted)
    with pytest.raises(ValueError, match=r"no score named 'f1'.*'accuracy', 'gap'"):
        TradeoffDisplay.from_search(fitted, accuracy="f1")
    with pytest.raises(ValueError, match="against must be"):
        TradeoffDisplay.from_search(fitted, against="delta")


def test_risk_is_drawn_against_epsilon_per_dimension():
    lines = RiskDisplay.from_theory(1000, 100, 4, epsilon=[4, 8, 40]).lines_
    x, risk = lines["minimax (core swap)"].get_data()
    np.testing.assert_array_equal(x, [1, 2, 10])
    np.testing.assert_array_equal(risk, theory.minimax_risk(1000, 100, 4 * x, 4))
    np.testing.assert_allclose(lines["retraining"].get_ydata(), [0.011] * 3)
    with pytest.raises(ValueError, match="one for each epsilon"):
        RiskDisplay(epsilon=[1, 2], dimension=1, risks={"a": [1, 2, 3]}).plot()


@pytest.mark.parametrize("attack", ["loss", "before_after"])
def test_membership_curves(attack):
    model, test = RetrainUnlearner(Ridge()), {"X_test": X[60:], "y_test": y[60:]}
    result = membership_inference(model, X[:60], y[:60], range(30), **test)
    display = MembershipRocDisplay.from_audit(result, attack=attack)
    assert list(display.lines_) == list(getattr(result, attack))
    expected = getattr(result, attack)["unlearned"]
    np.testing.assert_array_equal(display.lines_["unlearned"].get_ydata(), expected.tpr)


def test_the_claim_is_drawn_as_its_limit():
    model = CoreSwapMean(epsilon=2, mechanism="swap")
    display = MembershipRocDisplay.from_audit(empirical_epsilon(model, X, n_runs=20))
    fpr, tpr = display.claim_line_.get_xydata()[1]
    assert tpr / fpr == pytest.approx(np.exp(2))
    with pytest.raises(TypeError, match="must come from"):
        MembershipRocDisplay.from_audit(model)


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"skunlearn\[plot\]"):
        RiskDisplay.from_theory(100, 10, 2)
