"""One id, written in several ways."""

import pickle
import unicodedata
import uuid
import warnings

import numpy as np
import pytest
from oracles import relative_error, reloaded
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from skunlearn import (
    CoreSwapRidge,
    PrivateScaler,
    RetrainUnlearner,
    ShardedUnlearner,
)
from skunlearn.audit import find_residue
from skunlearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

rng = np.random.default_rng(0)
X, y = rng.standard_normal((24, 2)), rng.standard_normal(24)
UUIDS = [uuid.UUID(bytes=rng.bytes(16)) for _ in y]
ONE = UUIDS[0]
SPELLINGS = {
    "zoé@x.org": [
        "ZOÉ@x.org",
        " zoé@x.org\r\n",
        unicodedata.normalize("NFD", "zoé@x.org"),
        "\ufeffzoé@x.org",
        "zo\u200bé@x\xad.org\ufe0f",
        "zoé@x.org\0",
        '"zoé@x.org"',
        "<zoé@x.org>",
        "\x1b[31mzoé@x.org\x1b[0m",
    ],
    "Ann O'Lee": ["ann  o'lee", "Ann\xa0O’Lee", "Ann\tO'Lee"],
    "straße": ["STRASSE"],
    "c-7": ["C-007", "c–7", "ｃ-７"],
    "0": ["000", "0.0"],
    "2": ["00002", "2.0", "2,00", "02.0", "+2", "'002", '="002"', "2.000000"],
    "1042": ["1,042", "1.042", "1 042", "1'042", "1,042.00", "1042.000", "1.042E+03"],
    "2000": ["2,000", "2e+03"],
    "2000000": ["2.000.000"],
    str(ONE): [str(ONE).upper(), ONE.hex, f"{{{ONE}}}", ONE.urn],
}


def fitted(*ids):
    others = [f"other-{row}" for row in range(len(ids), len(y))]
    return CoreSwapRidge().fit(X, y, sample_ids=[*ids, *others])


def assert_refit(model, *gone):
    expected = Ridge().fit(np.delete(X, gone, axis=0), np.delete(y, gone))
    assert relative_error(model, expected) < 1e-10


@pytest.mark.parametrize(
    "pair", [(id_, it) for id_, others in SPELLINGS.items() for it in others], ids=ascii
)
def test_another_spelling_is_named_and_never_erased(pair):
    for asked, held in (pair, pair[::-1]):
        model = reloaded(fitted(asked, held))
        with pytest.warns(UserWarning, match="stay behind") as caught:
            model.unlearn(ids=asked)
        assert repr(held) in str(caught[0].message)
        assert caught[0].filename == __file__
        with pytest.warns(UserWarning, match="skipped"):
            model.unlearn(ids=asked, errors="ignore")
        with pytest.raises(ValueError, match="Unknown") as raised:
            model.unlearn(ids=asked)
        assert repr(held) in str(raised.value)
        assert_refit(model, 0)
        assert_refit(model.unlearn(ids=held), 0, 1)
        assert_refit(fitted(asked, held).unlearn(ids=[held, asked]), 0, 1)


def test_different_ids_do_not_warn():
    ids = ["1", "10", "100", "-1", "1.5", "1.05", "15", "1.10", "1.1", "c-1", "c-10"]
    ids += ["3f07", "3f7", "1e2", "zoe", "zoé", "=", "'", "1.2.0", "1.2"]
    model = fitted(*ids)
    for id_ in ids:
        model.unlearn(ids=id_)
    assert_refit(model, *range(len(ids)))


def test_a_warning_that_is_an_error_changes_nothing():
    model = fitted("a", "A")
    before = pickle.dumps(model)
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="stay behind"):
        warnings.simplefilter("error")
        model.unlearn(ids="a")
    assert pickle.dumps(model) == before


def test_looking_up_neither_raises_nor_warns():
    rows = fitted("a", "A", "07", "a", "gone").unlearn(ids="gone")._rows
    lookup = rows.look_up(["7", "a", "gone", "a"])
    assert lookup.positions.tolist() == [0, 3]
    assert lookup[1:] == (["a"], ["7", "gone"], {"a": ["A"], "7": ["07"]})


@pytest.mark.parametrize(
    "make",
    [
        CoreSwapRidge,
        lambda: make_pipeline(StandardScaler(), CoreSwapRidge()),
        lambda: RetrainUnlearner(Ridge()),
        lambda: ShardedUnlearner(Ridge(), n_shards=2),
    ],
)
def test_a_uuid_and_its_string_are_one_id(make):
    texts = list(map(str, UUIDS))
    expected = make().fit(X, y, sample_ids=texts).unlearn([1, 2, 3]).predict(X)
    for ids in (UUIDS, texts, np.array(UUIDS)):
        model = make().fit(X, y, sample_ids=ids)
        assert find_residue(model, ids=UUIDS[1])
        model = reloaded(model.unlearn(ids=UUIDS[1])).unlearn(ids=[texts[2], UUIDS[3]])
        np.testing.assert_allclose(model.predict(X), expected)
        assert not find_residue(model, ids=UUIDS[1:4])


def test_uuids_as_the_unit_of_privacy():
    def scaled(ids):
        scaler = PrivateScaler((-5, 5), epsilon=1e3, privacy_unit="id", random_state=0)
        return scaler.fit(X, sample_ids=ids).unlearn(ids=ONE).transform(X)

    mixed = [*UUIDS[:12], *map(str, UUIDS[:12])]
    np.testing.assert_array_equal(scaled(mixed), scaled(list(map(str, mixed))))


def test_uuids_through_skops():
    skops = pytest.importorskip("skops.io")
    saved = skops.dumps(fitted(*UUIDS))
    types = skops.get_untrusted_types(data=saved)
    assert all(name.startswith("skunlearn") for name in types)
    assert_refit(skops.loads(saved, trusted=types).unlearn(ids=ONE), 0)


def test_uuids_in_arrow():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow", "18")
    array = pa.array([id_.bytes for id_ in UUIDS], pa.uuid())
    series = pd.Series(array, dtype=pd.ArrowDtype(array.type))
    for ids in (array, pa.table({"id": array}), series, series.to_frame()):
        assert_refit(CoreSwapRidge().fit(X, y, sample_ids=ids).unlearn(ids=ONE), 0)
