"""The encoder's guarantee, and the totals that include it."""

import math

import numpy as np
import pytest
from private_data import Spy, confirmed_epsilon, saved_state
from scipy.stats import norm
from sklearn import pipeline as stock
from sklearn.model_selection import GridSearchCV

from skunlearn import Certificate, PrivateEncoder, RateConstrainedDPClassifier, unlearn
from skunlearn._solvers.sgd import noise
from skunlearn.model_selection import privacy_spent
from skunlearn.pipeline import make_pipeline

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings(
    "ignore:There are too few", "ignore::skunlearn.constraints.ConstraintWarning"
)


def table(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.uniform(18, 90, n_rows),
        "debt": rng.choice([np.nan, 0, 1e4], n_rows),
        "town": rng.choice(["bath", "york"], n_rows),
        "owner": rng.choice(["no", "yes"], n_rows),
    }
    return pd.DataFrame(columns)


FRAME = table()
LABEL = FRAME["age"].to_numpy() > 50


def fit(X=FRAME, ids=None, **params):
    return PrivateEncoder(**{"random_state": 0} | params).fit(X, sample_ids=ids)


def classifier(**params):
    return RateConstrainedDPClassifier(constraints=None, max_steps=10, **params)


@pytest.mark.parametrize("columns", [["age"], ["town"], list(FRAME)])
def test_every_draw_is_in_the_record_and_dp_accounting_confirms_it(
    columns, monkeypatch
):
    spy = Spy(monkeypatch)
    certificate = fit(FRAME[columns]).certificate_
    recorded = [r.multiplier for r in certificate.noise for _ in range(r.count)]
    assert [draw["scale"] for draw in spy.draws] == recorded
    assert 0.97 * 0.3 < confirmed_epsilon(certificate) <= certificate.epsilon == 0.3
    assert Certificate.from_json(certificate.to_json()) == certificate


def test_the_recorded_threshold_is_the_one_applied(monkeypatch):
    record = fit().certificate_.noise[-1]
    assert record.count == 2
    assert 2 * norm.sf(record.threshold, 1, record.multiplier) == pytest.approx(1e-7)
    sides = record.threshold + np.array([-1e-6, 1e-6])
    monkeypatch.setattr(
        noise, "add_gaussian", lambda values, *_: np.resize(sides, values.shape)
    )
    assert fit().categories_ == {"town": ["york"], "owner": ["yes"]}


@pytest.mark.parametrize("unit", ["row", "id"])
@pytest.mark.parametrize("age", [50.0, -math.inf, 1e308, 5e-324, math.nan])
def test_no_unit_moves_a_histogram_by_more_than_one(unit, age, monkeypatch):
    """The hostile id has 500 rows, each with a town of its own."""
    size = 500 if unit == "id" else 1
    towns = [f"zz{row}" for row in range(size)]
    hostile = table(size, seed=1).assign(age=age, town=towns)
    ids = np.r_[np.arange(len(FRAME)) // 2, [10**6] * size]
    params = {"epsilon": 3, "privacy_unit": unit}
    spy = Spy(monkeypatch)
    fit(pd.concat([FRAME, hostile], ignore_index=True), ids, **params)
    towns = spy.draws[6]
    assert towns["exact"][2:].tolist() == [1]  # one new key, which the threshold hides
    towns["exact"], towns["noisy"] = towns["exact"][:2], towns["noisy"][:2]
    spy.start_replay()
    fit(FRAME, ids[:-size], **params)
    changes = [
        np.abs(one["exact"] - other["exact"]).sum()
        for one, other in zip(spy.replayed, spy.draws, strict=True)
    ]
    assert changes[0] == changes[-1] == max(changes) == 1


def test_nothing_but_the_noisy_counts_depends_on_the_rows(monkeypatch):
    spy = Spy(monkeypatch)
    first = saved_state(fit())
    spy.start_replay()
    other = table(seed=1).sort_values("town", ascending=False)
    other = other.assign(age=np.int64(-other["age"])).astype({"town": "category"})
    assert saved_state(fit(other)) == first


def test_a_group_is_charged_for_its_own_threshold():
    certificate = fit().certificate_
    for size in (2, 25):
        expected = confirmed_epsilon(certificate, size)
        assert certificate.for_group(size) == pytest.approx(expected, rel=2e-3)
    assert certificate.for_group(100) == math.inf
    assert fit(FRAME[["age"]]).certificate_.for_group(100) < math.inf


def test_dp_accounting_confirms_a_pipelines_total():
    ours = make_pipeline(PrivateEncoder(), classifier()).fit(FRAME, LABEL)
    theirs = stock.make_pipeline(PrivateEncoder(), classifier()).fit(FRAME, LABEL)
    certificate = ours.unlearn(0).certificate_
    assert certificate.noise[:2] == ours[0].certificate_.noise
    assert certificate.epsilon == pytest.approx(confirmed_epsilon(certificate), 1e-3)
    for total in (privacy_spent(ours), privacy_spent(theirs), unlearn(theirs, 0)):
        assert total.epsilon == pytest.approx(certificate.epsilon)
        assert (total.delta, total.not_covered) == (1e-5, ())
    assert certificate.for_group(100) == math.inf
    assert certificate.matches(ours.export())


def test_a_pipeline_hands_its_ids_to_the_encoder():
    unit, ids = {"privacy_unit": "id"}, np.arange(len(FRAME)) // 2
    model = make_pipeline(PrivateEncoder(**unit), classifier(**unit))
    certificate = model.fit(FRAME, LABEL, sample_ids=ids).unlearn(ids=3).certificate_
    assert (certificate.unit, certificate.not_covered) == ("id", ())
    assert certificate.epsilon == pytest.approx(confirmed_epsilon(certificate), 1e-3)
    assert certificate.epsilon > 1.03


def test_each_refit_of_the_encoder_adds_its_threshold_to_delta():
    model = make_pipeline(
        PrivateEncoder(delta=1e-5), classifier(keep_data=True, delta=1e-5)
    ).fit(FRAME[:-1], LABEL[:-1])
    certificate = model.partial_fit(FRAME[-1:], LABEL[-1:]).certificate_
    chances = [r.count * r.threshold_delta for r in certificate.noise]
    assert sum(chances) == pytest.approx(2e-7)
    assert certificate.epsilon == pytest.approx(confirmed_epsilon(certificate), 1e-3)
    assert privacy_spent(model).epsilon == pytest.approx(certificate.epsilon)


def test_a_searchs_total_is_that_of_the_fits_that_ran(monkeypatch):
    """The thresholds of three fits take more than the classifier's delta."""
    ran = []
    for kind in (PrivateEncoder, RateConstrainedDPClassifier):

        def watched(self, rows, learn=kind.learn):
            outcome = learn(self, rows)
            ran.extend(outcome.guarantee.noise)
            return outcome

        monkeypatch.setattr(kind, "learn", watched)
    model = stock.make_pipeline(PrivateEncoder(), classifier(delta=1e-7))
    spent = privacy_spent(GridSearchCV(model, {}, cv=2).fit(FRAME, LABEL))
    assert spent.delta == pytest.approx(6e-7)
    assert spent.epsilon == pytest.approx(confirmed_epsilon(spent, noise=ran), 1e-3)
