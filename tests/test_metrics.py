import pickle

import numpy as np
import pytest
import sklearn
from private_data import gap, unfair
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from skunlearn import RateConstrainedDPClassifier, metrics
from skunlearn.constraints import (
    ConstraintWarning,
    DemographicParity,
    FalseNegativeRate,
    Rate,
    RateConstraint,
)
from skunlearn.metrics import constraint_value, make_gap_scorer

X, y, groups = unfair(600)
rng = np.random.default_rng(0)
guesses = np.where(rng.random(600) < 0.7, y, groups)


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize(
    "name", ["demographic_parity", "equalized_odds", "equal_opportunity"]
)
def test_gaps_agree_with_fairlearn(name, n_columns):
    theirs = pytest.importorskip("fairlearn.metrics")
    columns = np.column_stack([groups, np.arange(600) % 3])[:, :n_columns]
    ours, expected = (
        getattr(module, f"{name}_difference")(y, guesses, sensitive_features=columns)
        for module in (metrics, theirs)
    )
    assert ours == pytest.approx(expected)


def test_error_rates_agree_with_the_confusion_matrix():
    rates = confusion_matrix(y, guesses, normalize="true")
    names = np.array(["no", "yes"])
    assert metrics.false_negative_rate(names[y], names[guesses]) == rates[1, 0]
    assert metrics.false_positive_rate(y, guesses) == rates[0, 1]
    assert metrics.false_negative_rate(y, guesses, pos_label=0) == rates[0, 1]


def test_several_classes():
    truth, predicted = np.random.default_rng(1).integers(3, size=(2, 600))
    each = [
        confusion_matrix(truth[groups == g], predicted[groups == g], normalize="true")
        for g in (0, 1)
    ]

    def value(constraint):
        return constraint_value(constraint, truth, predicted, sensitive_features=groups)

    expected = {
        "demographic_parity": max(gap(predicted == k, groups) for k in range(3)),
        "equalized_odds": np.ptp(each, axis=0).max(),
        "equal_opportunity": np.ptp(each, axis=0).diagonal().max(),
        "false_positive_rate": max(
            np.mean(predicted[truth != k] == k) for k in range(3)
        ),
        FalseNegativeRate(per_group=True): 1 - min(m.diagonal().min() for m in each),
    }
    assert {key: value(key) for key in expected} == pytest.approx(expected)


def test_the_general_form_takes_any_union_of_cells():
    rule = RateConstraint(
        [(2, Rate(0, cells=[(0, 1), (1, 0)])), (-1, Rate(1, groups=[1], labels=[1]))]
    )
    expected = (
        2 * np.mean(guesses[groups != y] == 0) - guesses[(groups & y) == 1].mean()
    )
    value = constraint_value(rule, y, guesses, sensitive_features=groups)
    assert value == pytest.approx(expected)


def test_a_rate_over_no_rows_warns_and_is_left_out():
    with pytest.warns(ConstraintWarning, match="leaves out a rate of 'c'"):
        value = metrics.equal_opportunity_difference(
            [1, 1, 1, 0], [1, 0, 1, 0], sensitive_features=list("aabc")
        )
    assert value == 0.5
    with pytest.warns(ConstraintWarning, match="taken to be 0"):
        assert metrics.false_negative_rate([0, 0], [0, 0]) == 0
    with pytest.warns(ConstraintWarning, match="taken to be 0"):
        assert (
            constraint_value("demographic_parity", y, y, sensitive_features=0 * y) == 0
        )


def expected_scores():
    scores = []
    for train, test in KFold(3).split(X):
        chosen = LogisticRegression().fit(X[train], y[train]).predict(X[test])
        scores.append(-gap(chosen, groups[test]))
    return pytest.approx(scores)


@pytest.mark.parametrize("library", ["numpy", "pandas", "polars"])
def test_a_scorer_reads_a_column(library):
    rows, column = X, -1
    if library != "numpy":
        frame = pytest.importorskip(library).DataFrame
        rows, column = frame(dict(zip("abcde", X.T, strict=True))), "e"
    scorer = pickle.loads(pickle.dumps(make_gap_scorer(column=column)))
    scores = cross_val_score(LogisticRegression(), rows, y, scoring=scorer, cv=KFold(3))
    assert scores == expected_scores()


def test_a_scorer_gets_routed_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            LogisticRegression(),
            X,
            y,
            scoring=make_gap_scorer(),
            cv=KFold(3),
            params={"sensitive_features": groups},
        )
    assert scores == expected_scores()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.filterwarnings("ignore::skunlearn.constraints.ConstraintWarning")
def test_a_search_without_groups_names_the_cause(several, routing):
    scoring = {"gap": make_gap_scorer(), "accuracy": "accuracy"}
    search = GridSearchCV(
        RateConstrainedDPClassifier(max_steps=1),
        {"epsilon": [1]},
        scoring=scoring if several else scoring["gap"],
        refit=False,
        error_score="raise",
    )
    params = {} if routing else {"sensitive_features": groups}
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(ValueError, match="enable_metadata_routing"),
    ):
        search.fit(X, y, **params)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: constraint_value("equalized_odds", y, y), "needs sensitive_features"),
        (lambda: constraint_value("false_negative_rate", [], []), "no rows"),
        (lambda: constraint_value("false_negative_rate", y, X[:, 0]), "Mix type"),
        (lambda: make_gap_scorer(["equalized_odds"] * 2), "one constraint"),
        (lambda: make_gap_scorer(column="sex")(None, X, y), "no column 'sex'"),
        (lambda: make_gap_scorer()(None, X, y), "got no sensitive_features"),
        (lambda: DemographicParity(5), r"bound must be in \[0, 1\]"),
        (lambda: Rate(1, groups="F"), "non-empty list"),
        (lambda: Rate(1, groups=[0], cells=[(0, 1)]), "not both"),
        (lambda: Rate(1, cells=[0, 1]), "pairs"),
        (lambda: RateConstraint([Rate(1)]), "pairs"),
        (lambda: RateConstraint([(np.nan, Rate(1))]), "finite"),
        (lambda: RateConstraint([(1, Rate(1))], np.nan), "finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
