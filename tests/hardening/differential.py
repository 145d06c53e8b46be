"""Random problems in float32 at default settings, each judged against float64.

`python -m tests.hardening.differential [MOST_ROWS]` prints the counts.
"""

import collections
import itertools
import sys
import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import kernax as kx
from tests.hardening import exact

RECIPES = "svm", "svr", "ridge", "logistic"
KERNELS = "rbf", "linear", "matern", "quadratic"
# Each shape compiles, so many problems share one. The references of large ones take longest.
PROBLEMS_OF_SHAPE = {(2, 1): 20, (7, 12): 28, (40, 3): 44, (250, 12): 36}
LARGE = {"rbf": (2000, 3), "linear": (2000, 12), "matern": (1001, 12), "quadratic": (1001, 3)}
QUERIES = 20
OUTCOMES = "right", "rough", "flagged", "silently wrong"


class Family(NamedTuple):
    recipe: str
    kernel: str
    rows: int
    features: int
    count: int


def families():
    for recipe, kernel in itertools.product(RECIPES, KERNELS):
        for shape, count in PROBLEMS_OF_SHAPE.items():
            yield Family(recipe, kernel, *shape, count)
        yield Family(recipe, kernel, *LARGE[kernel], 4 if kernel in ("rbf", "matern") else 12)
    for recipe, kernel in itertools.product(["svr", "ridge"], ["rbf", "linear"]):
        yield Family(recipe, kernel, 1, 3, 10)


class Problem(NamedTuple):
    family: Family
    rows: np.ndarray
    """The training rows, and then some queries."""
    y: np.ndarray
    reg: float
    lengthscale: float
    is_ordinary: bool
    """Whether the data is standardised, and C at most 100."""
    offsets: tuple[np.ndarray, float]
    """Added in float64 to the rows and to the targets, where that changes no model."""


def draw(family, number, seed=0):
    recipe, kernel, n, d, _ = family
    rng = np.random.default_rng([seed, RECIPES.index(recipe), KERNELS.index(kernel), n, number])
    rows, is_ordinary = rng.standard_normal((n + QUERIES, d)), number % 2 == 0
    if rng.random() < 0.3:
        rows[rng.integers(n, size=n // 3)] = rows[rng.integers(n, size=n // 3)]
    signal = np.sin(2 * rows[:n, 0]) * rng.random() + rows[:n] @ rng.standard_normal(d) / d**0.5
    y = signal + rng.choice([0, 0.1, 1]) * rng.standard_normal(n)
    if recipe in ("svm", "logistic"):
        positives = max(int(n * rng.choice([0.5, 0.5, 0.1, 0.001])), 1)
        y = np.where(np.argsort(np.argsort(y)) < positives, 1.0, -1.0)
    if d > 1 and rng.random() < 0.3:
        rows[:, -1] = 0 if is_ordinary else rng.choice([1, 1000])
    lengthscale = d**0.5 * 10 ** rng.uniform(-0.5, 0.5)
    if not is_ordinary:
        scale = 10 ** rng.uniform(-6, 6, rng.choice([1, d]))
        rows, lengthscale = rows * scale, lengthscale * rng.choice([1, scale.max(), scale.max()])
    reg = 10 ** rng.uniform(-2 if is_ordinary else -8, 2 if is_ordinary else 8)
    narrowed = (np.float32(value) for value in (rows, y, reg, lengthscale))
    may_move = kernel in ("rbf", "matern") or (kernel == "linear" and recipe != "ridge")
    sizes = may_move * np.abs(rows).max(0), (recipe == "svr") * np.ptp(y)
    offsets = (rng.choice([0, 0, 1e2, 1e5]) * size for size in sizes)
    return Problem(family, *narrowed, is_ordinary, tuple(offsets))


def scores(problem):
    (recipe, kernel, n, d, _), rows, y, reg, lengthscale, _, (shift, level) = problem
    kernel = {
        "rbf": kx.RBF(lengthscale),
        "matern": kx.Matern(lengthscale),
        "linear": kx.Linear(),
        "quadratic": kx.Polynomial(2, scale=1 / d),
    }[kernel]
    strength = {"C": 1 / float(reg)} if recipe in ("svm", "svr") else {"reg": reg}
    rows, y = np.float64(rows) + shift, np.float64(y) + level
    return np.float64(getattr(kx, recipe)(kernel, rows[:n], y, **strength)(rows)) - level


def expected(problem):
    (recipe, kernel, _, d, _), rows = problem.family, np.float64(problem.rows)
    r = cdist(rows, rows) / float(problem.lengthscale)
    if kernel == "linear":
        features = rows
    elif kernel == "quadratic":
        lifted = np.column_stack([rows / d**0.5, np.ones(len(rows))])
        features = (lifted[:, None] * lifted[..., None]).reshape(len(rows), -1)
    else:
        matern = (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)
        features = exact.features_of(np.exp(-(r**2) / 2) if kernel == "rbf" else matern)
    y, reg = np.float64(problem.y), float(problem.reg)
    return exact.scores(recipe, features, y, reg, fit_intercept=recipe != "ridge")


def judge(problem):
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            found = scores(problem)
        except (UserWarning, kx.SolveError):
            return "flagged"
    right, spread = expected(problem), np.ptp(problem.y) or np.abs(problem.y).max()
    rounding = np.finfo(np.float32).eps * np.abs(right + problem.offsets[1])  # of a float32 score
    error = np.max(np.abs(found - right) - rounding) / spread
    if error <= 2e-3:
        return "right"
    print(f"Off by {error:.1e}: {problem.family}, at reg = {problem.reg:.1e}", flush=True)
    limit = (5e-3 if problem.family.recipe == "ridge" else 2e-2) * np.abs(problem.y).max()
    return "rough" if error * spread <= limit else "silently wrong"


def run(chosen):
    """Counts by (recipe, is_ordinary, outcome)."""
    counts = collections.Counter()
    for family in chosen:
        for problem in (draw(family, number) for number in range(family.count)):
            counts[family.recipe, problem.is_ordinary, judge(problem)] += 1
    return counts


if __name__ == "__main__":
    most_rows = int(sys.argv[1]) if sys.argv[1:] else 2000
    counts = run(family for family in families() if family.rows <= most_rows)
    print("| Recipe | Data | Right | Rough | Flagged | Silently wrong |")
    for recipe, is_ordinary in itertools.product(RECIPES, [True, False]):
        cells = [counts[recipe, is_ordinary, o] for o in OUTCOMES]
        print("", recipe, "ordinary" if is_ordinary else "extreme", *cells, "", sep=" | ")
