"""Input as users have it gives the result of the clean array, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import kernax as kx
from tests.hardening.calls import CALLS, X, Y
from tests.reference import assert_close

KERNEL = kx.RBF(2.0)
pytestmark = pytest.mark.usefixtures("x32")


def dense_forms(folder):
    np.save(folder / "X.npy", X)
    yield X.tolist(), Y.tolist()
    yield X.astype(bool), Y.astype(np.int8)
    yield X.astype(np.uint8), Y.astype(np.int64)
    yield X.astype(np.float64), Y.astype(object)
    yield X.astype(np.float16), Y.astype(np.float16)
    yield X.astype(">f8"), tuple(Y)
    yield np.asfortranarray(X), np.repeat(Y, 2)[::2]
    yield np.broadcast_to(X, X.shape), np.broadcast_to(Y, Y.shape)
    yield np.load(folder / "X.npy", mmap_mode="r"), Y
    yield pd.DataFrame(X).astype({0: bool, 1: "Int64"}), pd.Series(Y, np.arange(24)[::-1])


def sparse_forms():
    for form in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia"):
        yield scipy.sparse.csr_matrix(X).asformat(form)
    # Every entry twice, and the columns of each row in falling order.
    clean = scipy.sparse.csr_array(X[:, ::-1])
    places = np.repeat(5 - clean.indices, 2), 2 * clean.indptr
    yield scipy.sparse.csr_array((np.repeat(clean.data, 2) / 2, *places), X.shape)
    yield scipy.sparse.csr_array((np.ones(2 * clean.nnz, bool), *places), X.shape)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", CALLS)
def test_every_form_gives_the_clean_result(name, tmp_path):
    clean = CALLS[name](KERNEL, X, Y)
    for rows, y in dense_forms(tmp_path):
        assert_array_equal(CALLS[name](KERNEL, rows, y), clean)
    if name not in ("fused", "SAG", "SGD", "CoordinateDescent"):  # sparse rows have no features
        for rows in sparse_forms():
            assert_close(CALLS[name](KERNEL, rows, Y), clean, rtol=5e-3, atol=5e-3)


def with_entry(array, value):
    array = array.copy()
    array.flat[3] = value
    return array


@pytest.mark.parametrize("name", CALLS)
def test_bad_rows_are_named_with_a_remedy(name):
    for rows, message in [
        (X[:0], r"X is empty.*Give it a row"),
        (X[:, 0], r"X must have shape \(rows, features\), got \(24,\).*reshape"),
        (with_entry(X, np.nan), "X(_valid)? holds NaN.*Drop"),
        (with_entry(X, -np.inf), "X(_valid)? holds NaN, infinity.*Drop"),
    ]:
        with pytest.raises(ValueError, match=message):
            CALLS[name](KERNEL, rows, Y)


@pytest.mark.quick(2)
@pytest.mark.parametrize(
    "name", ["svm", "ridge", "solve", "duality", "nu_svr", "path", "KFold", "regress", "tune"]
)
def test_bad_targets_are_named_with_a_remedy(name):
    with pytest.raises(ValueError, match=r"y has shape \(23,\).*\(24,\).*Give"):
        CALLS[name](KERNEL, X, Y[1:])
    with pytest.raises(ValueError, match=r"y holds NaN.*Drop"):
        CALLS[name](KERNEL, X, with_entry(Y, np.nan))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kx.svm(KERNEL, X[:1], Y[:1]), "y has only one class.*Give"),
        (lambda: kx.multiclass.one_vs_one(KERNEL, X[:1], ["a"]), "y has only the classes.*Give"),
        (lambda: kx.neighbors.search(KERNEL, X[:1], k=1), "k is 1.*more rows"),
        (lambda: kx.embed.pca(KERNEL, X[:1]), "components is 2.*more rows"),
        (lambda: kx.embed.spectral(KERNEL, X[:1]), "components is 2.*more rows"),
        (lambda: kx.cluster.kmeans(KERNEL, X[:1], 2), "clusters is 2.*more rows"),
        (lambda: kx.cluster.linkage(KERNEL, X[:1]), "X has one row.*Give"),
        (lambda: kx.stats.mmd(KERNEL, X[:1], X), "X and Z need two rows.*Give"),
        (lambda: kx.tuning.KFold(X[:1], Y[:1]), "folds"),
        (lambda: kx.tuning.LeaveOneOut(X[:1], Y[:1]), "X has one row.*Give"),
    ],
)
def test_one_row_is_refused_where_it_has_no_answer(call, message):
    with pytest.raises(ValueError, match=message):
        call()
