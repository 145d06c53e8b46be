import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import kernax as kx
from kernax._data.sparse import SparseRows
from tests.reference import assert_close, central_difference, rbf, table

BITS = (table(7, 6) > 0).astype(np.float64)

FORMS = {
    "list": lambda X: X.tolist(),
    "list of arrays": list,
    "bool": lambda X: X.astype(bool),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "bfloat16": lambda X: jnp.asarray(X, jnp.bfloat16),
    "fortran": np.asfortranarray,
    "images": lambda X: X.reshape(-1, 2, 3),
    "data frame": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64"}),
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "lil": scipy.sparse.lil_array,
    "bcoo": BCOO.fromdense,
    "padded bcoo": lambda X: BCOO.fromdense(X, nse=40),
    "batched bcoo": lambda X: BCOO.fromdense(X, n_batch=1),
    "bcsr": BCSR.fromdense,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form):
    assert_close(kx.gram(kx.RBF(), FORMS[form](BITS)), rbf(BITS, BITS), atol=1e-6)


def test_sparse_meets_dense():
    sparse = scipy.sparse.csr_array(BITS)
    assert_close(kx.gram(kx.RBF(), sparse, BITS[:3]), rbf(BITS, BITS[:3]), atol=1e-6)
    assert_close(kx.gram(kx.RBF(), BITS[:3], sparse), rbf(BITS[:3], BITS), atol=1e-6)


def test_duplicate_unsorted_and_zero_entries():
    values = np.array([200, 0, 100, 3, 7], np.uint8)
    X = scipy.sparse.csr_array((values, [900, 5, 900, 2, 5], [0, 4, 5]), (2, 1000))
    dense = np.zeros((2, 1000))
    dense[0, [2, 900]], dense[1, 5] = [3, 300], 7
    assert_close(kx.gram(kx.Linear(), X), dense @ dense.T)
    assert_close(kx.gram(kx.Laplacian(310.0), X)[0, 1], np.exp(-1), rtol=1e-6)


def test_a_sparse_matrix_of_zeros():
    assert_close(kx.gram(kx.RBF(), scipy.sparse.csr_array((3, 1000))), np.ones((3, 3)))


@pytest.mark.parametrize("lengthscale", [0.3, 5.0])
@pytest.mark.quick(1)
def test_sparse_rows_are_never_made_dense(lengthscale):
    """Dense, these rows would take 2.4 TB. One row is much longer than the others."""
    compact = table(300, 200) * (table(300, 200, seed=1) > 2)
    compact[17] = 1
    entries = scipy.sparse.coo_array(compact)
    places = (entries.row, entries.col.astype(np.int64) * 10_000_000)
    X = scipy.sparse.csr_array((entries.data, places), (300, 2_000_000_000))
    assert_close(kx.gram(kx.RBF(lengthscale), X), rbf(compact, compact, lengthscale), atol=3e-6)


def test_a_traced_bcoo_has_gradients():
    dense = table(6, 400) * (table(6, 400, seed=1) > 2)
    X = BCOO.fromdense(dense)

    def total(t):
        return kx.gram(kx.RBF(2.0), BCOO((t * X.data, X.indices), shape=X.shape)).sum()

    expected = central_difference(lambda t: rbf(t * dense, t * dense, 2.0).sum(), 1.0)
    assert_close(jax.jit(jax.grad(total))(1.0), expected, rtol=1e-5)


def test_a_pytree_keeps_its_integers():
    similarity, tokens = jnp.array([[1.0, 0.5], [0.5, 1.0]]), [0, 1, 1, 0, 1, 0, 0]
    kernel = kx.RBF().warp(lambda x: x["place"]) * (lambda x, z: similarity[x["kind"], z["kind"]])
    expected = rbf(BITS, BITS) * np.asarray(similarity)[np.ix_(tokens, tokens)]
    assert_close(kx.gram(kernel, {"place": BITS, "kind": tokens}), expected, atol=1e-6)


def test_the_data_decides_the_precision(x64):
    kernel = 2.0 * kx.RBF(1.5) + kx.Polynomial(2)
    assert kx.gram(kernel, BITS.astype(np.float32)).dtype == np.float32
    assert kx.gram(kernel, BITS.astype(np.float32), BITS).dtype == np.float64
    assert kx.gram(kernel, BITS.astype(int)).dtype == np.float64


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(4), ValueError, r"X must have shape \(rows, features\), got \(4,\).*reshape"),
        (np.ones((4, 1)), ValueError, r"X has shape \(4, 1\) and Z has shape \(7, 6\)"),
        (np.ones((0, 6)), ValueError, "X is empty"),
        (np.full((2, 6), np.nan), ValueError, "X holds NaN"),
        (np.full((2, 6), 1e300), ValueError, "too large"),
        (scipy.sparse.csr_array(np.full((2, 6), np.inf)), ValueError, "X holds NaN, infinity"),
        (np.ma.masked_equal(BITS, 0), TypeError, "masked"),
        (np.ones((2, 6), complex), TypeError, "real numbers"),
        ([[1, 2], [3]], TypeError, "X must be a rectangular array"),
        (pd.DataFrame({"name": ["a", "b"]}), TypeError, "Encode text"),
        ((np.ones(3), np.ones(4)), ValueError, "share a non-empty leading axis"),
        ((np.array([2**40]),), ValueError, "integers beyond int32"),
    ],
)
@pytest.mark.usefixtures("x32")
def test_bad_batches(X, error, message):
    with pytest.raises(error, match=message):
        kx.gram(kx.RBF(), X, BITS)


@pytest.mark.parametrize("count", [5, 9, 10, 18, 64])
@pytest.mark.quick(2)
def test_sparse_rows_repeat_in_storage_of_a_size_class(count):
    dense = table(9, 40) * (table(9, 40, seed=1) > 0)
    dense[[0, 4, 8]] = 0
    rows = SparseRows.from_scipy(scipy.sparse.csr_array(dense), "X").repeated(count)
    expected = dense[np.arange(count) % 9]
    assert_close(rows.to_scipy().toarray(), expected)
    assert_close(rows.squared_norms(), np.sum(expected**2, 1), rtol=1e-6)
    assert len(rows.owners) % 64 == 0


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_users_sparse_matrix_stays_as_it_was(is_sorted):
    columns = np.array([0, 2, 1] if is_sorted else [2, 0, 1], np.int32)
    X = scipy.sparse.csr_matrix((np.array([1.0, 2, 3]), columns.copy(), [0, 2, 3]))
    assert_close(kx.gram(kx.Linear(), X), [[5, 0], [0, 9]])
    assert (X.dtype, X.data.tolist(), X.indices.tolist()) == (float, [1, 2, 3], columns.tolist())


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_bad_entry_in_a_large_table_is_found(value):
    X = np.zeros((1100, 1000), np.float32)
    X[700, 300] = value
    with pytest.raises(ValueError, match="X holds NaN"):
        kx.gram_operator(kx.Linear(), X)
