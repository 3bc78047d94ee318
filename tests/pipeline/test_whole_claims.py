"""Each statement in a certificate is true of the whole pipeline, and of its history."""

import threading

import numpy as np
import pytest
from sklearn import pipeline as stock
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import OrdinalEncoder

import skunlearn
from skunlearn import (
    CoreSwapLogistic,
    CoreSwapRidge,
    PartialUnlearningWarning,
    PrivateScaler,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
    ShardedUnlearner,
)
from skunlearn.model_selection import privacy_spent
from skunlearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
X = np.repeat(rng.uniform(-1, 1, (2000, 1)), 2, axis=1)
y = X[:, 0] + rng.normal(size=2000) / 2 > 0
IDS = np.arange(2000) // 2


def private(**params):
    return RateConstrainedDPClassifier(constraints=None, max_steps=5, **params)


def twin_scalers(seed):
    return make_column_transformer(
        *[(PrivateScaler((-1, 1), random_state=seed), [i]) for i in (0, 1)]
    )


@pytest.mark.parametrize(
    "seed",
    [7, np.random.RandomState(7), np.random.default_rng(7)],
    ids=["int", "state", "generator"],
)
def test_steps_with_one_seed_draw_other_noise(seed):
    def means():
        model = make_pipeline(twin_scalers(seed), private()).fit(X, y)
        assert model.certificate_.protects_retained
        return [step.mean_[0] for _, step, _ in model[0].transformers_]

    first, second = means()
    assert first != second
    assert means() == [first, second]


def test_shared_noise_in_a_stock_pipeline_is_not_added_up():
    model = stock.make_pipeline(twin_scalers(7), private()).fit(X, y)
    with pytest.warns(PartialUnlearningWarning, match="privatescaler-2"):
        assert not skunlearn.unlearn(model, 0).protects_retained


def test_a_refitted_step_draws_new_noise():
    model = make_pipeline(PrivateScaler((-1, 1), random_state=7), CoreSwapRidge())
    again = PrivateScaler((-1, 1), random_state=7).fit(X[1:])
    assert (model.fit(X, y).unlearn(0)[0].mean_ != again.mean_).all()
    assert model[0].random_state == 7


def by_id():
    last = RewindToDeleteClassifier(privacy_unit="id", max_steps=20)
    return PrivateScaler((-1, 1), privacy_unit="id"), last


def test_part_of_an_id_refits_a_private_step():
    model = make_pipeline(*by_id()).fit(X, y, sample_ids=IDS)
    before = model[0].mean_
    assert model.unlearn([0, 1])[0].mean_ is before
    assert (model.unlearn(2)[0].mean_ != before).all()


def test_part_of_an_id_is_not_covered_in_a_stock_pipeline():
    ids = {
        "privatescaler__sample_ids": IDS,
        "rewindtodeleteclassifier__sample_ids": IDS,
    }
    model = stock.make_pipeline(*by_id()).fit(X, y, **ids)
    assert not skunlearn.unlearn(model, [0, 1]).not_covered
    for rows in (2, [4, 5]):
        with pytest.warns(PartialUnlearningWarning, match="privatescaler"):
            assert skunlearn.unlearn(model, rows).not_covered


def test_the_last_steps_record_says_what_its_epsilon_leaves_out():
    model = stock.make_pipeline(PrivateScaler((-1, 1), epsilon=5), private()).fit(X, y)
    for rows in (0, [], 1):
        whole, kept = skunlearn.unlearn(model, rows), model[-1].certificate_
        assert whole.epsilon > 5 > kept.epsilon
        assert whole.not_covered == ()
        assert "leaves out" in kept.not_covered[0]


def test_a_fixed_threshold_spends_nothing():
    model = FixedThresholdClassifier(private(), threshold=0.3).fit(X, y)
    assert privacy_spent(model).epsilon == pytest.approx(1, abs=0.01)


def test_earlier_kinds_do_not_tell_of_the_deleted_row():
    """An outlier leaves PCA one feature, for which the swap pays."""
    rows, kinds = rng.normal(size=(50, 8)), set()
    for size in (1, 1000):
        rows[0] = size
        model = make_pipeline(PCA(0.99), CoreSwapRidge(epsilon=8)).fit(rows, y[:50])
        assert model.certificate_.kind == ("exact" if size == 1 else "pure")
        model.unlearn(0).unlearn(1)
        for history in (model.history_, model[-1].history_):
            kinds.add(tuple((c.kind, c.epsilon, c.mechanism) for c in history))
    assert len(kinds) == 1
    assert model.certificate_.kind == "exact"


class Interrupting:
    """An input that lets a whole request run while it is being read."""

    def __init__(self, rows, request):
        self.rows, self.requests = rows, [request]

    def __array__(self, dtype=None, copy=None):
        if self.requests:
            thread = threading.Thread(target=self.requests.pop())
            thread.start()
            thread.join()
        return np.asarray(self.rows, dtype)


@pytest.mark.parametrize(
    "model",
    [
        CoreSwapLogistic(),
        RewindToDeleteClassifier(certify=None, max_steps=20),
        ShardedUnlearner(CoreSwapLogistic(), 2),
        make_pipeline(OrdinalEncoder(), CoreSwapRidge()),
        make_pipeline(make_pipeline(OrdinalEncoder()), Ridge()),
    ],
    ids=repr,
)
def test_a_prediction_beside_a_request_sees_one_model(model):
    column = np.r_[0, np.tile([1, 2, 3], 20)][:, None]
    before = model.fit(column, column[:, 0]).predict(column[1:])
    during = model.predict(Interrupting(column[1:], lambda: model.unlearn(0)))
    assert model.n_samples_retained_ == 60
    np.testing.assert_array_equal(during, before)
