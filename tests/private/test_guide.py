import re

import numpy as np
import pytest
from test_manual import ROOT, run

from skunlearn.base import _transaction
from skunlearn.constraints import ConstraintWarning

PAGE = "doc/guide/private-and-fair.md"


def test_the_guides_story_is_what_happens(capsys, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.setattr(_transaction, "seed_from", lambda _: 0)
    with pytest.warns(ConstraintWarning, match="constant"):
        names = run(PAGE, slice(2))
    run(PAGE, slice(2, 4), names)
    said = re.findall(
        r"^print\(.*# (.*)$", (ROOT / PAGE).read_text("utf-8"), flags=re.M
    )
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in printed if " " not in line] == said
    assert [line.split()[1] for line in printed if " " in line] == ["met", "met"]
    model, X = names["model"], names["X"]
    np.testing.assert_array_equal(model.export().predict(X), model.predict(X))
    run(PAGE, slice(-1, None), names)
