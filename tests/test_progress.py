"""A bar changes no result."""

import numpy as np
import pytest

import kernax as kx
from tests.reference import assert_close, table

X, KINDS = table(30, 2), np.arange(30) % 3
CALLS = {
    "one_vs_one": lambda **bar: kx.multiclass.one_vs_one(kx.RBF(), X, KINDS, **bar)(X),
    "path": lambda **bar: kx.tuning.path(kx.RBF(), X, KINDS, reg=[1, 3, 2], **bar)(X),
    "one_vs_rest": lambda **bar: kx.multiclass.one_vs_rest(kx.RBF(), X, KINDS, **bar)(X),
    "cross_validate": lambda **bar: (
        kx.tuning.cross_validate(kx.RBF(), X, KINDS, reg=[1], folds=3, **bar).scores
    ),
}


@pytest.mark.quick(1)
@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_a_bar_is_shown_on_request(name, lanes, tune, capsys):
    tune(lanes=lanes)
    quiet = CALLS[name]()
    assert capsys.readouterr().err == ""
    assert_close(CALLS[name](progress=True), quiet, atol=2e-3)
    shown = capsys.readouterr().err
    assert f"{name}: 100%" in shown
    assert "3/3" in shown
