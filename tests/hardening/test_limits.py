"""Memory, interrupts, threads and long runs."""

import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import psutil
import pytest
import scipy.sparse

import kernax as kx
from kernax._fitting import many
from kernax._runtime import device as _device
from kernax._runtime import host_limits as _host_limits
from tests.reference import compilations, labels, table

X = table()
Y = labels(X)

UNDER_A_CAP = """
import resource, numpy as np, psutil, pytest, kernax as kx
X = np.random.default_rng(0).standard_normal((24_000, 2))
kx.gram_operator(kx.RBF(), X[:2000], mode="streamed") @ X[:2000]  # starts every thread
cap = psutil.Process().memory_info().vms + 1_500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
with pytest.raises(ValueError, match='24,000 x 24,000 matrix takes [24].[36] GB.*mode="streamed"'):
    kx.gram(kx.RBF(), X)
with pytest.raises(ValueError, match='Cholesky needs.*GB.*mode="streamed"'):
    kx.ridge(kx.RBF(), X, X[:, 0], reg=1, solver=kx.Cholesky())
product = kx.gram_operator(kx.RBF(), X) @ np.ones(len(X))
assert np.isclose(product[0], np.exp(-np.sum((X - X[0]) ** 2, 1) / 2).sum(), 1e-4)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_cap_on_the_address_space(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    subprocess.run([sys.executable, "-c", UNDER_A_CAP], check=True)


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_cap_on_an_enclosing_control_group(line, folder, files, tmp_path):
    group = tmp_path / folder
    (group / "step").mkdir(parents=True)
    (group / "step" / files[0]).write_text("max\n")
    (group / files[0]).write_text("5000\n")
    (group / files[1]).write_text("3000\n")
    active = files[2].replace("inactive", "active")
    (group / "memory.stat").write_text(f"anon 2000\n{files[2]} 100\n{active} 900\n")
    assert list(_host_limits._group_rooms([line], tmp_path)) == [3000]


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/job", {"job/cpu.max": "150000 100000\n", "cpu.max": "max 100000\n"}, [2]),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "500\n", "cpu/cpu.cfs_period_us": "1000"},
            [1],
        ),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "1000"}, []),
    ],
)
def test_a_quota_of_cores(line, files, cores, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_host_limits._group_cores([line], tmp_path)) == cores


@pytest.mark.skipif(_device.tuning().lanes > 1, reason="needs a CPU")
def test_threads_heed_the_cores_the_memory_and_the_callers_settings(monkeypatch):
    def threads_used(cores=4, free=2**40):
        seen = set()

        def work(_solver, _shared, row):
            seen.add((threading.get_ident(), jax.config.jax_default_matmul_precision))
            return row[:1]

        monkeypatch.setattr(many, "usable_cores", lambda: cores)
        monkeypatch.setattr(_device, "free_bytes", lambda: free)
        many.map_problems(work, kx.WorkingSet(), None, np.zeros((8, 4000), "f"), on_host=True)
        return seen

    caller = threading.get_ident(), None
    assert caller not in threads_used()
    assert threads_used(cores=1) == threads_used(free=2**27) == {caller}
    with jax.default_matmul_precision("bfloat16"):
        assert {precision for _, precision in threads_used()} == {"bfloat16"}


MANY = table(3000, 2)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: kx.distance(kx.RBF(), MANY), "kx.neighbors.search"),
        (lambda: kx.neighbors.search(kx.RBF(), MANY, k=2000), "smaller k"),
        (lambda: kx.embed.pca(kx.RBF(), MANY, 500), "fewer components"),
        (lambda: kx.cluster.kmeans(kx.RBF(), MANY, 500), "fewer restarts"),
        (lambda: kx.features.Nystrom(kx.RBF(), MANY), "fewer centres"),
        (lambda: kx.features.Mercer(kx.RBF(), MANY), "a sample"),
        (lambda: kx.tuning.LeaveOneOut(MANY, MANY[:, 0])(kx.RBF(), 1), "fewer rows"),
        (lambda: kx.qp.dual_svm(kx.RBF(), MANY, labels(MANY)), "kx.svm"),
        (
            lambda: kx.ridge(kx.RBF(), MANY, MANY, reg=1, solver=kx.ConjugateGradient(rank=2000)),
            "lower rank",
        ),
    ],
)
def test_what_will_not_fit_is_refused_with_its_size(call, remedy, monkeypatch):
    monkeypatch.setattr(_device, "free_bytes", lambda: 10**7)
    with pytest.raises(ValueError, match=rf"takes [\d.]+ [MG]B, and 10.0 MB are free.*{remedy}"):
        call()


def test_columns_past_32_bits_are_refused():
    rows = scipy.sparse.csr_array(([1.0, 1.0], ([0, 1], [5, 2**32 + 5])), (2, 2**33))
    with pytest.raises(ValueError, match=r"X has 8,589,934,592 columns.*Drop"):
        kx.gram(kx.Linear(), rows)


class Endless(kx.Solver):
    def start(self, problem, coef, key):
        return kx.SolverState(coef, error=1.0)

    def step(self, problem, state):
        return state._replace(coef=jax.numpy.sin(problem.gram @ state.coef + 1))


def test_an_interrupt_ends_a_fit_and_the_next_one_works(request):
    # A shell's background job starts with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def fit(solver):
        return kx.ridge(kx.RBF(), X, Y, reg=1.0, solver=solver).coef

    before = fit(None)
    with pytest.warns(kx.ConvergenceWarning):
        fit(Endless(max_steps=1))
    main = threading.main_thread().ident
    threading.Timer(0.5, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fit(Endless(max_steps=2**31))
    assert np.array_equal(fit(None), before)


def svm_scores(number):
    return np.asarray(
        kx.svm(kx.RBF(1 + number / 50), X + number, Y, C=1.0 + number % 7)(X + number)
    )


def test_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(svm_scores, range(24)))
    assert np.array_equal(together, [svm_scores(number) for number in range(24)])


def test_many_fits_leave_memory_and_compilations_flat():
    def used(numbers):
        for number in numbers:
            svm_scores(number)
        gc.collect()
        return len(jax.live_arrays()), psutil.Process().memory_info().rss

    arrays, resident = used(range(10))
    with compilations() as seen:
        later_arrays, later_resident = used(range(200))
    assert (seen, later_arrays) == ([], arrays)
    assert later_resident - resident < 10e6
