"""A Gaussian process with its data, and the choice of a route and a precision for it."""

import math
from collections.abc import Hashable
from typing import Literal, Self

import equinox as eqx
import numpy as np
from jax import Array
from jax.sharding import Mesh

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._fitting.finishing import may_finish, takes_float64
from kernax._fitting.setup import Inputs
from kernax._kernels.base import Kernel
from kernax._kernels.functions import fingerprint
from kernax._operators.base import Gram, matrix_bytes, require_memory
from kernax._operators.build import require_possible, require_shareable, unstored
from kernax._operators.factored import can_factor
from kernax._operators.streamed import Streamed
from kernax._runtime import device
from kernax._runtime.arrays import Record, is_on_host, stop_gradient, xp

RouteName = Literal["exact", "iterative", "features"]

# A variance is a small difference of large numbers. On so few rows, float64 is cheap on any device.
_FEW_ROWS = 5000
# On fewer rows, compiling the route of the features would take longer than the exact route.
_LEAST_ROWS_FOR_FEATURES = 1024
_MOST_FEATURES = 8192


class Process(Record):
    """targets = f(X) + constant + errors, where f has the covariance `kernel`. All are checked."""

    kernel: Kernel
    X: Batch
    inducing: Batch | None
    targets: Array
    """(n, outputs), less any mean that was given."""
    noise: Array
    """The variance of the errors: a scalar, or (n,)."""
    is_valid: Array
    """False if a value is wrong under `jit`, where it cannot raise."""
    has_constant: bool = eqx.field(static=True)
    """Whether there is an unknown constant, with a flat prior."""
    mode: str = eqx.field(static=True)
    route: RouteName = eqx.field(static=True, default="exact")
    is_wide: bool = eqx.field(static=True, default=False)
    """Whether its float32 data is worked on in float64."""
    mesh: Mesh | None = eqx.field(static=True, default=None)
    version: Hashable = eqx.field(static=True, default=None)

    @property
    def count(self) -> int:
        return len(self.targets)

    @property
    def dtype(self) -> np.dtype:
        return self.targets.dtype

    def planned(self) -> Self:
        """With the route and the precision that suit its size, its `mode` and its `mesh`."""
        own = self._replace(route=self._best_route())
        is_cheap = own.route == "features" or (own.route == "exact" and own.count <= _FEW_ROWS)
        return own._replace(is_wide=is_cheap and own.may_widen())

    def _best_route(self) -> RouteName:
        sides, mode = (self.X,), self.mode
        if self.mesh is not None:
            require_shareable(sides, mode)
        if mode != "auto":
            require_possible(self.kernel, sides, "streamed" if mode == "dense" else mode)
        if self.inducing is not None or mode == "factored":
            width = self._width() if self.inducing is None else batches.size(self.inducing)
            remedy = 'Use fewer inducing points or features, or mode="streamed".'
            require_memory((width, 12 * width), self.dtype, remedy)
            return "features"
        if mode == "dense":
            require_memory((self.count, 4 * self.count), self.dtype)
            return "exact"
        if mode != "auto":
            return "iterative"
        is_tall = self.count > _LEAST_ROWS_FOR_FEATURES and can_factor(self.kernel, self.X)
        if is_tall and self._width() < min(self.count // 2, _MOST_FEATURES):
            return "features"
        size = matrix_bytes((self.count, self.count), self.dtype)
        return "exact" if self.mesh is None and size <= device.dense_room() else "iterative"

    def _width(self) -> int:
        features = eqx.filter_eval_shape(type(self.kernel)._feature_rows, self.kernel, self.X)
        return int(features.shape[1])

    def may_widen(self) -> bool:
        inputs = Inputs(self.kernel, self.X, ())
        return may_finish(inputs, {"mode": self.mode, "mesh": self.mesh}) and takes_float64(inputs)

    def current(self) -> Self:
        """With the fingerprint that a user's function has now."""
        return self._replace(version=fingerprint(self.kernel, batches.example_type(self.X)))

    # The rest is for use on the host, or inside a program.

    def operator(self, *sides: Batch) -> Gram:
        """The kernel's values between these batches, unstored."""
        if is_on_host():
            return Streamed.build_on_host(self.kernel, sides, self.version)
        is_wanted = self.mode == "fused" or (self.mode == "auto" and device.tuning().fused)
        fuse = is_wanted and self.route == "iterative" and not self.is_wide
        return unstored(self.kernel, sides, version=self.version, mesh=self.mesh, fuse=fuse)

    def noises(self) -> Array:
        return xp.broadcast_to(self.noise, (self.count,))

    def sides(self) -> Array:
        """The targets, and a last column for the constant, which is 0 if there is none."""
        ones = xp.full((self.count, 1), self.has_constant, self.dtype)
        return xp.concatenate([self.targets, ones], 1)


def rounding(diagonal: Array, pivots: Array) -> Array:
    """An estimate of the relative error in the squared pivots of a Cholesky factor."""
    share = stop_gradient(xp.max(diagonal / pivots**2))
    return share * (math.sqrt(len(pivots)) * float(xp.finfo(pivots.dtype).eps))
