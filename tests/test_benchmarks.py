"""The benchmarks run, and their two sides agree. Nothing here looks at a time."""

import numpy as np
import pytest

from benchmarks import demo, ridge, stochastic, svm
from tests.reference import labels, table, targets


def rows_printed(capsys):
    first_table = "|" + capsys.readouterr().out.partition("|")[2].split("\n\n")[0]
    lines = [line for line in first_table.splitlines() if line.startswith("|")]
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


def test_every_stochastic_solver_and_peer_reaches_the_accuracy(tmp_path, capsys):
    X = table(200, 3)
    y = labels(X) + 1
    np.savez(tmp_path / "covtype_100k", X_train=X, y_train=y, X_test=X, y_test=y)
    options = "--tasks covtype_100k --repeats 1 --regs 1 --sizes"
    stochastic.main([str(tmp_path), *options.split()])
    rows = rows_printed(capsys)
    assert len(rows) == 10
    assert all(-1e-9 < float(row["Excess"]) <= 1e-4 for row in rows)


def test_the_demo(capsys):
    demo.main(rows=500)
    rows = rows_printed(capsys)
    assert len(rows) == 2
    for row in rows:
        ours, theirs = (float(row[key].rstrip("%")) for key in ("Accuracy", "scikit-learn's"))
        assert ours == pytest.approx(theirs, abs=0.2)
