"""The Open Inference Protocol, version 2 of KServe's, with Triton's binary extension.

The protocol has only tensors. A sequence travels as NAME.0, NAME.1 and so on, a map as its values NAME and its keys
NAME.keys, and an empty optional as nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from starlette.responses import Response

import treadle
from treadle.serve import tensors
from treadle.serve.messages import (
    Call,
    Refusal,
    json_bytes,
    json_response,
    objects_in,
    optional,
    read_object,
    required,
    shown,
)
from treadle.serve.service import ServedModel, Service
from treadle.values import Array, ValueInfo

VERSION = "1"
_HEADER_LENGTH = "Inference-Header-Content-Length"


async def server_metadata(service: Service, call: Call) -> Response:
    return json_response({"name": "treadle", "version": treadle.__version__, "extensions": ["binary_tensor_data"]})


async def health(service: Service, call: Call) -> Response:
    """An application has loaded its models before it exists."""
    return json_response({"live": True, "ready": True})


async def model_names(service: Service, call: Call) -> Response:
    return json_response({"models": list(service.models)})


async def model_ready(service: Service, call: Call) -> Response:
    return json_response({"name": _find(service, call).name, "ready": True})


async def model_metadata(service: Service, call: Call) -> Response:
    model = _find(service, call)
    tensors = {"inputs": list(map(_describe, model.inputs)), "outputs": list(map(_describe, model.outputs))}
    return json_response({"name": model.name, "versions": [VERSION], "platform": "treadle"} | tensors)


async def infer(service: Service, call: Call) -> Response:
    model = _find(service, call)
    service.require_room(call)
    request, arrays = read_request(call.body, call.headers.get(_HEADER_LENGTH.lower().encode()))
    identifier = optional(request, "id", str)
    is_binary = bool(optional(_parameters(request), "binary_data_output", bool))
    wanted = {}
    for output in objects_in(optional(request, "outputs", list) or [], "outputs"):
        choice = optional(_parameters(output), "binary_data", bool)
        wanted[required(output, "name", str)] = is_binary if choice is None else choice
    if unknown := wanted.keys() - {info.name for info in model.outputs}:
        names = ", ".join(shown(info.name) for info in model.outputs)
        raise Refusal(400, f"the model has no output {shown(min(unknown))}; its outputs are {names}")

    (results,) = await model.run([_as_feed(arrays, model.inputs)])

    infos = {info.name: info for info in model.outputs}
    outputs, blocks = [], []
    for output_name, as_bytes in (wanted or dict.fromkeys(infos, is_binary)).items():
        for name, result in _as_tensors(results[output_name], infos[output_name]):
            array = tensors.to_protocol(result)
            entry: dict[str, Any] = {"name": name, "datatype": tensors.datatype_of(array.dtype), "shape": array.shape}
            if as_bytes:
                blocks.append(tensors.to_bytes(array))
                entry["parameters"] = {"binary_data_size": len(blocks[-1])}
            else:
                entry["data"] = tensors.to_json(name, array)
            outputs.append(entry)
    reply = {"model_name": model.name, "model_version": VERSION, "id": identifier or "", "outputs": outputs}
    if not blocks:
        return json_response(reply)
    header = json_bytes(reply)
    return Response(b"".join([header, *blocks]), 200, {_HEADER_LENGTH: str(len(header))}, "application/octet-stream")


def read_request(body: bytes, header_length: bytes | None) -> tuple[dict[str, Any], dict[str, Array]]:
    """A request's JSON and its input tensors. Whatever the bytes are, the only error is a `Refusal`."""
    if header_length is not None and not (header_length.isdigit() and int(header_length[:20]) <= len(body)):
        raise Refusal(400, f"{_HEADER_LENGTH} must be a number of bytes within the body")
    end = len(body) if header_length is None else int(header_length[:20])
    request = read_object(body[:end])
    arrays = {}
    for entry in objects_in(required(request, "inputs", list), "inputs"):
        name, size = required(entry, "name", str), optional(_parameters(entry), "binary_data_size", int)
        if name in arrays:
            raise Refusal(400, f"input {shown(name)} is given twice")
        data: list[Any] | memoryview
        if size is None:
            data = required(entry, "data", list)
        elif 0 <= size <= len(body) - end:
            data, end = memoryview(body)[end : end + size], end + size
        else:
            raise Refusal(400, f"input {shown(name)}: the body is shorter than its binary_data_size")
        arrays[name] = tensors.read_tensor(name, required(entry, "datatype", str), required(entry, "shape", list), data)
    if end != len(body):
        raise Refusal(400, f"{len(body) - end} bytes of the body belong to no input")
    return request, arrays


def _find(service: Service, call: Call) -> ServedModel:
    model = service.find(call, call.parameters["name"])
    if call.parameters.get("version", VERSION) != VERSION:
        raise Refusal(404, f'a model has only the version "{VERSION}"')
    return model


def _parameters(fields: Mapping[str, Any]) -> dict[str, Any]:
    parameters = optional(fields, "parameters", dict) or {}
    for extension in ("classification", "shared_memory_region", "sequence_id"):
        if parameters.get(extension):
            raise Refusal(400, f'this server lacks the extension that "{extension}" belongs to')
    return parameters


def _describe(info: ValueInfo) -> dict[str, Any]:
    shape = [-1] if info.shape is None else [size if isinstance(size, int) else -1 for size in info.shape]
    is_complex = info.dtype is not None and info.dtype.kind == "c"
    shape = [-1, -1] if info.kind == "map_sequence" else shape + [2] * is_complex
    return {"name": info.name, "datatype": tensors.datatype_of(info.dtype), "shape": shape}


def _as_feed(arrays: dict[str, Array], inputs: list[ValueInfo]) -> dict[str, Any]:
    """What is missing or left over stays so, since the model says best what is wrong with it."""
    feed: dict[str, Any] = {}
    for info in inputs:
        name = info.name
        if info.kind in ("sequence", "optional_sequence"):
            items: list[Array] = []
            while f"{name}.{len(items)}" in arrays:
                items.append(tensors.from_protocol(arrays.pop(f"{name}.{len(items)}"), info.dtype))
            feed[name] = items if items or info.kind == "sequence" else None
        elif name in arrays and info.kind in ("map", "map_sequence"):
            values, keys = arrays.pop(name), arrays.pop(f"{name}.keys", np.empty(()))
            if (
                keys.ndim != 1
                or values.ndim != (1 if info.kind == "map" else 2)
                or values.shape[-1] != len(keys)
                or values.size == 0
            ):
                raise Refusal(
                    400, f"input {shown(name)} is a map, and needs a value for each of {shown(name + '.keys')}"
                )
            maps = [dict(zip(keys.tolist(), row, strict=True)) for row in values.reshape(-1, len(keys)).tolist()]
            feed[name] = maps[0] if info.kind == "map" else maps
        elif name in arrays:
            feed[name] = tensors.from_protocol(arrays.pop(name), info.dtype)
        elif info.kind == "optional":
            feed[name] = None
    return feed | arrays


def _as_tensors(result: Any, info: ValueInfo) -> Iterator[tuple[str, Array]]:
    if info.kind in ("map", "map_sequence"):
        maps = [result] if info.kind == "map" else result
        keys = list(maps[0]) if maps else []
        values = np.array([list(each.values()) for each in maps], info.dtype).reshape(len(maps), len(keys))
        yield info.name, values[0] if info.kind == "map" else values
        yield f"{info.name}.keys", np.array(keys, object if keys and isinstance(keys[0], str) else np.int64)
    elif isinstance(result, list):
        yield from ((f"{info.name}.{index}", item) for index, item in enumerate(result))
    elif result is not None:
        yield info.name, result
