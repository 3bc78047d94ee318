import datetime
import decimal
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import pipeline as stock
from sklearn.linear_model import LogisticRegression

from skunlearn import PrivateEncoder, RateConstrainedDPClassifier
from skunlearn.pipeline import make_pipeline

pd = pytest.importorskip("pandas")
few = pytest.mark.filterwarnings("ignore:There are too few")

rng = np.random.default_rng(0)
N = 8000
AGE, GAP = rng.integers(18, 90, N), rng.random(N) < 0.2
TOWN = rng.choice(["bath", "leeds", "york"], N)
COLUMNS = {
    "age": AGE.tolist(),
    "debt": np.where(GAP, None, rng.lognormal(8, 1, N)).tolist(),
    "town": np.where(rng.random(N) < 0.2, None, TOWN).tolist(),
    "owner": (rng.random(N) < 0.4).tolist(),
    "joined": [
        datetime.datetime(2010, 1, 1) + datetime.timedelta(int(day))
        for day in rng.integers(4000, size=N)
    ],
}
FRAME = pd.DataFrame(COLUMNS)
LABEL = (np.abs(AGE - 50) < 15) | GAP


def fit(X=FRAME, ids=None, **params):
    return PrivateEncoder(**{"random_state": 0} | params).fit(X, sample_ids=ids)


@few
def test_scikit_learn_checks(sklearn_checks):
    sklearn_checks(PrivateEncoder(100.0))


def test_a_linear_model_learns_a_curve_and_a_gap_from_a_raw_frame():
    last = RateConstrainedDPClassifier(0.94, constraints=None, random_state=0)
    model = make_pipeline(PrivateEncoder(random_state=0), last).fit(FRAME, LABEL)
    assert model.score(FRAME, LABEL) > 0.95
    assert np.abs(model[0].transform(FRAME).mean(axis=0)).max() < 0.2
    assert (model.certificate_.not_covered, model.certificate_.delta) == ((), 1e-5)
    assert 0.97 < model.certificate_.epsilon <= 1


@pytest.mark.parametrize(
    ("centre", "spread"), [(0, 1), (2010, 6), (-3e-4, 1e-4), (1e12, 1e11), (-122, 2)]
)
def test_knots_are_quantiles_in_any_unit(centre, spread):
    values = np.random.default_rng(1).normal(centre, spread, (20_000, 1))
    (knots,) = fit(values).knots_.values()
    shares = (values < knots).mean(axis=0)
    assert 8 <= len(knots) <= 13
    assert np.diff([0, *shares, 1]).max() < 0.2


def test_a_common_value_takes_one_knot_and_whole_numbers_are_found():
    rng = np.random.default_rng(1)
    gains = (rng.random(30_000) < 0.08) * rng.uniform(1e3, 1e4, 30_000)
    knots = fit(np.column_stack([gains, rng.integers(-2, 3, 30_000)])).knots_
    assert knots["x0"][0] == 0 and len(knots["x0"]) > 8
    assert {-2, -1, 0, 1, 2} <= set(knots["x1"]) and len(knots["x1"]) < 8


def test_values_too_rare_to_locate_still_differ_from_the_common_one():
    encoder = fit(np.r_[-7.0, 300.0, np.zeros(N)][:, np.newaxis])
    below, usual, above = encoder.transform([[-7], [0], [300]])[:, 0]
    assert below + 1 < usual < above - 1


def test_names_and_set_output():
    encoder = fit().set_output(transform="pandas")
    features = encoder.transform(FRAME)
    names = [name for name in features if "~" not in name]
    assert names == [
        *("age rank", "debt rank", "debt missing"),
        *("town=bath", "town=leeds", "town=york", "town missing"),
        *("owner=False", "owner=True", "joined rank"),
    ]
    assert_array_equal(features["debt missing"] > 0, GAP)
    assert_array_equal(features["town=york"] > 0, FRAME["town"] == "york")
    assert 14_610 <= encoder.knots_["joined"].min() < 15_200


def test_the_same_table_in_other_types_gives_the_same_encoder():
    pl = pytest.importorskip("polars")
    towns = ["Flat 3, Mill Lane", "york", "leeds", "bath"]
    types = {"age": "Int64", "debt": "Float64", "owner": "boolean"}
    others = [
        FRAME.astype(types | {"town": pd.CategoricalDtype(towns)}),
        FRAME.astype({"age": float, "owner": object, "town": "string"}),
        FRAME.assign(joined=FRAME["joined"].dt.tz_localize("UTC")),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"town": pl.Enum(towns), "joined": pl.Date}),
    ]
    expected = fit().transform(FRAME)
    for other in others:
        encoder = fit(other)
        assert b"Mill" not in pickle.dumps(encoder)
        assert_allclose(encoder.transform(other), expected)
        assert_allclose(encoder.transform(FRAME), expected)


@pytest.mark.parametrize("kind", ["date32[pyarrow]", "timestamp[us][pyarrow]"])
def test_arrow_dates_with_gaps_are_read_as_days(kind):
    pytest.importorskip("pyarrow")
    dates = FRAME[["joined"]].where(FRAME["owner"], axis=0)
    assert_allclose(
        fit(dates).transform(dates.astype(kind)), fit(dates).transform(dates)
    )


def test_unseen_missing_and_extreme_values_are_encoded():
    encoder = fit().set_output(transform="pandas")
    odd = dict.fromkeys(COLUMNS) | {"town": "hull", "age": math.inf}
    (row,) = encoder.transform(pd.DataFrame([odd])).to_dict("records")
    assert np.isfinite(list(row.values())).all()
    assert row["age rank"] == encoder.transform(FRAME)["age rank"].max()
    assert row["debt rank"] == row["joined rank"] == 0 < row["debt missing"]
    assert all(value < 0 for name, value in row.items() if name.startswith("town"))


def test_rare_categories_share_a_flag():
    towns = np.where(GAP, np.arange(N).astype(str), TOWN)[:, np.newaxis]
    encoder = fit(towns)
    assert encoder.get_feature_names_out(["town"])[-1] == "town other"
    assert_array_equal(encoder.transform(towns)[:, -1] > 0, GAP)


@pytest.mark.parametrize("chosen", [["code"], [1], [False, True]])
def test_codes_are_the_same_as_integers_floats_or_strings(chosen):
    frame = pd.DataFrame({"age": AGE, "code": AGE % 3})
    encoder = fit(frame, categorical_features=chosen)
    assert encoder.categories_ == {"code": ["0", "1", "2"]}
    for kind in (float, str):
        other = frame.astype({"code": kind})
        assert_array_equal(encoder.transform(other), encoder.transform(frame))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [(1, True), (1, 1.0), (decimal.Decimal("1.5"), decimal.Decimal("1.500"))],
)
def test_one_rows_spelling_of_a_common_value_is_not_kept(usual, odd):
    frame = pd.DataFrame({"code": pd.Series([odd] + [usual] * 999, dtype=object)})
    assert fit(frame).categories_ == {"code": [str(usual)]}


def test_one_null_does_not_round_the_other_rows_codes():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"code": [None] + [2**60 + 1] * 999})
    encoder = fit(frame, categorical_features=["code"])
    assert encoder.categories_ == {"code": [str(2**60 + 1)]}


@pytest.mark.parametrize("epsilon", [0.3, 1e3, 1e40, math.inf])
def test_a_lone_category_never_appears(epsilon):
    towns = np.r_[TOWN[:2000], np.arange(2000).astype(str)][:, np.newaxis]
    assert fit(towns, epsilon=epsilon).categories_ == {"x0": ["bath", "leeds", "york"]}


def test_an_id_with_many_rows_is_still_alone():
    towns = np.r_[TOWN, ["Mill Lane"] * 5000][:, np.newaxis]
    ids = np.r_[np.arange(N), [N] * 5000]
    assert "Mill Lane" in fit(towns, ids).categories_["x0"]
    encoder = fit(towns, ids, privacy_unit="id")
    assert encoder.categories_["x0"] == ["bath", "leeds", "york"]
    assert encoder.certificate_.unit == "id"


def test_the_export_works_in_a_stock_pipeline():
    encoder = fit().unlearn([3])
    exported = pickle.loads(pickle.dumps(encoder.export()))
    last = LogisticRegression().fit(encoder.transform(FRAME), LABEL)
    assert stock.make_pipeline(exported, last).score(FRAME, LABEL) > 0.95
    assert exported.random_state is None
    assert encoder.certificate_.matches(exported)
    assert not encoder.certificate_.matches(fit(random_state=1).export())


def test_columns_that_the_noise_hides_are_named():
    frame = FRAME.assign(name=np.arange(N).astype(str), none=np.nan)
    with pytest.warns(UserWarning, match="too few rows.*'name', 'none'"):
        encoder = fit(frame)
    assert np.ptp(encoder.transform(frame)[:, -2:], axis=0).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        (FRAME, {"categorical_features": ["twon"]}, "no column 'twon'"),
        (FRAME, {"categorical_features": [True]}, "a boolean for each"),
        (FRAME, {"privacy_unit": "id"}, "needs sample_ids"),
        (FRAME, {"epsilon": 1e-200}, "below the limit"),
        (FRAME[:0], {}, "needs a row"),
        ([[1.5], ["york"]], {}, "'x0' is read as numbers.*categorical_features"),
    ],
)
def test_bad_input_is_named(X, params, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **params)
