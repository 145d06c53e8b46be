"""Faults that other libraries have had in one function, tried on all that they could touch."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax._runtime.tracing import fold_while
from tests.reference import assert_close, rbf, table, temporary_bytes

UNIT = kx.RBF.from_gamma(1.0)


@pytest.mark.quick(1)
@pytest.mark.parametrize("zeros", [0, 100])
def test_no_method_cancels_far_from_the_origin(zeros):
    X = np.pad([[6000.0], [6000.5], [-6000.0], [-6000.25]], ((0, 0), (0, zeros)))
    K, centring = rbf(X, X, 0.5**0.5), np.eye(4) - 1 / 4
    assert_close(K[0, 1], 0.778801, atol=1e-6)
    assert_close(kx.gram_operator(UNIT, X, mode="fused") @ np.eye(4), K, atol=1e-6)
    assert_close(kx.gram(kx.features.Nystrom(UNIT, X), X), K, atol=1e-5)
    assert_close(kx.neighbors.search(kx.Linear(), X, k=1).distances.T, [[0.5, 0.5, 0.25, 0.25]])
    eigenvalues = np.linalg.eigvalsh(centring @ K @ centring)[:0:-1]
    assert_close(kx.embed.pca(UNIT, X, 3).eigenvalues, eigenvalues, atol=1e-5)
    assert_close(kx.cluster.kmeans(UNIT, X, 2).inertia, 2 - K[0, 1] - K[2, 3], atol=1e-5)


class OwnLinear(kx.Kernel):
    def __call__(self, x, z):
        return x @ z


class OwnBlocks(OwnLinear):
    def pairwise(self, X, Z):
        return X @ Z.T

    def features(self, x):
        return jnp.eye(len(x), dtype=x.dtype) @ x


@pytest.mark.parametrize(
    "make",
    [
        lambda t: lambda x, z: x @ z,
        lambda t: lambda x, z: t * x @ z,
        lambda t: OwnLinear().normalize() + (lambda x, z: t * x @ z),
        lambda t: OwnBlocks(),
        lambda t: kx.RBF().warp(lambda x: jnp.ones((3, 5)) @ x),
    ],
)
@pytest.mark.parametrize("mode", ["auto", "streamed"])
def test_a_users_products_are_not_rounded_to_tf32(make, mode):
    def total(t):
        gram = kx.gram_operator(make(t), np.float32(table()), mode=mode)
        return jnp.sum(gram @ gram.diagonal())

    text = jax.jit(jax.value_and_grad(total)).lower(np.float32(1)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line and "xf16" not in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_column_that_float32_cannot_hold_is_moved_or_reported(dtype):
    X = np.array([[0, 1_700_000_000], [0, 1_700_000_001]], dtype)
    with pytest.warns(UserWarning, match="Column 1 of X.*Subtract its mean.*x64") as caught:
        kx.gram(lambda x, z: UNIT(x, z), X)  # nothing tells that it depends on x - z alone
    assert caught[0].filename == __file__
    assert_close(kx.gram(UNIT, X)[0, 1], 0.367879, atol=1e-6)


@pytest.mark.usefixtures("x32")
def test_a_hyperparameter_that_float32_cannot_hold_is_refused():
    for value in (1e-50, 1e50):
        with pytest.raises(ValueError, match=r"lengthscale is 1e[+-]50.*float32.*Rescale"):
            kx.RBF(value)


@pytest.mark.parametrize("solver", ["SDCA", "SAGA", "Newton", "multinomial"])
@pytest.mark.quick(1)
def test_a_gram_matrix_that_rounds_to_a_constant_is_reported(solver, only_float32):
    x, y = 3e-5 * np.arange(4.0)[:, None], [-1, -1, 1, 1]  # in float64, f runs from -1.4 to 1.4
    fit = kx.multiclass.multinomial if solver == "multinomial" else kx.logistic
    options = {} if solver == "multinomial" else {"solver": getattr(kx, solver)(max_steps=50)}
    with pytest.warns(kx.ConvergenceWarning):
        fit(kx.RBF(), x, y, reg=1e-9, **options)


def test_labels_keep_their_64_bits():
    y = np.array([5, 5, 2**32 + 5, 2**32 + 5])
    votes = kx.neighbors.classify(UNIT, [[0], [1], [4], [5]], y, k=1)
    assert votes.labels.tolist() == y.tolist()


def test_the_square_of_a_count_does_not_overflow():
    X = np.tile([[1.0], [-1.0], [11.0], [9.0]], (25_000, 1))
    found = kx.cluster.kmeans(kx.Linear(), X, 2, restarts=1)
    assert found.sizes.tolist() == [50_000, 50_000]
    assert_close(found.inertia, 1e5, rtol=1e-3)
    assert_close(kx.stats.mmd(kx.Linear(), np.zeros((50_000, 1)), np.ones((3, 1))), 1, rtol=1e-4)


def test_offsets_do_not_wrap_past_32_bits():
    visits = fold_while(lambda n, _: n + 1, 0, stride=2**29, stop=jnp.int32(5), bound=2**33)
    assert visits == 1


@pytest.mark.parametrize("mode", ["dense", "streamed", "factored"])
def test_an_index_out_of_range_is_not_clamped(mode):
    gram = kx.gram_operator(kx.Linear(), [[1], [2], [3]], mode=mode)
    assert gram.block([-1], [0]).tolist() == [[3]]
    for call in (lambda: gram.rows([3]), lambda: gram.block([0], [-4])):
        with pytest.raises(IndexError, match="from -3 to 2"):
            call()


@pytest.mark.quick(1)
@pytest.mark.parametrize("kernel", [kx.RBF(), kx.Laplacian(), lambda x, z: jnp.exp(x @ z)])
def test_a_million_predictions_and_their_gradient_take_under_a_gigabyte(kernel):
    solution = kx.Solution(*jnp.zeros(7, jnp.float32), None)

    def total(Z, X, coef):
        return jnp.sum(kx.Model(kx.as_kernel(kernel), X, coef, solution)(Z) ** 2)

    shapes = (1_000_000, 10), (20_000, 10), (20_000,)
    assert temporary_bytes(jax.value_and_grad(total, (0, 1, 2)), *shapes) < 1e9


def test_no_private_module_of_a_dependency_is_imported():
    private = re.compile(r"^\s*(?:from|import) (?!kernax)\w+(?:\.\w+)*\._", re.MULTILINE)
    for path in Path(kx.__file__).parent.rglob("*.py"):
        assert not private.search(path.read_text()), path
