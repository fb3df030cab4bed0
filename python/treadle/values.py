"""A model's inputs and outputs as Python sees them.

The extension reads a contiguous array of the right type by itself, and calls these functions for all else.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np

from treadle import _core
from treadle.errors import ErrorCode, InputError

Array = np.ndarray[Any, np.dtype[Any]]


class ValueInfo(NamedTuple):
    """The description of a model's input or output."""

    name: str
    dtype: np.dtype[Any] | None
    """`object` for strings. For a sequence or an optional, that of its tensors; for a map, that of its values."""
    shape: tuple[int | str | None, ...] | None
    """A size, a name or None for each axis; None when even the rank is unknown."""
    kind: Literal["tensor", "sequence", "optional", "optional_sequence", "map", "map_sequence"] = "tensor"
    has_default: bool = False
    """Whether this is a feedable initialiser, which a run may leave out."""


def as_array(value: object, dtype: np.dtype[Any] | None = None) -> Array:
    """An array from an array, a DLPack tensor, or Python values. Only these last take `dtype`, if nothing is lost."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return _core.view_dlpack(value)
    try:
        array = np.asarray(value)
        return np.asarray(value, dtype) if dtype is not None and _may_take(array, dtype) else array
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot make an array of it: {error}") from None


def as_attribute(value: Any) -> object:
    """A node's attribute in one of the forms that the extension reads. An element type becomes its ONNX number."""
    if isinstance(value, np.dtype | type):
        return _core.dtype_number(np.dtype(value))
    if isinstance(value, list | tuple | range):
        return [as_attribute(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def as_results(results: object) -> list[Any]:
    """What a user's function returned, as a list: None is no result, and a tuple or a list is several."""
    return [] if results is None else list(results) if isinstance(results, tuple | list) else [results]


def as_inputs(inputs: object) -> dict[str, object]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"the inputs must be a dict from names to arrays, not {type(inputs).__name__}")
    return dict(inputs)


def prepare_input(value: object, info: ValueInfo) -> Array | list[Any]:
    """An array of the input's type or, for a container, the list of its items."""
    try:
        match info.kind:
            case "tensor":
                return _tensor(value, info.dtype)
            case "sequence":
                return _sequence(value, info.dtype)
            case "optional":
                return [] if value is None else [_tensor(value, info.dtype)]
            case "optional_sequence":
                return [] if value is None else [_sequence(value, info.dtype)]
            case "map":
                keys, rows = _maps([value], info.dtype)
                return [keys, rows[0]]
            case "map_sequence":
                return list(_maps(value, info.dtype))
    except InputError as error:
        raise InputError(f'input "{info.name}": {error}', input=info.name, code=error.code) from None


def prepare_target(value: object, name: str) -> object:
    """A NumPy view of a DLPack tensor that an output is to be written into."""
    try:
        is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        return _core.view_writable_dlpack(value) if is_foreign else value
    except InputError as error:
        raise InputError(f"out[{name!r}]: {error}", code=error.code) from None


def present_container(items: list[Any], info: ValueInfo) -> object:
    """What the caller gets for a container with these items."""
    match info.kind:
        case "optional" | "optional_sequence":
            return items[0] if items else None
        case "map":
            return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
        case _:
            return items


def _may_take(array: Array, dtype: np.dtype[Any]) -> bool:
    if array.size == 0:
        return True
    if array.dtype.kind in "US":
        return dtype.kind == "O"
    kinds = "biuf" if "float" in dtype.name else "biu" if "int" in dtype.name else ""
    return array.dtype.kind in kinds


def _type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OUST" else dtype.name


def _tensor(value: object, dtype: np.dtype[Any] | None) -> Array:
    array = as_array(value, dtype)
    if array.dtype.kind == "O":
        for kind in dict.fromkeys(map(type, array.flat)):
            if not issubclass(kind, str | bytes):
                raise InputError(f"no tensor can hold {kind.__name__}")
    if dtype is not None and _type_name(array.dtype) != _type_name(dtype):
        package = "np" if dtype.type.__module__ == "numpy" else "ml_dtypes"
        target = "str" if dtype.kind == "O" else f"{package}.{dtype.name}"
        raise InputError(
            f"expected {_type_name(dtype)}, but got {_type_name(array.dtype)}; convert it with .astype({target})",
            code=ErrorCode.WRONG_TYPE,
        )
    return array


def _sequence(value: object, dtype: np.dtype[Any] | None) -> list[Array]:
    if not isinstance(value, list | tuple):
        raise InputError(f"expected a list of arrays, but got {type(value).__name__}")
    return [_tensor(item, dtype) for item in value]


def _maps(value: object, dtype: np.dtype[Any] | None) -> tuple[Array, Array]:
    """The keys that some dicts share, and a row of values for each dict."""
    if not isinstance(value, list | tuple) or not all(isinstance(item, Mapping) for item in value):
        raise InputError("expected a dict for a map, and a list of dicts for a sequence of maps")
    keys = list(value[0]) if value else []
    if any(item.keys() != value[0].keys() for item in value):
        raise InputError("the dicts must all have the same keys")
    key_type = object if any(isinstance(key, str | bytes) for key in keys) else np.int64
    rows = _tensor([[item[key] for key in keys] for item in value], dtype)
    return _tensor(keys, np.dtype(key_type)), rows.reshape(len(value), len(keys))


def read_integers(name: str, values: Iterable[SupportsIndex]) -> list[int]:
    try:
        integers = [operator.index(value) for value in values]
    except TypeError as error:
        raise InputError(f"{name} must be a list of whole numbers: {error}") from None
    if any(not -(2**63) <= integer < 2**63 for integer in integers):
        raise InputError(f"{name} has a number that does not fit 64 bits")
    return integers
