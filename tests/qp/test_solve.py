import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from benchmarks.qp import planted
from tests.reference import assert_close, rbf

SOLVERS = ["InteriorPoint", "PrimalDual", "ConjugateGradient", "Ellipsoid"]
Q, A = np.array([[4.0, 1], [1, 2]]), np.array([[1, 0], [-0.5, -1], [0, 1]])
INF = np.inf

# Q, c, b; then the status, x and the multipliers. All share `A`, and so one compiled program.
CASES = {
    "tight with no pull": (Q, [1, 1], [0.25, 0.5, 0.75], 0, [-1 / 7, -3 / 7], [0, 0, 0]),
    "two rows pull": (Q, [-3, 2], [0.25, 0.5, 0.75], 0, [0.25, -0.625], [3.125, 1, 0]),
    "no bound": (Q, [-3, 2], [INF] * 3, 0, [8 / 7, -11 / 7], [0, 0, 0]),
    "linear": (0 * Q, [-1, -2], [0.25, 0.5, 0.75], 0, [0.25, 0.75], [1, 0, 2]),
    "singular": ([[1, 0], [0, 0]], [1, -1], [0.25, 0.5, 0.75], 0, [-1, 0.75], [0, 0, 1]),
    "at the origin": (Q, [0, 0], [1, 1, 1], 0, [0, 0], [0, 0, 0]),
    "infeasible": (Q, [1, 1], [0, -1, 0], kx.Status.INFEASIBLE, None, None),
    "bound of -inf": (Q, [1, 1], [-INF, 1, 1], kx.Status.INFEASIBLE, None, None),
    "unbounded": ([[1, 0], [0, 0]], [0, -1], [1, 1, INF], kx.Status.UNBOUNDED, None, None),
    "saddle": ([[1, 2], [2, 1]], [0, 0], [1, 1, 1], kx.Status.NON_CONVEX, None, None),
    "NaN": (Q, [np.nan, 0], [1, 1, 1], kx.Status.INVALID_INPUT, None, None),
}


@pytest.mark.cross(solver=SOLVERS, wide=[False, True], elsewhere=[("solver", "wide")])
@pytest.mark.quick(1)
def test_each_lane_gets_its_own_outcome(solver, wide):
    with jax.enable_x64(wide):
        Qs, cs, bs = (np.array([case[k] for case in CASES.values()], float) for k in range(3))
        chosen = getattr(kx.qp, solver)()
        found = jax.jit(jax.vmap(lambda Q, c, b: kx.qp.solve(Q, c, A, b, solver=chosen)))(
            Qs, cs, bs
        )
        found = jax.device_get(found)
    for lane, (name, (*_, status, x, multipliers)) in enumerate(CASES.items()):
        assert found.status[lane] == status, name
        if x is None:
            assert np.isnan(found.x[lane]).all(), name
        else:
            assert_close(found.x[lane], x, atol=1e-3, err_msg=name)
            assert_close(found.multipliers[lane], multipliers, atol=5e-3, err_msg=name)
    assert abs(found.objective[0] + 2 / 7) < 1e-6


@pytest.mark.cross(solver=SOLVERS, form=["dense", "sparse"], elsewhere=[("solver", "form")])
@pytest.mark.quick(1)
def test_redundant_rows_at_any_scale(solver, form, x64):
    program, x, _ = planted(np.random.default_rng(0), 6, 8, 2)
    Q, c, A, b, E, e = program
    A, b = np.vstack([A, A[:3], np.zeros(6)]), np.r_[b, b[:3], 0]
    E, e = np.vstack([E, E.sum(0)]), np.r_[e, e.sum()]
    convert = scipy.sparse.csr_array if form == "sparse" else np.asarray

    def solve(unit, cost, e):
        own = convert(cost * Q / np.outer(unit, unit)), cost * c / unit, convert(A / unit), b
        return kx.qp.solve(*own, A_eq=convert(E / unit), b_eq=e, solver=getattr(kx.qp, solver)())

    for unit, cost in [
        (np.ones(6), 1),
        (np.full(6, 1e-6), 1e-9),
        (np.geomspace(1e-3, 1e5, 6), 1e6),
    ]:
        assert_close(solve(unit, cost, e).x / unit, x, atol=1e-5)
    with pytest.raises(kx.SolveError, match="infeasible") as caught:
        solve(np.ones(6), 1, e + np.array([0, 0, 1]))
    assert caught.value.status == kx.Status.INFEASIBLE


@pytest.mark.cross(
    solver=["ConjugateGradient", "PrimalDual"], rows=[None, 0], elsewhere=[("solver", "rows")]
)
@pytest.mark.quick(1)
def test_an_operator_without_constraints(solver, rows, x64):
    X, c = np.arange(40.0)[:, None], np.sin(np.arange(40))
    A, b = (None, None) if rows is None else (np.zeros((0, 40)), np.zeros(0))
    gram = kx.gram_operator(kx.RBF(0.8), X, mode="streamed")
    found = kx.qp.solve(gram, c, A, b, solver=getattr(kx.qp, solver)())
    assert_close(found.x, -np.linalg.solve(rbf(X, X, 0.8), c), atol=1e-7)


def test_the_ellipsoid_bounds_its_own_error(x64):
    for steps in (1, 2, 4):
        with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
            found = kx.qp.solve(
                Q, [-3, 2], A, [0.25, 0.5, 0.75], solver=kx.qp.Ellipsoid(max_steps=steps)
            )
        terms = max(abs(found.x @ Q @ found.x / 2), abs(found.x @ np.array([-3, 2])))
        assert 0 <= found.objective + 1.640625 <= found.error * terms


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"c": [1, 1, 1]}, r"Q has shape \(2, 2\) and c"),
        ({"A": A}, "both A and b"),
        ({"A": A, "b": [1, 1]}, "a row for each entry"),
        ({"A_eq": A, "b_eq": [1, 1, INF]}, "b_eq holds NaN or infinity"),
        ({"solver": kx.WorkingSet()}, "kx.qp.InteriorPoint"),
        ({"Q": np.eye(65), "c": np.ones(65), "solver": kx.qp.Ellipsoid()}, "at most 64"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kx.qp.solve(**{"Q": Q, "c": [1, 1], **arguments})


def test_maros_meszaros(data_folder, x64):
    paths = sorted((data_folder / "qp").glob("*.npz"))
    assert len(paths) == 25
    for path in paths:
        file = np.load(path)
        P, q, C, low, high = (file[key] for key in "PqAlu")
        fixed = low == high
        A, b = np.vstack([C[~fixed], -C[~fixed]]), np.r_[high[~fixed], -low[~fixed]]
        x = np.asarray(kx.qp.solve(P, q, A, b, A_eq=C[fixed], b_eq=low[fixed]).x)
        excess = x @ P @ x / 2 + q @ x + file["r"] - file["optimum"]
        assert abs(excess) <= 1e-6 * max(1, abs(file["optimum"])), path.name
        assert np.max([C @ x - high, low - C @ x]) <= 1e-7, path.name
        jax.clear_caches()


def summary(program, solver):
    Q, c, A, b, E, e = program
    found = kx.qp.solve(Q, c, A, b, A_eq=E, b_eq=e, solver=solver)
    parts = jnp.hstack([found.x, found.objective, found.multipliers, found.eq_multipliers])
    return jnp.sum(jnp.sin(parts))


def exact_summary(program, active):
    """The same, from the linear system of the rows that are known to hold."""
    Q, c, A, b, E, e = program
    C, Q = np.vstack([A[active], E]), (Q + Q.T) / 2
    system = np.block([[Q, C.T], [C, np.zeros((len(C), len(C)))]])
    flat = np.linalg.solve(system, np.r_[-c, b[active], e])
    x = flat[: len(c)]
    return np.sin(flat).sum() + np.sin(x @ Q @ x / 2 + c @ x)


@pytest.mark.cross(
    solver=SOLVERS,
    wide=[True, False],
    only=lambda solver, wide: wide or solver == "InteriorPoint",
    elsewhere=[("solver", "wide")],
)
@pytest.mark.quick(1)
def test_gradients_match_central_differences(solver, wide):
    rng = np.random.default_rng(1)
    program, _, y = planted(rng, 5, 6, 1)
    program[3][np.flatnonzero(y == 0)[0]] = INF
    with jax.enable_x64(wide):
        gradient = jax.device_get(jax.jit(jax.grad(summary))(program, getattr(kx.qp, solver)()))
    for k, part in enumerate(program):
        step = rng.standard_normal(part.shape)
        ends = [[*program[:k], part + h * step, *program[k + 1 :]] for h in (1e-6, -1e-6)]
        expected = (exact_summary(ends[0], y > 0) - exact_summary(ends[1], y > 0)) / 2e-6
        assert np.sum(gradient[k] * step) == pytest.approx(expected, rel=1e-5 if wide else 5e-3)


def test_second_derivative_through_repeated_rows(x64):
    def first(t):
        rows, b = np.vstack([A, A]), jnp.tile(jnp.array([t, 0.5, 0.75]), 2)
        return kx.qp.solve(Q * (1 + t), [-3, 2], rows, b).objective

    def exact(t):
        x = np.array([t, -0.5 - t / 2])
        return (1 + t) * x @ Q @ x / 2 + x @ [-3, 2]

    expected = (exact(0.251) - 2 * exact(0.25) + exact(0.249)) / 1e-6
    assert jax.jit(jax.hessian(first))(0.25) == pytest.approx(expected, rel=1e-5)


def test_a_failed_lane_has_a_nan_derivative_even_if_it_is_kept():
    def first(b):
        return kx.qp.solve(Q, [-3, 2], A, b, keep_unconverged=True).x[0]

    slopes = jax.jit(jax.vmap(jax.grad(first)))(np.array([[0.25, 0.5, 0.75], [0, -1, 0]]))
    assert_close(slopes[0], [1, 0, 0], atol=1e-4)
    assert np.isnan(slopes[1]).all()


def test_gradient_through_an_operator(x64):
    X, c = np.arange(12.0)[:, None], np.sin(np.arange(12))

    def first(scale):
        gram = kx.gram_operator(kx.RBF(scale), X, mode="streamed")
        solver = kx.qp.ConjugateGradient()
        return kx.qp.solve(gram, c, A_eq=np.ones((1, 12)), b_eq=[1], solver=solver).x[0]

    def exact(scale):
        system = np.pad(rbf(X, X, scale), (0, 1), constant_values=1)
        system[-1, -1] = 0
        return np.linalg.solve(system, np.r_[-c, 1])[0]

    expected = (exact(0.8 + 1e-6) - exact(0.8 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(first))(0.8) == pytest.approx(expected, rel=1e-5)


@pytest.mark.cross(shift=[30, 1e3, 1e4], rows=["general", "box"], wrap=[lambda fn: fn, jax.jit])
@pytest.mark.quick(1)
def test_an_optimum_far_from_zero(shift, rows, wrap, x32):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        root, x = rng.standard_normal((8, 8)), rng.standard_normal(8)
        Q, A = root @ root.T / 8 + np.eye(8), rng.standard_normal((12, 8))
        offset = np.full(8, float(shift))
        if rows == "box":
            A, offset[2:] = np.vstack([np.eye(8), -np.eye(8)]), 0
        is_active, x = np.isin(np.arange(len(A)), [0, 2, 11]), x + offset
        b = A @ x + np.where(is_active, 0, rng.uniform(0.2, 2, len(A)))
        c = -Q @ x - A.T @ (is_active * rng.uniform(0.2, 2, len(A)))
        solution = wrap(kx.qp.solve)(Q, c, A, b)
        assert solution.converged
        assert_close(solution.x, x, atol=2e-3 + 2e-6 * shift, rtol=0)


def test_bounds_that_are_rounding_beside_ordinary_ones(x64):
    A = np.vstack([np.eye(2), -np.eye(2)])
    solution = kx.qp.solve(1e-3 * np.eye(2), [-1, -1], A, [10, 20, 1e-15, 1e-15])
    assert_close(solution.x, [10, 20], atol=1e-6)


@pytest.mark.quick(1)
@pytest.mark.parametrize(("size", "count"), [(4, 7), (20, 27), (40, 3), (4, 0)])
def test_a_batch_that_runs_in_groups_keeps_its_lanes_apart(size, count):
    """The nearest point below some bounds. The first lane's are not numbers."""
    points, bounds = np.random.default_rng(0).standard_normal((2, count, size))
    bounds[:1] = np.nan

    def nearest(point, bound):
        return kx.qp.solve(np.eye(size), -point, np.eye(size), bound).x

    found, pull_back = jax.vjp(jax.jit(jax.vmap(nearest)), points, bounds)
    assert np.isnan(found[:1]).all()
    assert_close(found[1:], np.minimum(points, bounds)[1:], atol=1e-3)
    assert_close(pull_back(np.ones_like(found))[0][1:], (points < bounds)[1:], atol=1e-3)
