"""How much gets compiled. These count programs and operations, and time nothing."""

import gc
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import scipy.sparse

import kernax as kx
from kernax import sklearn as ks
from kernax._runtime import device as _device
from kernax._runtime import programs as _programs
from tests.reference import assert_close, compilations, labels, rbf, table, targets

X = table(900, 20)
RBF = kx.RBF(4.0)


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2) / 20)


def classes(X, count):
    return np.argsort(np.argsort(X[:, 0])) % count


# The most programs in a first call, and the call.
CALLS = {
    "ridge": (2, lambda X: kx.ridge(RBF, X, targets(X), reg=0.1)(X)),
    "svm": (3, lambda X: kx.svm(RBF, X, labels(X)).compact()(X)),
    "svr": (3, lambda X: kx.svr(RBF, X, targets(X))(X)),
    "logistic": (2, lambda X: kx.logistic(RBF, X, labels(X), reg=1.0)(X)),
    "multinomial": (
        2,
        lambda X: kx.multiclass.multinomial(RBF, X, classes(X, 3), reg=1).predict(X),
    ),
    "one against rest": (3, lambda X: kx.multiclass.one_vs_rest(RBF, X, classes(X, 3)).predict(X)),
    "one class": (3, lambda X: kx.one_class_svm(RBF, X)(X)),
    "own function": (3, lambda X: kx.svm(cauchy, X, labels(X))(X)),
    "composite": (2, lambda X: kx.ridge(RBF + kx.Polynomial(2).normalize(), X, X[:, 0], reg=1)(X)),
    "linear": (0, lambda X: kx.ridge(kx.Linear(), X, targets(X), reg=1, fit_intercept=True)(X)),
    "device arrays": (3, lambda X: kx.svm(RBF, jax.device_put(X), jax.device_put(labels(X)))(X)),
    "product": (2, lambda X: kx.gram_operator(RBF, X, mode="streamed") @ X[:, 0]),
    "matrix": (2, lambda X: kx.solve(kx.gram(RBF, X), targets(X), kx.Squared(), reg=1).coef),
    "SVC": (5, lambda X: ks.SVC().fit(X, classes(X, 2)).predict(X)),
    "SVC, five classes": (5, lambda X: ks.SVC().fit(X, classes(X, 5)).predict(X)),
    "precomputed": (1, lambda X: ks.SVC(kernel="precomputed").fit(rbf(X, X, 4), labels(X))),
    "KernelRidge": (4, lambda X: ks.KernelRidge(kernel="rbf").fit(X, targets(X)).predict(X)),
}

on_a_cpu = pytest.mark.skipif(not _device.tuning().shares_host_memory, reason="needs the host")


@on_a_cpu
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.quick(8)
def test_a_first_call_compiles_little_and_other_sizes_one_block_at_most(name):
    most, call = CALLS[name]
    jax.clear_caches()
    with compilations() as first:
        call(X[:500])
    assert len(first) <= most, first
    with compilations() as later:
        for rows in (300, 501, 513, 700, 900):
            call(X[:rows])
    assert [entry["fun_name"] for entry in later] in ([], ["jit(_steps_on_block)"])


@on_a_cpu
def test_a_loaded_model_predicts_with_the_programs_of_any_other(tmp_path):
    kx.save(tmp_path / "model.npz", kx.svm(RBF, X[:400], labels(X[:400])))
    with compilations() as seen:
        model = kx.load(tmp_path / "model.npz")
        scores = [model(X[:count]) for count in (1, 7, 900)]
    assert seen == []
    assert_close(scores[2], rbf(X, X[:400], 4) @ model.coef + model.intercept, atol=1e-5)


@on_a_cpu
def test_the_distance_fallback_is_compiled_when_first_needed(x32):
    far = np.float32(X[:100] + 6000 * np.sign(X[:100, :1]))
    jax.clear_caches()
    kx.gram(RBF, X[:100])
    with compilations() as seen:
        values = kx.gram(RBF, far)
    assert len(seen) == 1
    assert_close(values, rbf(np.float64(far), np.float64(far), 4), atol=1e-6)


SPARSE = scipy.sparse.csr_array(table(64, 400) * (table(64, 400, seed=1) > 2))
PADDED = {
    "off the host": lambda n: kx.ridge(RBF, X[:n], targets(X[:n]), reg=0.1),
    "SDCA": lambda n: kx.ridge(RBF, X[:n], targets(X[:n]), reg=0.1, solver=kx.SDCA(tol=1e-6)),
    "sparse": lambda n: kx.ridge(RBF, SPARSE[:n], targets(X[:n]), reg=0.1),
}


@pytest.mark.parametrize("name", PADDED)
@pytest.mark.quick(1)
def test_other_fits_share_the_programs_of_a_size_class(name, tune):
    tune(shares_host_memory=name != "off the host")
    rows = SPARSE if name == "sparse" else X[:64]
    PADDED[name](60)(rows[:60])
    with compilations() as seen:
        model = PADDED[name](57)
        scores = np.asarray(model(rows[:58]))
    assert seen == []
    dense = rows.toarray() if name == "sparse" else rows
    K = rbf(dense[:58], dense[:57], 4)
    coef = np.linalg.solve(K[:57] + 0.1 * np.eye(57), targets(X[:57]))
    assert model.coef.shape == (57,)
    assert_close(scores, K @ coef, atol=5e-3)


def exponentials(text):
    return sum("exponential" in line and "500x500" in line for line in text.splitlines())


@pytest.mark.parametrize(("recipe", "most"), [("ridge", 2000), ("svm", 5000)])
@pytest.mark.quick(1)
def test_a_traced_gradient_has_one_tile_to_fit_and_one_to_predict(recipe, most, x32):
    def loss(scale, X, y):
        kernel = kx.RBF(scale)
        model = kx.ridge(kernel, X, y, reg=0.1) if recipe == "ridge" else kx.svm(kernel, X, y)
        return jnp.mean(model(X) ** 2)

    text = jax.jit(jax.grad(loss)).lower(4.0, X[:500], labels(X[:500])).as_text()
    assert exponentials(text) == 2
    assert text.count("stablehlo.") <= most


def test_the_hard_margin_is_traced_only_where_it_can_be_meant():
    def operations(fit):
        return _programs.operations_in(jax.make_jaxpr(fit)(2.0).jaxpr)

    y = labels(X[:50])
    soft = operations(lambda _: kx.svm(RBF, X[:50], y, C=2.0))
    assert soft < 0.95 * operations(lambda C: kx.svm(RBF, X[:50], y, C=C))


def test_old_programs_make_room_and_the_users_own_stay(monkeypatch):
    monkeypatch.setattr(_programs, "_MOST_OPERATIONS", 5 * _programs._EMPTY_PROGRAM)
    own, double = jax.jit(lambda x: x + 1), _programs.program(lambda x: 2 * x)
    own(1.0)
    backend = jax.devices()[0].client
    for size in range(1, 11):
        double(np.ones(size))
    gc.collect()
    before = len(backend.live_executables())
    for size in range(11, 31):
        double(np.ones(size))
    gc.collect()
    assert len(backend.live_executables()) == before
    with compilations() as seen:
        own(2.0), double(np.ones(30))
    assert seen == []


@on_a_cpu
@pytest.mark.parametrize("stride", [191, pytest.param(1, marks=pytest.mark.full)])
def test_up_to_two_thousand_sizes_take_bounded_memory(stride):
    rows = table(2100, 5)

    def resident(sizes):
        for size in sizes:
            kx.svm(kx.RBF(2.0), rows[:size], labels(rows[:size]))(rows[:size])
        gc.collect()
        return psutil.Process().memory_info().rss

    before = resident(range(100, 2100, 50))
    with compilations() as seen:
        after = resident(range(100, 2100, stride))
    assert len(seen) <= 3
    assert after - before < 100e6


SECOND_PROCESS = """
import sys, jax, kernax as kx
jax.numpy.ones(2)  # the switch works after JAX has compiled something
kx.cache_programs(sys.argv[1])
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
assert kx.svm(kx.RBF(), [[0], [1]], [-1, 1])([[2]])[0] > 0
print(sum("cache_hits" in e for e in events), sum("cache_misses" in e for e in events))
"""


def test_a_second_process_loads_every_program(tmp_path):
    def hits_and_misses():
        command = [sys.executable, "-c", SECOND_PROCESS, tmp_path / "cache"]
        return tuple(map(int, subprocess.check_output(command).split()))

    hits, misses = hits_and_misses()
    assert (hits, misses > 0) == (0, True)
    assert hits_and_misses() == (misses, 0)
    assert os.name != "posix" or (tmp_path / "cache").stat().st_mode & 0o077 == 0
