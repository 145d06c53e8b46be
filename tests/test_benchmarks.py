"""The benchmarks run, and their two sides agree. Nothing here looks at a time."""

import numpy as np
import pytest

from benchmarks import demo, ridge, svm
from tests.reference import labels, table, targets


def rows_printed(capsys):
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("benchmark_module", "name", "make_y", "peer"),
    [(svm, "cod_rna", labels, "SVC objective"), (ridge, "protein", targets, "Peer objective")],
)
def test_a_benchmark_on_a_folder(benchmark_module, name, make_y, peer, tmp_path, capsys):
    X, test = table(200, 3), table(50, 3, seed=1)
    np.savez(tmp_path / name, X_train=X, y_train=make_y(X), X_test=test, y_test=make_y(test))
    benchmark_module.main([str(tmp_path), "--tasks", name, "--repeats", "1"])
    row = rows_printed(capsys)[0]
    assert float(row["Objective"]) == pytest.approx(float(row[peer]), rel=1e-3)


def test_the_demo(capsys):
    demo.main(rows=500)
    rows = rows_printed(capsys)
    assert len(rows) == 2
    for row in rows:
        ours, theirs = (float(row[key].rstrip("%")) for key in ("Accuracy", "scikit-learn's"))
        assert ours == pytest.approx(theirs, abs=0.2)
