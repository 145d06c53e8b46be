"""Linear classifiers on rows of unit length: the time to a relative excess of 1e-4."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn.exceptions
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import kernax as kx
from benchmarks import data as sets
from benchmarks.harness import Table, arguments, machine, once, timed_peer

EXCESS = 1e-4
MOST_EFFORT = 2**14
TASKS: dict[str, Callable[[Path], sets.Data]] = {
    "covtype_100k": lambda at: sets.load(at, "covtype_100k").standardised(10).one_against_rest(2),
    "mnist": lambda at: sets.load(at, "mnist").one_against_rest(0, 2, 4, 6, 8),
    "news20": lambda at: sets.load_sparse(at, "news20_counts").one_against_rest(*range(10)),
}


class Method(NamedTuple):
    run: Callable[[int], Any]
    """The primal weights after some effort."""
    counts_passes: bool = True
    """If not, each unit of effort halves a tolerance."""


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    loss: str
    reg: float

    def fit(self, solver: kx.Solver | None, **limits: Any) -> kx.Model:
        loss = kx.Logistic() if self.loss == "logistic" else kx.Hinge()
        return kx.fit(kx.Linear(), self.X, self.y, loss, reg=self.reg, solver=solver, **limits)

    def in_float64(self) -> "Problem":
        return self._replace(X=self.X.astype(np.float64, copy=False))

    def objective(self, weights: Any) -> float:
        weights = np.asarray(weights, np.float64).ravel()
        margins = self.y * (self.X @ weights)
        losses = np.logaddexp(0, -margins) if self.loss == "logistic" else (1 - margins).clip(0)
        return float(losses.sum() + self.reg / 2 * weights @ weights)

    def optimum(self) -> float:
        """A dual value within 2e-6 of it."""
        with jax.enable_x64():
            solution = self.in_float64().fit(None, tol=2e-6, max_steps=10**5).solution
            assert solution.converged
            return float(solution.objective - solution.gap)


def our_methods(problem: Problem) -> dict[str, Method]:
    def run(solver: Any, passes: int) -> Any:
        return problem.fit(solver(tol=0, max_steps=passes)).primal_weights

    def by_default(steps: int) -> Any:
        return problem.fit(None, tol=0, max_steps=steps).primal_weights

    solvers = [kx.SDCA, *([kx.SAG, kx.SAGA, kx.Newton] if problem.loss == "logistic" else [])]
    named = {solver.__name__: Method(partial(run, solver)) for solver in solvers}
    return {"default": Method(by_default), **named}


def peer_methods(problem: Problem) -> dict[str, Method]:
    shared = {"C": 1 / problem.reg, "fit_intercept": False, "random_state": 0}
    wide = problem.in_float64().X  # LIBLINEAR has no float32

    def averaged(solver: str, passes: int) -> Any:
        peer = LogisticRegression(solver=solver, tol=0, max_iter=passes, **shared)
        return peer.fit(problem.X, problem.y).coef_

    def dual_logistic(passes: int) -> Any:
        options = {"solver": "liblinear", "dual": True, "tol": 1e-12, "max_iter": passes}
        return LogisticRegression(**options, **shared).fit(wide, problem.y).coef_

    def to_tolerance(peer: Any, effort: int) -> Any:
        peer.set_params(tol=2.0 ** (3 - effort), max_iter=10**6, **shared)
        return peer.fit(wide, problem.y).coef_

    if problem.loss == "hinge":  # its shrinking depends on the tolerance
        return {"LIBLINEAR dual": Method(partial(to_tolerance, LinearSVC(loss="hinge")), False)}
    primal = LogisticRegression(solver="liblinear")
    return {
        "LIBLINEAR dual": Method(dual_logistic),
        "LIBLINEAR primal": Method(partial(to_tolerance, primal), False),
        "peer SAG": Method(partial(averaged, "sag")),
        "peer SAGA": Method(partial(averaged, "saga")),
    }


def least_effort(excess: Callable[[int], float], counts_passes: bool) -> int | None:
    """Extrapolates the logarithm of the excess, and then bisects to a tenth."""
    low, high = (0, 2) if counts_passes else (0, 1)
    while (reached := excess(high)) > EXCESS:
        if high >= (MOST_EFFORT if counts_passes else 30):
            return None
        rate = math.log(excess(low) / reached) / (high - low) if low else 0
        missing = math.log(reached / EXCESS) / rate if rate > 0 else high
        more = min(max(math.ceil(missing), high // 8 + 1), 3 * high) if counts_passes else 1
        low, high = high, high + more
    while high - low > max(high // 10, 1):
        middle = (low + high) // 2
        low, high = (middle, high) if excess(middle) > EXCESS else (low, middle)
    return high


def race(name: str, problem: Problem, table: Table, args: Any) -> None:
    best, judge = problem.optimum(), problem.in_float64()
    methods = our_methods(problem) | ({} if args.no_peer else peer_methods(problem))
    for label, (method, counts_passes) in methods.items():
        if args.solvers and not any(word in label for word in args.solvers):
            continue

        @cache
        def trial(effort: int, method: Any = method) -> tuple[float, float]:
            weights, seconds = once(partial(method, effort))
            return judge.objective(weights) / best - 1, seconds

        is_ours = label in our_methods(problem)
        jax.clear_caches()
        first = f"{once(partial(method, 1))[1]:.1f}" if is_ours else ""
        effort = least_effort(lambda effort: trial(effort)[0], counts_passes)
        cells = [name, problem.loss, f"{problem.reg:g}", label, first]
        if effort is None:
            table.row(*cells, "not reached")
            continue
        excess, seconds = trial(effort)
        if seconds < 5:
            again = (once(partial(method, effort))[1] for _ in range(args.repeats))
            seconds = min(seconds, *again)
        table.row(*cells, str(effort) if counts_passes else "", f"{excess:.1e}", f"{seconds:.3f}")


def nanoseconds(method: Callable[[int], Any], rows: int) -> str:
    """For one example, without what a fit spends before its first pass."""
    method(1)
    one, six = (timed_peer(partial(method, passes))[1] for passes in (1, 6))
    return f"{(six - one) / (5 * rows) * 1e9:,.0f}"


def pass_costs(tables: list[tuple[str, Any, np.ndarray]], no_peer: bool) -> None:
    labels = ["SDCA", "SAG", "SAGA", *([] if no_peer else ["peer SAG", "peer SAGA"])]
    table = Table("ns an example", *labels, first_width=20)
    for name, X, y in tables:
        problem = Problem(X, y, "logistic", 0.01)
        methods = our_methods(problem) | peer_methods(problem)
        table.row(name, *(nanoseconds(methods[label].run, len(y)) for label in labels))


def unit_rows(args: Any) -> Iterator[tuple[str, Any, np.ndarray]]:
    if args.folder is None:
        named = {"shifted digits": sets.shifted_digits().one_against_rest(0, 2, 4, 6, 8)}
    else:
        named = {name: TASKS[name](args.folder) for name in args.tasks or TASKS}
    for name, data in named.items():
        yield name, normalize(data.X).astype(args.precision), data.y


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, list(TASKS))
    parser.add_argument("--precision", choices=["float32", "float64"], default="float32")
    parser.add_argument("--regs", nargs="+", type=float, default=[1, 0.01])
    parser.add_argument("--solvers", nargs="+", help="race only those whose name has such a word")
    parser.add_argument("--sizes", nargs="*", type=int, default=[2_000, 20_000, 200_000])
    args = parser.parse_args(argv)
    print(machine(), end="\n\n")
    with warnings.catch_warnings(), jax.enable_x64(args.precision == "float64"):
        warnings.simplefilter("ignore", kx.ConvergenceWarning)
        warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
        tables = list(unit_rows(args))
        headings = "    Loss", "reg", "          Solver", "First, s", "Passes", "Excess", "Seconds"
        table = Table("Task", *headings)
        for name, X, y in tables:
            for loss in ("logistic", "hinge"):
                for reg in args.regs:
                    race(name, Problem(X, y, loss, reg), table, args)
        if not args.solvers:
            print()
            name, X, y = tables[0]
            picks = [np.arange(size) % len(y) for size in args.sizes]
            resized = [(f"{name}, {len(rows):,}", X[rows], y[rows]) for rows in picks]
            pass_costs(tables + resized, args.no_peer)


if __name__ == "__main__":
    main()
