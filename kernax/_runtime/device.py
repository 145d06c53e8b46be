"""What the default device is good at. Every choice that depends on hardware is made here."""

import dataclasses
import os

import jax

from kernax._runtime.host_limits import free_host_bytes

SWITCH = "KERNAX_PORTABLE"
"""The environment variable that turns off kernax's GPU kernels and its use of XLA's internals."""

Options = tuple[tuple[str, bool | int], ...]


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Settings that change speed and memory. They change values by rounding at most.

    The default sizes are a GPU's.
    """

    tile_entries: int = 2**26
    """Kernel values that a streamed operator holds at once."""
    tile_columns: int = 512
    """The narrowest tile, which is also the grain at which zero coefficients are skipped."""
    widest_tile: int = 4096
    """The most terms in one plain sum. Its rounding grows with their number, most on a CPU."""
    dense_bytes: int = 2**34
    """The largest Gram matrix that `mode="auto"` stores."""
    few_features: int = 8
    """Up to this many features, summing differences is as fast as a matrix product."""
    sweep_block: int = 1024
    """The visits of a stochastic solver that go through one Gram matrix."""
    factor_tile: int = 2048
    """The grain at which the cost of a derivative follows the number of free rows."""
    factor_floats: int = 2**28
    """The most floats in the factor of a derivative's linear system."""
    panel: float = 4096
    """The width of a panel of a Cholesky factor. On a CPU, LAPACK is as fast in one piece."""
    direct_rows: float = float("inf")
    """Past this, the default for ridge tries an iteration before it factorises."""
    rank: int = 4096
    """The highest default rank of a preconditioner."""
    low_rank_floats: int = 2**31
    """The most floats in such a preconditioner. On very many rows the rank gives way."""
    dense_block: int = 1024
    """The block of a working set on a stored matrix."""
    blocks: int = 1
    """The blocks that a working set solves side by side, where kernel values are cheap enough."""
    lanes: int = 16
    """The problems of a grid or of a many-class fit that are solved side by side."""
    is_cpu: bool = False
    """There a turn of a loop costs next to nothing, and work on one row is efficient."""
    shares_host_memory: bool = False
    """Whether NumPy reads the device's arrays in place, so that an eager solve can run on it."""
    fuse_differences: bool = True
    """False where XLA's autotuner hangs on a sum of differences that is fused into a reduction."""
    compiler_options: Options = ()
    """For kernax's own programs."""
    float64: bool = True
    """Whether the device has it."""
    split: bool = False
    """Whether float32 products run on float16 tensor cores."""
    mosaic: bool = False
    """Whether the Mosaic GPU kernels can run."""
    fused: bool = False
    """Whether `mode="auto"` takes the fused operator."""
    mma: bool = False
    """Whether a Mosaic kernel can reach the tensor cores."""
    wgmma: bool = False
    """Whether it can do so from shared memory, as on Hopper alone."""
    turing: bool = False
    """Whether the card lacks the instructions that Mosaic GPU has for a maximum or a minimum."""
    exact_features: int = 128
    """Past this, a streamed tile on tensor cores should beat a fused sum over single features."""


CPU = Tuning(
    tile_entries=2**20,
    tile_columns=256,
    widest_tile=256,
    dense_bytes=2**30,
    few_features=4,
    sweep_block=512,
    dense_block=256,
    lanes=1,
    panel=float("inf"),
    direct_rows=5000,
    rank=1024,
    low_rank_floats=2**28,
    factor_tile=512,
    factor_floats=2**25,
    is_cpu=True,
    shares_host_memory=True,
)
TPU = Tuning(
    tile_entries=2**24, tile_columns=1024, dense_bytes=2**32, few_features=4, float64=False
)
# XLA's tuning of Triton's matrix products would be most of a first call.
NO_TRITON = (("xla_gpu_enable_triton_gemm", False),)
GPU = Tuning(fuse_differences=False, compiler_options=NO_TRITON, split=True)
TURING = dataclasses.replace(GPU, mosaic=True, fused=True, turing=True, exact_features=64)
AMPERE = dataclasses.replace(GPU, mosaic=True, fused=True, mma=True)
"""Also Ada and Blackwell, which have its instructions."""
HOPPER = dataclasses.replace(AMPERE, wgmma=True, blocks=4)


def default_device() -> jax.Device:  # type: ignore[valid-type]
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def tuning() -> Tuning:
    device = default_device()
    if device.platform != "gpu":
        return CPU if device.platform == "cpu" else TPU
    if why_no_mosaic(device):
        return GPU
    major, _ = _capability(device)
    return {7: TURING, 9: HOPPER}.get(major, AMPERE)


def is_portable() -> bool:
    return os.environ.get(SWITCH, "").lower() not in ("", "0", "false")


def why_no_mosaic(device: jax.Device) -> str:  # type: ignore[valid-type]
    """What keeps the Mosaic GPU kernels off this device. It is empty if nothing does."""
    if _capability(device) == (0, 0):
        return "this is no NVIDIA GPU"
    if is_portable():
        return f"{SWITCH} is set"
    if _capability(device) < (7, 5):
        return "the card's compute capability is below 7.5"
    if jax.__version_info__ < (0, 11, 2):
        return f"Mosaic GPU needs JAX 0.11.2 or newer, and this is {jax.__version__}"
    return ""


def _capability(device: jax.Device) -> tuple[int, int]:  # type: ignore[valid-type]
    """(0, 0) for any other device. AMD's cards give a name here, such as gfx90a."""
    major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
    return (int(major), int(minor)) if major.isdigit() and minor.isdigit() else (0, 0)


def free_bytes() -> int:
    stats = default_device().memory_stats()
    if stats and stats.get("bytes_limit"):
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return free_host_bytes()


def dense_room() -> int:
    """The bytes that a matrix may take when it is stored only to save time."""
    return min(tuning().dense_bytes, free_bytes() // 4)
