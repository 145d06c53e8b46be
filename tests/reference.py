"""Data, and float64 answers that share no code with kernax."""

import contextlib
import re

import jax
import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist


def assert_close(found, expected, *tolerances, **options):
    """NumPy's own check takes NaN to equal NaN, so two failed fits would pass it."""
    __tracebackhide__ = True
    np.testing.assert_allclose(found, expected, *tolerances, equal_nan=False, **options)  # noqa: TID251


def table(rows=60, features=5, seed=0):
    """Values that float32 holds exactly, so that both precisions see one problem."""
    values = np.random.default_rng(seed).standard_normal((rows, features))
    return values.astype(np.float32).astype(np.float64)


def targets(X, seed=1):
    noise = np.random.default_rng(seed).standard_normal(len(X))
    return np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.3 * noise + 0.5


def labels(X, seed=1):
    return np.where(targets(X, seed) > 0.5, 1.0, -1.0)


def uneven_weights(rows, seed=2):
    return np.random.default_rng(seed).choice([0.0, 0.5, 1.0, 2.0], rows)


def rbf(X, Z, lengthscale=1.0):
    return np.exp(-cdist(X / lengthscale, Z / lengthscale, "sqeuclidean") / 2)


def ridge(K, y, reg, weights=None, fit_intercept=False):
    """From the optimality conditions W (K coef + b - y) + reg coef = 0 and sum(coef) = 0."""
    n = len(K)
    W = np.diag(np.ones(n) if weights is None else weights)
    A, right = W @ K + reg * np.eye(n), W @ y
    if not fit_intercept:
        return np.linalg.solve(A, right), np.zeros(y.shape[1:])
    A = np.block([[A, W.sum(1, keepdims=True)], [np.ones((1, n)), np.zeros((1, 1))]])
    answer = np.linalg.solve(A, np.concatenate([right, np.zeros((1, *y.shape[1:]))]))
    return answer[:n], answer[n]


def box_qp(Q, target, lower, upper, rows=None, totals=None):
    """min x'Qx / 2 - target'x on a box, with rows @ x = totals, by an interior-point method.

    Returns x and the multipliers of the equations.
    """
    rows = np.zeros((0, len(Q))) if rows is None else np.atleast_2d(rows)
    totals = np.zeros(len(rows)) if totals is None else totals
    live, answer = lower < upper, lower.astype(float)
    Q, target, lower, upper = Q[np.ix_(live, live)], target[live], lower[live], upper[live]
    A, x, levels = rows[:, live], (lower + upper) / 2, np.zeros(len(rows))
    below, above = x - lower, upper - x
    push, pull = np.ones(len(x)), np.ones(len(x))
    for _ in range(200):
        mu = 0.2 * (below @ push + above @ pull) / (2 * len(x))
        if mu < 1e-15 * np.max(upper - lower):
            break
        system = np.block(
            [[Q + np.diag(push / below + pull / above), A.T], [A, np.zeros((len(A), len(A)))]]
        )
        gradient = Q @ x - target + A.T @ levels - mu / below + mu / above
        step = scipy.linalg.lu_solve(
            scipy.linalg.lu_factor(system), -np.append(gradient, A @ x - totals)
        )
        dx = step[: len(x)]
        d_push, d_pull = (mu - push * dx) / below - push, (mu + pull * dx) / above - pull
        shrink = np.max(-np.hstack([dx / below, -dx / above, d_push / push, d_pull / pull]))
        t = 1 if shrink < 0.95 else 0.95 / shrink
        x, below, above = x + t * dx, below + t * dx, above - t * dx
        push, pull, levels = push + t * d_push, pull + t * d_pull, levels + t * step[len(x) :]
    answer[live] = x
    return answer, levels


def svm(K, y, C, weights=None, fit_intercept=True):
    bound = C * y * (1 if weights is None else weights)
    rows = np.ones(len(y)) if fit_intercept else None
    coef, levels = box_qp(K, y, np.minimum(bound, 0), np.maximum(bound, 0), rows)
    return coef, levels.sum()


def svr(K, y, C, epsilon, weights=None, fit_intercept=True):
    bound, zeros = C * (np.ones(len(y)) if weights is None else weights), np.zeros(len(y))
    beta, levels = box_qp(
        np.tile(K, (2, 2)),
        np.append(y - epsilon, y + epsilon),
        np.append(zeros, -bound),
        np.append(bound, zeros),
        np.ones(2 * len(y)) if fit_intercept else None,
    )
    return beta.reshape(2, -1).sum(0), levels.sum()


def central_difference(fn, at, step=1e-5):
    return (fn(at + step) - fn(at - step)) / (2 * step)


def temporary_bytes(fn, *shapes):
    """The scratch memory that XLA plans for `fn` on float32 arrays of these shapes."""
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(fn).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@contextlib.contextmanager
def compilations():
    """Collects an entry for each program that XLA compiles."""
    seen = []

    def listen(event, *_, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def loop_body(program, trips):
    """The lines of compiled HLO in the loops that make this many trips, and in all they call."""
    computations = dict(re.findall(r"^(%\S+) .*? \{\n(.*?)^\}", program, re.MULTILINE | re.DOTALL))
    waiting = re.findall(rf'body=(%[\w.-]+).*"known_trip_count":{{"n":"{trips}"}}', program)
    lines = []
    while waiting:
        body = computations.pop(waiting.pop(), "")
        waiting += re.findall(r"(?:calls|body|condition|to_apply)=(%[\w.-]+)", body)
        lines += body.splitlines()
    return lines
