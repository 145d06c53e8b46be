"""The benchmarks run, and their two sides agree. Nothing here looks at a time."""

import argparse
import functools
import operator

import jax
import numpy as np
import pytest

import kernax as kx
from benchmarks import __main__ as everything
from benchmarks import (
    demo,
    estimators,
    families,
    gp,
    gradients,
    learned,
    products,
    scale,
    stochastic,
    tuning,
)
from tests.reference import labels, table, targets


def rows_printed(capsys, mentions=()):
    printed = capsys.readouterr().out
    assert all(words in printed for words in mentions)
    first_table = "|" + printed.partition("|")[2].split("\n\n")[0]
    lines = [line for line in first_table.splitlines() if line.startswith("|")]
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


@pytest.fixture
def folder(tmp_path):
    X, test = table(200, 3), table(50, 3, seed=1)
    for name, make_y in [("cod_rna", labels), ("protein", targets), ("nycflights", targets)]:
        np.savez(tmp_path / name, X_train=X, y_train=make_y(X), X_test=test, y_test=make_y(test))
    return tmp_path


def run(folder, options):
    everything.main([str(folder), "--out", str(folder), "--repeats", "1", *options.split()])


def test_the_command_writes_a_table_and_a_plot(folder, capsys, monkeypatch):
    monkeypatch.setattr(products, "FEATURES", [8])
    monkeypatch.setattr(scale, "validated", lambda _: (0.5, 0.1))
    run(folder, "--parts svm products ridge scale --tasks cod_rna protein nycflights --rows 200")
    rows = rows_printed(capsys)
    peers = {"SVC", "scikit-learn", "KernelRidge", "float64"}
    assert {row["Peer"] for row in rows} >= (
        peers if jax.default_backend() == "cpu" else {"float64"}
    )
    assert {row["Verdict"] for row in rows} == {"ok"}
    assert (folder / "table.md").read_text().count("ok |") == len(rows)
    assert (folder / "times.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_that_is_less_accurate_than_its_peer_fails(folder, monkeypatch):
    monkeypatch.setattr(kx, "svm", functools.partial(kx.svm, solver=kx.WorkingSet(tol=0.5)))
    with pytest.raises(SystemExit, match="accuracy: SVM, cod_rna"):
        run(folder, "--parts svm --tasks cod_rna")
    assert "FAILED" in (folder / "table.md").read_text()


def test_the_search_scores_as_its_peer_does(folder, capsys):
    tuning.main([str(folder), "--tasks", "cod_rna", "--repeats", "1"])
    assert float(rows_printed(capsys)[0]["Result, kernax / peer"].split()[-1]) <= 0.005


@pytest.mark.parametrize("searches", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_estimator_benchmark(folder, capsys, monkeypatch, searches):
    if not searches:
        compare = estimators.compare
        monkeypatch.setattr(estimators, "in_new_process", operator.call)
        monkeypatch.setattr(estimators, "compare", lambda *task: compare(*task[:-1], False))
    estimators.main([str(folder), "--tasks", "cod_rna", "--out", str(folder)])
    assert [row["Verdict"] for row in rows_printed(capsys)] == ["ok", "ok"]


def test_a_process_learns_about_as_its_peer_does(folder):
    """The peer's mean is 0, and kernax learns one."""
    data = gp.table("protein", argparse.Namespace(folder=folder), 150)
    ours, theirs = (gp.fitted(fit, data, 1)[0] for fit in (gp.by_kernax, gp.by_scikit_learn))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_a_learned_kernel_is_near_a_tuned_one_on_a_smooth_table(folder, capsys, monkeypatch):
    monkeypatch.setattr(learned, "in_new_process", operator.call)
    learned.main([str(folder), "--tasks", "protein", "--methods", "kernax", "rbf"])
    row = rows_printed(capsys)[0]
    assert float(row["kernax"].split()[0]) < 1.1 * float(row["rbf"].split()[0])


@pytest.mark.parametrize("part", ["families", pytest.param("small", marks=pytest.mark.full)])
def test_the_benchmarks_without_data(part, capsys, monkeypatch):
    if part == "small":
        assert float(gradients.small_problems(1)[-1]) < 1e-4
        return
    monkeypatch.setattr(families, "FEATURES", [3])
    families.main(["--rows", "40", "--tasks", "a plain function", "--repeats", "1"])
    assert [row["Kernel"] for row in rows_printed(capsys)] == ["RBF", "a plain function"]


def test_the_gradient_benchmark(folder, capsys):
    gradients.main([str(folder), "--tasks", "protein", "--repeats", "1", "--no-peer"])
    assert rows_printed(capsys)[0]["Free rows"] == "200"


def test_every_stochastic_solver_and_peer_reaches_the_accuracy(tmp_path, capsys):
    X = table(200, 3)
    y = labels(X) + 1
    np.savez(tmp_path / "covtype_100k", X_train=X, y_train=y, X_test=X, y_test=y)
    options = "--tasks covtype_100k --repeats 1 --regs 1 --sizes"
    stochastic.main([str(tmp_path), *options.split()])
    rows = rows_printed(capsys)
    assert len(rows) == 12
    assert all(-1e-9 < float(row["Excess"]) <= 1e-4 for row in rows)


def test_the_demo(capsys):
    demo.main(rows=500)
    rows = rows_printed(capsys, mentions=["WorkingSet runs", "Cholesky runs", "fused product: "])
    assert len(rows) == 2
    for row in rows:
        ours, theirs = (float(row[key].rstrip("%")) for key in ("Accuracy", "scikit-learn's"))
        assert ours == pytest.approx(theirs, abs=0.2)
