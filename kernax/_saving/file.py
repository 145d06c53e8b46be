"""`save` and `load`."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kernax._data.types import PyTree
from kernax._saving.classes import FORMAT
from kernax._saving.description import Reader, Writer, WrongCode, name_of
from kernax._saving.probes import is_as_probed, probes_of, samples_of

_HEADER = "kernax"
_TREES = "tree", "probes", "samples"


def save(path: str | os.PathLike[str], model: PyTree) -> None:
    """Writes a model to an `.npz` file, for `load`. If that fails, an older file stays whole.

    Args:
        path: The file to write. No suffix is added.
        model: A model, a kernel or an encoded batch, or a list or dict of them. Your own
            functions and classes in it are saved by name, without their code.

    Raises:
        TypeError: If `model` is traced, or holds something that cannot be saved.
        OSError: If the file cannot be written.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kx.save(f"{folder}/kernel.npz", kx.RBF(0.5))
    ...     kx.load(f"{folder}/kernel.npz")
    RBF(lengthscale=0.5)
    """
    target, writer = Path(path).resolve(), Writer()
    tree = writer.describe(model)
    header = {"format": FORMAT, "code": list(writer.code), "tree": tree}
    for name, find in (("probes", probes_of), ("samples", samples_of)):
        header[name] = writer.describe(find(model) if writer.code else [])
    members: dict[str, Any] = writer.arrays | {_HEADER: np.bytes_(json.dumps(header))}
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], *, code: Mapping[str, Any] | Iterable[Any] = ()) -> PyTree:
    """Reads what `save` wrote. It runs no code from the file, and builds only known classes.

    Args:
        path: The file to read.
        code: Your own functions and classes that the model uses: a list, or a dict by the names
            in the error that asks for them. A network gets the saved arrays.

    Returns:
        What was saved.

    Raises:
        ValueError: If the file is damaged, is not from `save` or has a newer format, or if `code`
            is missing or differs from what was saved.
        OSError: If the file cannot be opened.

    >>> import tempfile
    >>> def overlap(x, z):
    ...     return jnp.minimum(x, z).sum()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kx.save(f"{folder}/kernel.npz", kx.as_kernel(overlap))
    ...     kx.load(f"{folder}/kernel.npz", code=[overlap])
    as_kernel(overlap)
    """
    if not isinstance(code, Mapping):
        code = {name_of(one): one for one in ([code] if callable(code) else code)}
    with Path(path).open("rb") as file:
        header, arrays = _read(file, path)
    if missing := [name for name in header["code"] if name not in code]:
        example = ", ".join(f"{name!r}: ..." for name in missing)
        raise ValueError(
            f"{path} uses your own code, which a file does not hold. Give it again, as in "
            f"kx.load(path, code={{{example}}})."
        )
    reader = Reader(arrays, code, str(path))
    try:
        model, probes, samples = (reader.build(header[key]) for key in _TREES)
    except WrongCode as error:
        raise ValueError(f"{path} was saved with other code: {error}.") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is corrupt: {error}. Save the model again.") from error
    if header["code"] and not is_as_probed(model, probes, samples):
        raise ValueError(
            f"{path} was saved with other code: the kernel gives other values than it did. "
            f"Check {header['code']}, and the variables that they read."
        )
    return model


def _read(file: BinaryIO, path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not b"PK".startswith(file.read(2)):
        raise ValueError(f"{path} is not a kernax file: it is no .npz. Give one from kx.save.")
    try:
        # NumPy stops reading where an array's header says, and so may never reach the checksum.
        if broken := zipfile.ZipFile(file).testzip():
            raise ValueError(f"the checksum of {broken} is wrong")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive) if _HEADER in archive else {}
        header = json.loads(arrays.pop(_HEADER).item()) if arrays else None
        if header is not None and header["format"] <= FORMAT:
            header = {"samples": None} | header
            return {key: header[key] for key in _TREES} | {"code": [*header["code"]]}, arrays
    except MemoryError:
        raise
    except Exception as error:  # damage shows as nearly any exception of zipfile or NumPy
        message = f"{path} is cut short or corrupt: {error}. Copy or save it again."
        raise ValueError(message) from error
    if header is None:
        raise ValueError(f"{path} is not a kernax file: it has no description. Use numpy.load.")
    raise ValueError(
        f"{path} has the newer format {header['format']}, and this kernax reads up to "
        f"{FORMAT}. Upgrade kernax."
    )
