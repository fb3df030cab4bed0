"""Element types, as ONNX Runtime names them."""

from typing import Any

import numpy as np

# By ONNX's number: its name there, and that of NumPy or ml_dtypes.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}
_NUMPY_NAMES = {f"tensor({onnx})": numpy for onnx, numpy in ELEMENT_TYPES.values()}
_TENSOR_TYPES = {numpy: tensor for tensor, numpy in _NUMPY_NAMES.items()}


def tensor_type(dtype: np.dtype[Any]) -> str:
    """As in "tensor(float)"."""
    return _TENSOR_TYPES["object" if dtype.kind in "UST" else dtype.name]


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes ONNX's number, or whatever NumPy does."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    import ml_dtypes  # noqa: F401 - gives NumPy the names of the narrow types

    return np.dtype(ELEMENT_TYPES[element_type][1])


class TypeHelper:
    """The conversions of `onnxruntime.transformers.io_binding_helper`. Those to and from PyTorch import it."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return np.dtype(_numpy_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, _numpy_name(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return TypeHelper.ort_type_to_torch_type(tensor_type(np.dtype(numpy_type)))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, type]:
        values = ort_session.get_inputs() + ort_session.get_outputs()
        return {value.name: TypeHelper.ort_type_to_numpy_type(value.type) for value in values}


def _numpy_name(ort_type: str) -> str:
    if ort_type not in _NUMPY_NAMES:
        raise ValueError(f"{ort_type} is not the type of a tensor")
    return _NUMPY_NAMES[ort_type]


def _type_of(values: list[Any], name: str) -> str:
    for value in values:
        if value.name == name:
            return str(value.type)
    raise ValueError(f"the model has no value {name!r}")
