"""The result of every solver."""

from typing import Any

import jax
import numpy as np
from jax import Array

from kernax._data.arguments import show, show_status
from kernax._data.padding import resized
from kernax._loop.iteration import History
from kernax._loop.outcome import Outcome
from kernax._operators.base import Gram
from kernax._runtime.arrays import Record
from kernax._runtime.derivatives import with_value
from kernax._runtime.status import INPUTS, nan_unless
from kernax._runtime.tracing import concrete, is_traced


class Solution(Outcome, Record):
    """A solved problem.

    Attributes:
        coef: One signed coefficient for each training row, (n,) or (n, targets).
        intercept: A scalar, or one for each target. Zero unless it was fitted.
        objective: sum(weights loss) + (reg / 2) coef' K coef; for a hard margin, coef' K coef / 2.
        gap: `objective` minus the dual value, which bounds how far `objective` is from the
            optimum. Infinite if the solver found the kernel to be indefinite.
        error: The solver's own measure, which it compared with `tol`.
        steps: The steps taken.
        status: A `Status`, as an integer array.
        primal_weights: The weights on the features if the problem had features, else None.
        history: The `objective` and `gap` after each step, if the solver had `history=True`.
    """

    coef: Array
    intercept: Array
    objective: Array
    gap: Array
    error: Array
    steps: Array
    status: Array
    primal_weights: Array | None
    history: History | None = None
    _invalid: Array | None = None

    @property
    def invalid_input(self) -> Any:
        """The name of the argument behind `INVALID_INPUT`, or None. A batch has an array of them.

        "reg" also stands for `C`. Read it outside `jit`.
        """
        return np.array(INPUTS, object)[0 if self._invalid is None else np.asarray(self._invalid)]

    def __repr__(self) -> str:
        known, cause = concrete(self._invalid), ""
        if known is not None and known.dtype.kind == "i":
            cause = "".join(f" (invalid {INPUTS[place]})" for place in np.unique(known[known > 0]))
        return (
            f"Solution(status={show_status(self.status)}{cause}, steps={show(self.steps)}, "
            f"objective={show(self.objective)}, gap={show(self.gap)})"
        )


def unpadded(solution: Solution, rows: int) -> Solution:
    if len(solution.coef) == rows:
        return solution
    return solution._replace(coef=resized(solution.coef, rows))


def fitted_scores(gram: Gram, solution: Solution, wanted: Array) -> Array:
    """f on the training rows of a mask."""
    if gram.has_features and solution.primal_weights is not None:
        return gram.scores(solution.primal_weights) + solution.intercept[None]
    coef = solution.coef.reshape(len(wanted), -1)
    scores = with_value(gram._matmul_rows(wanted, coef), gram._moving._matmul_rows(wanted, coef))
    return scores.reshape(solution.coef.shape) + solution.intercept[None]


def withheld(solution: Solution, is_near: Array) -> Solution:
    """NaN in place of an answer that is far off, in values and derivatives, where none can warn."""
    if not is_traced(is_near):
        return solution
    parts = {name: getattr(solution, name) for name in ("coef", "intercept", "primal_weights")}
    parts["objective"] = solution.objective
    return solution._replace(**jax.tree.map(lambda part: nan_unless(is_near, part), parts))
