"""The top eigenpairs of a symmetric operator, by block Lanczos with thick restarts."""

import abc
import contextlib
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np
import scipy.linalg
from jax import Array

from kernax._geometry.outcome import refusal
from kernax._geometry.route import routed_loop
from kernax._linalg import blas
from kernax._linalg.krylov import solve_or_nan
from kernax._linalg.noise import gumbel_noise
from kernax._linalg.products import dot
from kernax._loop import driver
from kernax._loop.iteration import Iteration, Limits, SolverState
from kernax._operators.base import require_memory
from kernax._runtime import lapack
from kernax._runtime.arrays import Record, either, is_on_host, xp
from kernax._runtime.derivatives import constant, push_forward
from kernax._runtime.programs import program, stage
from kernax._runtime.status import or_nan
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import concrete, is_traced

_BLOCKS = 6
_KEPT_BLOCKS = 3
_THREADED_ORDER = 512
_NEAR = 10


class Operator(Record):
    size: int = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)

    @abc.abstractmethod
    def __call__(self, matrix: Array) -> Array: ...

    @property
    @abc.abstractmethod
    def noise(self) -> Array:
        """The rounding in a product with a unit vector. An eigenvalue below it counts as 0."""

    @property
    def usual_tol(self) -> float:
        return tolerances(self.dtype).eigenvector


class Eigenpairs(NamedTuple):
    status: Array
    steps: Array
    error: Array
    values: Array
    """Descending. One that is negative, or lost in rounding, is 0 and has a vector of zeros."""
    vectors: Array
    """Their `leading_signs` are positive."""


def top_eigenpairs(
    operator: Operator, count: int, is_valid: Array, tol: Any, max_steps: Any, progress: bool
) -> Eigenpairs:
    width = min(_BLOCKS * _block_width(count), operator.size)
    require_memory((operator.size, 4 * width), operator.dtype, "Use fewer components.")
    found = _iterate(*constant((_Lanczos(count, tol, max_steps), operator, is_valid)), progress)
    if not is_traced(operator):
        return found
    return Eigenpairs(*found[:3], *_differentiable(operator, found[3:]))


@routed_loop
def _iterate(solver: "_Lanczos", operator: Operator, is_valid: Array, progress: bool) -> Eigenpairs:
    run = driver.drive(solver, operator, _begin(solver, operator, is_valid), progress=progress)
    pairs = _conclude(operator, run, solver.count, concrete(run.status) is None)
    return Eigenpairs(run.status, run.steps, run.state.error, *pairs)


def _block_width(count: int) -> int:
    return max(count + 6, 16)


def leading_signs(columns: Array) -> Array:
    """The sign of the first entry that is within 0.1% of the greatest magnitude."""
    sizes = xp.abs(columns)
    leader = xp.argmax(sizes >= 0.999 * xp.max(sizes, 0, keepdims=True), 0)
    return xp.sign(columns[leader, xp.arange(len(leader))])


class _Basis(NamedTuple):
    """Ritz vectors, best first. Unused columns are 0, and last."""

    vectors: Array
    images: Array
    values: Array
    residuals: Array
    blocks: Array


class _Lanczos(Iteration):
    count: int = eqx.field(static=True)

    _patience: ClassVar[int] = 8

    def __init__(self, count: int, tol: Any, max_steps: Any) -> None:
        super().__init__(tol=tol, max_steps=max_steps)
        self.count = count

    def _limits(self, problem: Operator) -> Limits:
        return self._limits_or(problem, tol=problem.usual_tol, max_steps=2000)

    def start(self, problem: Operator) -> SolverState:
        size, dtype, block = problem.size, problem.dtype, _block_width(self.count)
        if size <= 2 * _BLOCKS * block:  # then one block spans everything
            first, zeros = xp.eye(size, dtype=dtype), xp.zeros((size, size), dtype)
        else:
            first = (gumbel_noise(0, size * block, dtype) - np.euler_gamma).reshape(size, block)
            zeros = xp.zeros((size, _BLOCKS * block), dtype)
        basis = _Basis(zeros, zeros, zeros[0], first, xp.int32(0))
        return SolverState(zeros[0], xp.array(xp.inf), memory=basis)

    def step(self, problem: Operator, state: SolverState) -> SolverState:
        vectors, images, _, residuals, blocks = state.memory
        block = residuals.shape[1]
        if block == problem.size:
            vectors = xp.eye(block, dtype=vectors.dtype)
            images = problem(vectors)
        else:
            blocks = xp.where(blocks == _BLOCKS, _KEPT_BLOCKS, blocks)
            vectors, images = (_first_blocks(part, blocks, block) for part in (vectors, images))
            new = _orthonormal(_orthonormal(residuals, vectors, 1e-3), vectors, 0.25)
            vectors, images = xp.hstack([vectors, new]), xp.hstack([images, problem(new)])

        projected, width = dot(vectors.T, images), vectors.shape[1]
        is_unused = xp.all(vectors == 0, 0)
        last = -2 * xp.max(xp.sum(xp.abs(projected), 0)) - problem.noise
        values, rotation = _eigh(-projected - xp.diag(xp.where(is_unused, last, 0)))
        is_used = xp.arange(width) < width - xp.sum(is_unused)
        values, rotation = xp.where(is_used, -values, 0), xp.where(is_used[None], rotation, 0)
        vectors, images = dot(vectors, rotation), dot(images, rotation)
        residuals = images[:, :block] - values[None, :block] * vectors[:, :block]

        # What lies along the basis is rounding, which no step could remove.
        residuals = residuals - dot(vectors, dot(vectors.T, residuals))
        tol = self._limits(problem).tol
        basis = _Basis(vectors, images, values, residuals, blocks + 1)
        error = _error(problem, basis, self.count, tol)
        return SolverState(values, error, memory=basis, floor=10 * tol)


def _error(operator: Operator, basis: _Basis, count: int, tol: Any) -> Array:
    """Each residual is divided by what is allowed, or its square could underflow."""
    tol = xp.maximum(tol, 1e-30).astype(operator.dtype)
    allowed = tol * xp.abs(basis.values[:count]) + operator.noise
    return tol * xp.max(xp.linalg.norm(basis.residuals[:, :count] / allowed[None], axis=0))


def _first_blocks(basis: Array, blocks: Array, block: int) -> Array:
    """A compiled loop needs one shape, so there the other columns stay, as zeros."""
    if is_on_host():
        return basis[:, : blocks * block]
    is_kept = xp.arange(basis.shape[1] - block, dtype=xp.int32) < blocks * block
    return xp.where(is_kept[None], basis[:, :-block], 0)


def _eigh_on_host(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not np.isfinite(matrix).all():
        return matrix[0] * np.nan, matrix * np.nan
    with blas.one_thread() if len(matrix) < _THREADED_ORDER else contextlib.nullcontext():
        return scipy.linalg.eigh((matrix + matrix.T) / 2, check_finite=False, driver="evd")


_eigh = either(_eigh_on_host, lapack.eigh)


def _orthonormal(block: Array, basis: Array, least: float) -> Array:
    """What `block` adds to the basis. A direction whose square is below `least` becomes 0."""
    block = block / xp.maximum(xp.max(xp.abs(block), 0, keepdims=True), xp.finfo(block.dtype).tiny)
    block = block / xp.maximum(xp.linalg.norm(block, axis=0, keepdims=True), 1)
    block = block - dot(basis, dot(basis.T, block))
    values, axes = _eigh(dot(block.T, block))
    return dot(block, xp.where(values[None] <= least, 0, axes / xp.sqrt(values)[None]))


@stage
def _begin(solver: _Lanczos, operator: Operator, is_valid: Array) -> driver.Run:
    return driver.begin(solver, operator, solver.start(operator), is_valid)


@stage
def _conclude(
    operator: Operator, run: driver.Run, count: int, is_silent: bool
) -> tuple[Array, Array]:
    values, vectors = run.state.memory.values[:count], run.state.memory.vectors[:, :count]
    is_null = values <= 4 * operator.noise + 64 * xp.finfo(values.dtype).eps * values[0]
    signs = xp.where(is_null, 0, leading_signs(vectors))
    status, tol = run.status, operator.usual_tol
    if is_silent:
        status = refusal(status, _error(operator, run.state.memory, count, tol) <= _NEAR * tol)
    return or_nan(status, xp.where(is_null, 0, values)), or_nan(status, vectors * signs[None])


@eqx.filter_custom_jvp
def _differentiable(_operator: Operator, pairs: tuple[Array, Array]) -> tuple[Array, Array]:
    return pairs


@_differentiable.def_jvp
@program
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Outside the wanted vectors this solves a linear system, so ties there do no harm."""
    operator = primals[0]
    values, vectors = _differentiable(*primals)
    pushed = push_forward(lambda moved: moved(vectors), operator, tangents[0])[1]
    within = dot(vectors.T, pushed)
    gaps = values[None] - values[:, None]
    is_tied = xp.abs(gaps) <= 4 * operator.noise
    turned = dot(vectors, xp.where(is_tied, 0, within / xp.where(is_tied, 1, gaps)))

    def outside(value: Array, right_side: Array) -> Array:
        def beside(v: Array) -> Array:
            return v - dot(vectors, dot(v, vectors))

        def apply(v: Array) -> Array:
            return v - beside(operator(beside(v)[:, None])[:, 0]) * inverse

        inverse = xp.where(value > 0, 1 / xp.where(value > 0, value, 1), 0)
        return solve_or_nan(apply, beside(right_side) * inverse)

    left = jax.vmap(outside, (0, 1), 1)(values, pushed)
    return (values, vectors), (xp.diagonal(within), turned + left)
