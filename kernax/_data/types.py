"""Names for the kinds of argument that public functions take."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import equinox as eqx
import numpy as np
import numpy.typing as npt
import scipy.sparse
from jax import Array
from jax.experimental.sparse import JAXSparse
from typing_extensions import TypeAliasType

Scalar = TypeAliasType("Scalar", "float | np.number[Any] | np.ndarray | Array")
"""One number. It may be traced."""

Numbers = TypeAliasType("Numbers", npt.ArrayLike)
"""An array of JAX or NumPy, a list, or a Series or DataFrame."""

Labels = TypeAliasType("Labels", npt.ArrayLike)
"""A label for each row, of any type that can be sorted."""

Matrix = TypeAliasType(
    "Matrix", "npt.ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix | JAXSparse"
)
"""A dense or a sparse matrix."""

Rows = TypeAliasType("Rows", "Matrix | tuple[Any, ...] | Mapping[Any, Any] | eqx.Module")
"""A batch of n examples: a table (n, features), encoded strings or graphs, or a pytree of parts."""

Names = TypeAliasType("Names", Iterable[Any])
"""The names of a table's columns, or a DataFrame that has them."""

KernelLike = TypeAliasType("KernelLike", Callable[[Any, Any], Any])
"""A `Kernel`, or any JAX function k(x, z) of two examples."""

Key = TypeAliasType("Key", Array)
"""A random key, from `jax.random.key`."""

Steps = TypeAliasType("Steps", "int | np.integer[Any] | Array")
"""A number of steps. It may be traced."""

# No narrower type fits these three: a user's kernel or solver chooses its own structure.

PyTree = TypeAliasType("PyTree", Any)
"""An array, or any nesting of arrays in tuples, lists, dicts and modules."""

Example = TypeAliasType("Example", Any)
"""One row of a batch: a vector (features,), another array, or a pytree of parts."""

Examples = TypeAliasType("Examples", Any)
"""`Rows` after kernax has checked and converted them."""
