"""A stationary kernel whose spectrum is a mixture of Gaussians."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_numbers, require_finite, whole_number
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Example, Numbers
from kernax._kernels.base import as_table
from kernax._kernels.stationary import RBF, Stationary, for_features, near_zero

_MOST_ROWS, _MOST_FREQUENCIES = 1024, 8192


class SpectralMixture(Stationary):
    """sum_q weights_q RBF(lengthscale_q)(x, z) prod_j cos(2 pi frequencies_qj (x_j - z_j)).

    Each component is a wave that keeps its phase for about a length scale. A fit only refines the
    frequencies, so start from `from_data`. It is meant for a few features, such as time.

    Args:
        weights: The variance of each of the q components, at least 0, (q,).
        frequencies: In cycles for each unit of x, at least 0: (q,), or (q, features).
        lengthscale: Above 0: a scalar, (q,), or (q, features).

    Raises:
        ValueError: If a value is out of range, or the numbers of components differ.

    References:
        Wilson and Adams (2013), Gaussian process kernels for pattern discovery and extrapolation.

    >>> print(f"{kx.SpectralMixture([2.0], [0.5], 100.0)([0.0], [1.0]):.2f}")
    -2.00
    """

    lengthscale: Array = leaf("lengthscale", "positive", axes=2)
    weights: Array = leaf("weights", "non-negative", axes=1)
    frequencies: Array = leaf("frequencies", "non-negative", axes=2)
    _reads_sparse = False

    def __init__(self, weights: Numbers, frequencies: Numbers, lengthscale: Numbers = 1.0) -> None:
        super().__init__(lengthscale)
        self.weights, self.frequencies = weights, frequencies  # type: ignore[assignment]

    def __check_init__(self) -> None:
        shapes = self.weights.shape, self.frequencies.shape, self.lengthscale.shape
        if not shapes[0] or shapes[1][:1] != shapes[0] or shapes[2][:1] not in ((), shapes[0]):
            raise ValueError(
                f"weights, frequencies and lengthscale have the shapes {shapes}. Give each a "
                "first axis with an entry for each component."
            )

    @classmethod
    def from_data(cls, X: Numbers, y: Numbers, count: int = 4) -> Self:
        """One component for a trend, and the others at the highest peaks of the periodogram.

        Args:
            X: The rows, (n, features). They need not be evenly spaced.
            y: Their targets, (n,).
            count: The number of components.

        Returns:
            A `SpectralMixture` to start `kx.gp.fit` from.

        Raises:
            ValueError: If `X` or `y` has a wrong shape, or is not finite.
        """
        rows, targets = (np.asarray(as_numbers(*own), np.float64) for own in ((X, "X"), (y, "y")))
        if rows.ndim != 2 or targets.shape != rows.shape[:1] or not rows.size:
            raise ValueError(
                f"X and y have the shapes {rows.shape} and {targets.shape}. Give them the shapes "
                "(rows, features) and (rows,)."
            )
        require_finite((rows, targets), "X or y")
        some = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
        ranges, grids = np.ptp(rows, axis=0), [_frequency_grid(column) for column in rows.T]
        ranges, rows, targets = np.where(ranges > 0, ranges, 1), rows[some], targets[some]
        rows = rows - rows.mean(0)
        left = _less_fit(np.hstack([rows / ranges, (rows / ranges) ** 2]), targets)
        weights, frequencies = [np.var(targets - left)], [np.zeros(len(ranges))]
        for _ in range(whole_number(count, "count") - 1):
            peaks = [_highest_peak(*own, left) for own in zip(rows.T, grids, strict=True)]
            column = np.argmax([power for power, _ in peaks])
            frequencies.append(peaks[column][1] * (np.arange(len(ranges)) == column))
            angles = 2 * np.pi * rows @ frequencies[-1]
            rest = _less_fit(np.stack([np.cos(angles), np.sin(angles)], 1), left)
            weights, left = [*weights, np.var(left - rest)], rest
        lengths = np.tile(ranges / 2, (count, 1))
        return cls(np.array(weights) + 1e-3 * (np.var(targets) or 1), frequencies, lengths)

    def _components(self, table: Any) -> list[tuple[Array, RBF, Array]]:
        """For each, its weight, its envelope, and the angle of each entry of `table`."""
        lengths = self.lengthscale
        lengths = lengths if lengths.ndim else jnp.broadcast_to(lengths, self.weights.shape)
        found = []
        for weight, frequency, length in zip(self.weights, self.frequencies, lengths, strict=True):
            cycles = table * for_features(frequency, "frequencies", table).reshape(1, -1)
            angles = 2 * jnp.pi * (cycles - jnp.round(cycles))
            found.append((weight.astype(table.dtype), RBF(length), angles))
        return found

    def __call__(self, x: Example, z: Example) -> Array:
        x, z = near_zero(x, z)
        return self.pairwise(x[None], z[None])[0, 0]

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        tables = [as_table(side, self) for side in sides]
        by_component = []
        for own in zip(*map(self._components, tables), strict=True):
            waves = [(jnp.cos(angles), jnp.sin(angles)) for *_, angles in own]
            by_component.append(zip(own[0][1]._encode(*tables), waves, strict=True))
        return tuple(zip(*by_component, strict=True))

    def _block(self, a: Batch, b: Batch) -> Array:
        total: Any = 0
        for (weight, envelope, _), *both in zip(self._components(a[0][1][0]), a, b, strict=True):
            (x, (cos_x, sin_x)), (z, (cos_z, sin_z)) = both
            waves = cos_x.T[:, :, None] * cos_z.T[:, None] + sin_x.T[:, :, None] * sin_z.T[:, None]
            total += weight * envelope._block(x, z) * jnp.prod(waves, 0)
        return total

    def _diagonal(self, a: Batch) -> Array:
        ones = super()._diagonal(a)
        return jnp.sum(self.weights).astype(ones.dtype) * ones


def _frequency_grid(column: np.ndarray) -> np.ndarray:
    """From one cycle over the range to Nyquist's limit for the usual gap."""
    if len(values := np.unique(column)) < 3:
        return np.zeros(1)
    lowest = 1 / np.ptp(values)
    count = min(2 / (lowest * np.median(np.diff(values))), _MOST_FREQUENCIES)
    return lowest * np.arange(4, max(count, 5)) / 4


def _highest_peak(column: np.ndarray, grid: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    powers = np.abs(np.exp(2j * np.pi * np.outer(grid, column)) @ y)
    return powers.max(), grid[powers.argmax()]


def _less_fit(columns: np.ndarray, y: np.ndarray) -> np.ndarray:
    table = np.column_stack([np.ones(len(y)), columns])
    return y - table @ np.linalg.lstsq(table, y)[0]
