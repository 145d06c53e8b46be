"""Values of each kernel that has a user's code, by which `load` knows that code again."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._fitting.model import Model
from kernax._kernels.base import Kernel
from kernax._kernels.functions import has_user_code
from kernax._operators.build import gram
from kernax._runtime.status import held_warnings

_FEW_ROWS, _ROWS = 4, 48
# Two kernels may agree at all the distances in a sample, so rows are added at many others.
_SHARES = 2.0 ** -np.arange(1, 17)
_STEPS = np.append(0, 2.0 ** np.arange(-12, 12))
_WIDTHS = 3, 1, 2, 5, 10, 100


def probes_of(tree: Any) -> list[np.ndarray]:
    """The Gram matrix of four centres of each model. Every file has these."""
    models = (node for node in _with_code(tree) if isinstance(node, Model))
    return [_values(model.kernel, _centres(model, _FEW_ROWS)) for model in models]


def samples_of(tree: Any) -> list[Any]:
    """For each model or kernel, a table of rows or None, and their Gram matrix or None."""
    return [_of_model(n) if isinstance(n, Model) else _of_kernel(n) for n in _with_code(tree)]


def is_as_probed(tree: Any, probes: list[np.ndarray], samples: list[Any] | None) -> bool:
    pairs = list(zip(probes, probes_of(tree), strict=True))
    for node, (rows, then) in zip(_with_code(tree), samples, strict=True) if samples else ():
        if then is not None:
            rows = _centres(node, _ROWS) if rows is None else rows
            pairs.append((then, _values(node.kernel if isinstance(node, Model) else node, rows)))
    return all(_agree(*pair) for pair in pairs)


def _agree(then: np.ndarray, now: np.ndarray) -> bool:
    """Each value is judged beside its own two rows, so that none hides behind a large one."""
    sizes = np.abs(np.nan_to_num(then.astype(float), posinf=0, neginf=0))
    roots = np.sqrt(sizes.diagonal())
    allowed = 1e-3 * np.maximum(np.outer(roots, roots), sizes) + 1e-6 * np.median(sizes)
    return bool(np.all(np.isclose(now, then, rtol=0, atol=allowed, equal_nan=True)))


def _with_code(tree: Any) -> Iterator[Any]:
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Model | Kernel)):
        is_one_model = isinstance(node, Model) and not node.solution.status.ndim
        kernel = node.kernel if is_one_model else node
        if isinstance(kernel, Kernel) and has_user_code(kernel):
            yield node


def _centres(model: Model, count: int) -> Batch:
    rows = np.linspace(0, len(model.coef) - 1, count).astype(np.int32)
    return batches.own_copy(model.centres, rows)


def _values(kernel: Kernel, rows: Batch) -> np.ndarray:
    with held_warnings():
        return np.asarray(gram(kernel, rows))


def _of_model(model: Model) -> tuple[Any, np.ndarray]:
    centres = _centres(model, _ROWS)
    if not isinstance(centres, jax.Array):
        return None, _values(model.kernel, centres)
    rows = np.asarray(centres)
    between = rows[0] + np.multiply.outer(_SHARES, rows[-1] - rows[0])
    rows = np.concatenate([rows, between.astype(rows.dtype)])
    return rows, _values(model.kernel, rows)


def _of_kernel(kernel: Kernel) -> tuple[Any, Any]:
    """There are no examples, so it gets vectors of the first length that it takes."""
    own = [size for leaf in jax.tree.leaves(kernel) for size in np.shape(leaf)[::-1] if size > 1]
    for width in dict.fromkeys([*own, *_WIDTHS]):
        start, direction = np.random.default_rng(0).random((2, width))
        rows = (start + np.outer(_STEPS / width**0.5, direction)).astype(np.float32)
        with contextlib.suppress(Exception):  # the user's code may refuse them in any way
            return rows, _values(kernel, rows)
    return None, None
