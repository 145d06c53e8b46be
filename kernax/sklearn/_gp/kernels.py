"""scikit-learn's kernel objects as kernax's, with derivatives in their `theta`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.gaussian_process import kernels

from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Linear
from kernax._kernels.stationary import RBF, Matern, Periodic, RationalQuadratic
from kernax._runtime.tracing import is_traced


def translated(kernel: Any, theta: Any, features: int) -> tuple[Kernel, Any]:
    """The covariance of the function, and the variance that the `WhiteKernel` terms add."""
    function, white = _parts(kernel, theta, features)
    return function if isinstance(function, Kernel) else 0 * Linear() + (function or 0), white


def _parts(kernel: Any, theta: Any, features: int) -> tuple[Any, Any]:
    """A constant stays a number, and no function at all is None."""
    if isinstance(kernel, kernels.Sum | kernels.Product):
        middle = kernel.k1.n_dims
        a, white_a = _parts(kernel.k1, theta[:middle], features)
        b, white_b = _parts(kernel.k2, theta[middle:], features)
        if isinstance(kernel, kernels.Sum):
            return b if a is None else a if b is None else a + b, white_a + white_b
        if has_white(kernel) and (isinstance(a, Kernel) or isinstance(b, Kernel)):
            raise _refusal(kernel, "Add the WhiteKernel to the others instead.")
        plain_a, plain_b = (0 if own is None else own for own in (a, b))
        white = (plain_a + white_a) * white_b + white_a * plain_b if has_white(kernel) else 0
        return None if a is None or b is None else a * b, white
    if isinstance(kernel, kernels.Exponentiation):
        if kernel.exponent % 1 or kernel.exponent < 1 or has_white(kernel):
            raise _refusal(kernel, "Use a whole exponent, and add any WhiteKernel afterwards.")
        return _parts(kernel.kernel, theta, features)[0] ** int(kernel.exponent), 0
    own = _values(kernel, theta)
    if type(kernel) is kernels.WhiteKernel:
        return None, own["noise_level"]
    return _single(kernel, own, features), 0


def _values(kernel: Any, theta: Any) -> dict[str, Any]:
    found, first, exp = {}, 0, jnp.exp if is_traced(theta) else np.exp
    for own in kernel.hyperparameters:
        found[own.name] = getattr(kernel, own.name)
        if not own.fixed:
            values, first = exp(theta[first : first + own.n_elements]), first + own.n_elements
            found[own.name] = values if own.n_elements > 1 else values[0]
    return found


def _single(kernel: Any, own: dict[str, Any], features: int) -> Any:
    cls, nu = type(kernel), getattr(kernel, "nu", np.inf)
    if cls is kernels.ConstantKernel:
        return own["constant_value"]
    if cls in (kernels.RBF, kernels.Matern) and nu in (0.5, 1.5, 2.5, np.inf):
        return RBF(own["length_scale"]) if nu == np.inf else Matern(own["length_scale"], nu=nu)
    if cls is kernels.RationalQuadratic:
        return RationalQuadratic(own["length_scale"], alpha=own["alpha"])
    if cls is kernels.DotProduct:
        return Linear() + own["sigma_0"] ** 2
    if cls is not kernels.ExpSineSquared:
        raise _refusal(kernel, "Write it as a JAX function, and pass kx.as_kernel(fn, params).")
    if features > 1:
        raise _refusal(kernel, "It is a valid kernel only on one feature. Use kx.Periodic.")
    return Periodic(own["length_scale"], period=own["periodicity"])


def has_white(kernel: Any) -> bool:
    parts = kernel, *kernel.get_params().values()
    return any(isinstance(part, kernels.WhiteKernel) for part in parts)


def _refusal(kernel: Any, remedy: str) -> ValueError:
    return ValueError(f"kernel has the part {kernel!r}, which kernax cannot run. {remedy}")
