"""The code that the manual prints must run, and do what it says."""

import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.validation import validate_data

from skunlearn import Certificate, CoreSwapRidge
from skunlearn._compat import _fit_context
from skunlearn._rows import Rows
from skunlearn.base import BaseUnlearner, Guarantee

ROOT = Path(__file__).parents[1]
X = np.random.default_rng(0).standard_normal((20, 2))


def run(page, blocks, **names):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(r"^( *)```python\n(.*?)^\1```", text, flags=re.S | re.M)
    for indent, code in found[blocks]:
        exec(re.sub(f"(?m)^{indent}", "", code), names)
    return names


@pytest.mark.parametrize("page", ["README.md", "doc/getting-started.md"])
def test_first_example(page, capsys):
    run(page, slice(1))
    assert "T-881" in capsys.readouterr().out


def test_adding_an_estimator():
    names = {t.__name__: t for t in (BaseUnlearner, Rows, _fit_context, validate_data)}
    names |= {"Guarantee": Guarantee, "np": np}
    model = run("CONTRIBUTING.md", slice(1), **names)["ExactMedian"]().fit(X).unlearn(0)
    np.testing.assert_array_equal(model.location_, np.median(X[1:], axis=0))
    assert model.certificate_.matches(model.export())


@pytest.mark.parametrize("crash_at", range(3))
def test_a_ticket_survives_a_crash(tmp_path, monkeypatch, crash_at):
    erase = run("doc/guide/erasure-request.md", slice(1, 3))["erase"]
    model = CoreSwapRidge().fit(X, X[:, 0], sample_ids=list("abcdefghijklmnopqrst"))
    (tmp_path / "working.pkl").write_bytes(pickle.dumps(model))
    renames = iter([*[os.replace] * crash_at, None])
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(os, "replace", lambda *paths: next(renames)(*paths))
        erase(tmp_path, "c", "T-1")

    assert erase(tmp_path, "c", "T-1").n_retained == 19
    certificate = Certificate.from_json((tmp_path / "certificate.json").read_text())
    assert certificate.matches(pickle.loads((tmp_path / "serving.pkl").read_bytes()))
    assert not list(tmp_path.glob("*.draft"))
