"""A tree of kernax's objects as JSON beside a table of arrays, and back.

A node is a JSON scalar, or a list of a tag and its contents.
"""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from kernax._data.arguments import on_device
from kernax._data.parametric import is_built_in
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function
from kernax._losses.base import Loss
from kernax._problem.solution import Solution
from kernax._runtime.tracing import is_traced
from kernax._saving.classes import ADDED_FIELDS, CLASSES, UNSAVED, stored_fields

_NAMES = {cls: name for name, cls in CLASSES.items()}
_DATES = {"date": datetime.date, "datetime": datetime.datetime}


def name_of(code: Any) -> str:
    return str(getattr(code, "__name__", type(code).__name__))


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.code: dict[str, Any] = {}
        """The user's functions and classes, by the names that `load` will ask for."""
        self._keys: dict[int, tuple[str, Any]] = {}

    def describe(self, node: Any) -> Any:
        cls = type(node)
        if node is None or cls in (bool, int, float, str):
            return node
        if eqx.is_array(node):
            return ["array" if isinstance(node, jax.Array) else "numpy", self._store(node)]
        if cls in (list, tuple):
            return [cls.__name__, [self.describe(part) for part in node]]
        if cls is dict:
            return ["dict", self.describe(list(node.items()))]
        if cls is bytes:
            return ["bytes", node.hex()]
        if cls in _DATES.values():
            return [cls.__name__, node.isoformat()]
        if isinstance(node, np.dtype):
            return ["dtype", node.str]
        if cls is Function:
            return ["function", self.describe(node.fn)]
        if cls in _NAMES:
            return ["class", _NAMES[cls], self._fields(node)]
        return self._users_own(node)

    def _users_own(self, node: Any) -> Any:
        cls = type(node)
        is_record = isinstance(node, eqx.Module) or _is_named_tuple(cls)
        if isinstance(node, Kernel | Loss) or (is_record and not callable(node)):
            if not is_built_in(cls):
                return ["own class", self._name(cls), self._fields(node)]
        elif callable(node):  # a function, or a network whose arrays are kept here
            arrays = [leaf for leaf in jax.tree.leaves(node) if eqx.is_array(leaf)]
            return ["own callable", self._name(node), self.describe(arrays)]
        raise TypeError(
            f"model holds a {cls.__name__}, which cannot be saved. Save models, kernels and "
            "arrays, or lists and dicts of them. Of an estimator, save model_."
        )

    def _fields(self, node: Any) -> dict[str, Any]:
        return {name: self.describe(getattr(node, name)) for name in stored_fields(type(node))}

    def _store(self, array: Any) -> str:
        if is_traced(array):
            raise TypeError(
                "model is being traced. Return it from jit, vmap or grad, and save that."
            )
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError("model holds a masked array. Save its data and its mask as two arrays.")
        if getattr(array.dtype, "kind", "V") not in "biufcUSMm":
            raise TypeError(f"model holds an array of {array.dtype}. Cast it to a type of NumPy's.")
        # Holding the array keeps its id from being used again.
        key, _ = self._keys.setdefault(id(array), (str(len(self._keys)), array))
        self.arrays[key] = np.asarray(array)
        return key

    def _name(self, code: Any) -> str:
        name, number = name_of(code), 1
        while self.code.setdefault(name, code) is not code:
            number += 1
            name = f"{name_of(code)} {number}"
        return name


class WrongCode(ValueError):
    """The user's function or class is not the one that was saved."""


@dataclasses.dataclass
class Reader:
    arrays: Mapping[str, Any]
    code: Mapping[str, Any]
    path: str
    _placed: dict[str, Any] = dataclasses.field(default_factory=dict)

    def build(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["array", key]:
                if key not in self._placed:
                    self._placed[key] = on_device(self.arrays[key], self.path)
                return self._placed[key]
            case ["numpy", key]:
                return self.arrays[key][()]
            case ["list", parts]:
                return [self.build(part) for part in parts]
            case ["tuple", parts]:
                return tuple(self.build(part) for part in parts)
            case ["dict", items]:
                return dict(self.build(items))
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["date" | "datetime" as kind, text]:
                return _DATES[kind].fromisoformat(text)
            case ["dtype", text]:
                return np.dtype(text)
            case ["function", fn]:
                return Function(self.build(fn))
            case ["class", name, fields] if name in CLASSES:
                if name in ADDED_FIELDS:
                    fields = {ADDED_FIELDS[name]: None} | fields
                if set(fields) != set(stored_fields(CLASSES[name])):
                    raise ValueError(f"its {name} has the fields {list(fields)}")
                return self._instance(CLASSES[name], fields)
            case ["own class", name, fields]:
                return self._own_instance(name, fields)
            case ["own callable", name, arrays]:
                return self._with_arrays(name, self.build(arrays))
        raise ValueError(f"it describes the unknown {str(node)[:60]}")

    def _instance(self, cls: type, fields: dict[str, Any]) -> Any:
        """As a pytree is rebuilt: no constructor runs, so the values are exactly those saved."""
        values = {name: self.build(field) for name, field in fields.items()}
        if issubclass(cls, tuple):
            return cls(**values)
        instance = object.__new__(cls)
        values |= dict.fromkeys(UNSAVED.get(cls, ()))
        if cls is Solution:  # it must stack with fresh ones
            values["_invalid"] = jax.device_put(np.zeros(np.shape(values["steps"]), np.int32))
        for name, value in values.items():
            object.__setattr__(instance, name, value)
        return instance

    def _own_instance(self, name: str, fields: dict[str, Any]) -> Any:
        cls = self.code[name] if isinstance(self.code[name], type) else type(self.code[name])
        has_fields = dataclasses.is_dataclass(cls) or _is_named_tuple(cls)
        if not has_fields or set(stored_fields(cls)) != set(fields):
            raise WrongCode(f"{name} must be a class with the fields {list(fields)}")
        return self._instance(cls, fields)

    def _with_arrays(self, name: str, saved: list[Any]) -> Any:
        given = self.code[name]
        arrays, others = eqx.partition(given, eqx.is_array)
        leaves, structure = jax.tree.flatten(arrays)
        shapes = [array.shape for array in saved]
        if not callable(given) or [leaf.shape for leaf in leaves] != shapes:
            raise WrongCode(f"{name} must be a callable with arrays of the shapes {shapes}")
        return eqx.combine(jax.tree.unflatten(structure, saved), others) if saved else given
