"""Many small quadratic programs under `vmap`, beside qpax and a loop over PIQP."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import kernax as kx
from benchmarks.harness import installed, timed, timed_peer
from benchmarks.report import Peer, Result, run

# qpax hangs on the larger size in float64, on two cores.
CASES = [((10, 20, 2), "float32"), ((10, 20, 2), "float64"), ((50, 100, 10), "float32")]
# For 99% of the programs, no entry of x may be further than this from the planted solution.
TARGETS = {"float32": 1e-3, "float64": 1e-6}
TOLERANCES = 10.0 ** -np.arange(2, 12)


def planted(
    rng: np.random.Generator, variables: int, inequalities: int, equalities: int
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Q, c, A, b, A_eq and b_eq, made to fit a known x and known multipliers."""
    root, A, E = (
        rng.standard_normal((n, variables)) for n in (variables, inequalities, equalities)
    )
    Q, x = root.T @ root / variables + 0.1 * np.eye(variables), rng.standard_normal(variables)
    holds, amounts = np.arange(inequalities) < variables // 2, rng.uniform(0.2, 1, inequalities)
    c = -(Q @ x + (holds * amounts) @ A + rng.standard_normal(equalities) @ E)
    return [Q, c, A, A @ x + ~holds * amounts, E, E @ x], x, holds * amounts


def with_kernax(tol: Any, Q: Any, c: Any, A: Any, b: Any, E: Any, e: Any) -> Any:
    return kx.qp.solve(Q, c, A, b, A_eq=E, b_eq=e, solver=kx.qp.InteriorPoint(tol=tol)).x


def with_qpax(backend: str, tol: Any, Q: Any, c: Any, A: Any, b: Any, E: Any, e: Any) -> Any:
    return installed("qpax").solve_qp(Q, c, E, e, A, b, solver_tol=tol, backend=backend)[0]


def with_piqp(tol: float, *parts: np.ndarray) -> np.ndarray:
    def one(Q: Any, c: Any, A: Any, b: Any, E: Any, e: Any) -> np.ndarray:
        solver = installed("piqp").DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = tol
        solver.setup(
            np.asfortranarray(Q), c, np.asfortranarray(E), e, np.asfortranarray(A), None, b
        )
        solver.solve()
        return solver.result.x.copy()

    return np.array([one(*program) for program in zip(*parts, strict=True)])


def compare(
    size: tuple[int, int, int], precision: str, args: argparse.Namespace
) -> Iterator[Result]:
    """Each solver runs at the loosest tolerance that meets the target, or else at its best."""
    rng, target = np.random.default_rng(0), TARGETS[precision]
    programs, solutions, _ = zip(
        *(planted(rng, *size) for _ in range(args.rows or 1000)), strict=True
    )
    wide = [np.stack(part) for part in zip(*programs, strict=True)]
    parts = jax.device_put([part.astype(precision) for part in wide])

    def error(x: Any) -> float:
        worst = np.nan_to_num(np.abs(np.asarray(x) - solutions).max(1), nan=1e9)
        return float(np.quantile(worst, 0.99))

    def tuned(solve: Any, parts: Any) -> Any:
        errors = {}
        for tol in TOLERANCES[: 6 if precision == "float32" else None]:
            errors[tol] = error(solve(tol, *parts))
            if errors[tol] <= target:
                break
        return partial(solve, min(errors, key=errors.__getitem__), *parts)

    def batched(solve: Any) -> Any:
        return tuned(jax.jit(jax.vmap(solve, (None, *[0] * 6))), parts)

    ours, peers = timed(batched(with_kernax), args.repeats), []
    if not args.no_peer and installed("qpax"):
        runs = [timed(batched(partial(with_qpax, backend)), args.repeats) for backend in "ei"]
        best = min(runs, key=lambda run: (max(error(run.result), target), run.later))
        peers.append(Peer("qpax", best.later, f"{error(best.result):.0e}", best.first))
    if not args.no_peer and installed("piqp"):
        x, seconds = timed_peer(tuned(with_piqp, wide))
        peers.append(Peer("PIQP", seconds, f"{error(x):.0e}"))
    work = f"{len(solutions):,} QPs, {' / '.join(map(str, size))}, {precision}"
    for peer in peers or [None]:  # type: ignore[list-item]
        yield Result(work, ours, f"{error(ours.result):.0e}", error(ours.result) <= target, peer)


def results(args: argparse.Namespace) -> Iterator[Result]:
    for size, precision in [] if args.tasks else CASES:
        with jax.enable_x64(precision == "float64"):
            rows = list(compare(size, precision, args))
        yield from rows


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"qp": results}, [], argv)


if __name__ == "__main__":
    main()
