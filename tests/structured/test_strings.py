import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

import kernax as kx
from kernax._data import ragged as _ragged
from tests.reference import assert_close

TRAIN = [
    "banana",
    "",
    "nab",
    "a",
    "abba band",
    "\0a\0",
    "日本の日本",
    "an🙂an🙂",
    "bandana bandana",
]
TEST = ["cabana", "Ωmega 日本 and a longer banana", "\0"]


def substrings(text, length):
    return [tuple(text[k : k + length]) for k in range(len(text) - length + 1)]


def spectrum(s, t):
    return sum(a == b for a in substrings(s, 2) for b in substrings(t, 2))


def weighted_degree(s, t):
    pairs = {k: zip(substrings(s, k), substrings(t, k), strict=False) for k in (1, 2, 3)}
    return sum((4 - k) / 6 * (a == b) for k in pairs for a, b in pairs[k])


def subsequence(s, t, length=3, decay=0.75):
    def features(text):
        weights = collections.defaultdict(float)
        for places in itertools.combinations(range(len(text)), length):
            weights[tuple(text[k] for k in places)] += decay ** (places[-1] - places[0] + 1)
        return weights

    other = features(t)
    return sum(weight * other[key] for key, weight in features(s).items())


KERNELS = {
    "spectrum": (kx.strings.Spectrum(2), spectrum),
    "degree": (kx.strings.WeightedDegree(3), weighted_degree),
    "subsequence": (kx.strings.Subsequence(3, decay=0.75), subsequence),
}


def enumerated(fn, X, Z):
    return np.array([[fn(x, z) for z in Z] for x in X], float)


@pytest.fixture
def many_classes(monkeypatch):
    monkeypatch.setattr(_ragged, "_WORTHWHILE_ENTRIES", 30)


@pytest.mark.cross(name=list(KERNELS), by=["characters", "words"], elsewhere=[("name", "by")])
@pytest.mark.quick(1)
def test_values_equal_an_enumeration_whatever_the_padding(name, by, many_classes):
    kernel, exact = KERNELS[name]
    X, Z = (
        kx.strings.encode(t if by == "characters" else map(list, t), by=by) for t in (TRAIN, TEST)
    )
    assert len(X.classes) > 1
    assert_close(kx.gram(kernel, Z, X), enumerated(exact, TEST, TRAIN), rtol=1e-5)
    assert kernel(X[0], Z[1]) == pytest.approx(exact(TRAIN[0], TEST[1]), rel=1e-5)
    diagonal = kx.gram_operator(kernel, X, mode="streamed").diagonal()
    assert_close(diagonal, [exact(s, s) for s in TRAIN], rtol=1e-5)


def test_cat_and_car():
    X = kx.strings.encode(pd.Series(["cat", "car"], index=[5, 3]))

    def values(decay):
        kernel = kx.strings.Subsequence(2, decay=decay)
        return jnp.stack([kx.gram(k, X)[0, 1] for k in (kernel, kernel.normalize())])

    assert_close(jax.jit(values)(0.6), [0.6**4, 1 / 2.36], rtol=1e-5)
    assert_close(jax.jit(jax.jacrev(values))(0.6), [4 * 0.6**3, -1.2 / 2.36**2], rtol=1e-4)


def test_one_long_string_pads_no_other(tune):
    rng = np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), n)) for n in [20] * 150 + [60_000]
    ]
    X, counts = kx.strings.encode(texts), [collections.Counter(substrings(t, 4)) for t in texts]
    assert sum(part.symbols.size for part in X.classes) < 1.1 * sum(map(len, texts))
    rows = np.array([150, 3, 150, *range(140)])
    gram = kx.gram_operator(kx.strings.Spectrum(4), X, mode="streamed").rows(rows)
    expected = [[sum(n * b[key] for key, n in a.items()) for a in counts] for b in counts]
    np.testing.assert_array_equal(gram.dense(), np.array(expected)[rows])


def test_a_composite_on_strings_beside_a_table(many_classes):
    def same_start(x, z):
        return jnp.all(x.symbols[0] == z.symbols[0]) * (x.length > 0) * (z.length > 0) * 1.0

    on_text = kx.strings.Spectrum(2).normalize() + same_start
    kernel = on_text.warp(lambda x: x["text"]) * kx.Linear().warp(lambda x: x["size"])

    def exact(s, t):
        own = spectrum(s, t) / max(spectrum(s, s) * spectrum(t, t), 1) ** 0.5
        return (own + (s[:1] == t[:1] != "")) * len(s) * len(t) / 25

    X, Z = (
        {"text": kx.strings.encode(t), "size": [[len(s) / 5] for s in t]} for t in (TRAIN, TEST)
    )
    y = np.array([1, -1, 1, -1, 1, -1, -1, 1, 1])
    peer = SVC(kernel="precomputed", tol=1e-8).fit(enumerated(exact, TRAIN, TRAIN), y)
    scores = kx.svm(kernel, X, y, solver=kx.WorkingSet(tol=1e-5)).compact()(Z)
    assert_close(scores, peer.decision_function(enumerated(exact, TEST, TRAIN)), atol=1e-3)


@pytest.mark.quick(1)
@pytest.mark.cross(
    solver=["Newton", "SDCA", "SAGA", "WorkingSet", "ProjectedGradient"],
    form=["exact", "centres"],
)
def test_every_solver_takes_strings(solver, form):
    X, y = kx.strings.encode(TRAIN), np.array([1, -1, 1, -1, 1, -1, -1, 1, 1])
    kernel = kx.strings.Spectrum(2)
    kernel = kernel if form == "exact" else kx.features.Nystrom.uniform(kernel, X, 9)
    K = enumerated(spectrum, TRAIN, TRAIN)
    with jax.enable_x64():
        exact = kx.solve(K, y, kx.SquaredHinge(), reg=5.0, solver=kx.Newton()).coef
    model = kx.fit(kernel, X, y, kx.SquaredHinge(), reg=5.0, solver=getattr(kx, solver)(tol=1e-6))
    expected = enumerated(spectrum, TEST, TRAIN) @ np.asarray(exact)
    assert_close(model(kx.strings.encode(TEST)), expected, atol=5e-3)


def test_gradient_of_a_streamed_fit_in_the_decay_and_a_closure(many_classes):
    X, y = kx.strings.encode(TRAIN), np.arange(9.0)

    def first(t):
        kernel = kx.strings.Subsequence(1, decay=t) + (lambda x, z: t * x.length * z.length / 50)
        return kx.ridge(kernel, X, y, reg=1.0, mode="streamed").coef[0]

    def exact(t):
        K = enumerated(
            lambda a, b: subsequence(a, b, 1, t) + t * len(a) * len(b) / 50, TRAIN, TRAIN
        )
        return np.linalg.solve(K + np.eye(9), y)[0]

    expected = (exact(0.5 + 1e-6) - exact(0.5 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(first))(0.5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kx.strings.encode("text"), r"use \[text\]"),
        (lambda: kx.strings.encode(["a", np.nan]), r"texts\[1\] is nan"),
        (lambda: kx.gram(kx.strings.Spectrum(2), ["ab"]), "kx.strings.encode"),
        (lambda: kx.gram(kx.strings.Spectrum(2), [[1.0]]), "kx.strings.encode"),
        (lambda: kx.gram(kx.RBF(), kx.strings.encode(["a"])), "RBF takes arrays"),
        (
            lambda: kx.gram(
                kx.strings.Spectrum(1),
                kx.strings.encode(["a"]),
                kx.strings.encode(["a"], by="words"),
            ),
            "X has characters and Z has words",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
