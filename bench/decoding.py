"""Feeding a decoder its tokens one by one, with the key-value cache carried in each runtime's fastest way."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench.runtimes import Feed, FixedSizes, OpenVino, Run, Runtime, Treadle


@dataclass(frozen=True)
class Caches:
    """The past inputs of an export by Optimum, in the order of its present outputs."""

    layers: int
    heads: int
    size: int
    has_encoder: bool = False

    def empty(self) -> dict[str, Any]:
        parts = (
            ["decoder.key", "decoder.value", "encoder.key", "encoder.value"] if self.has_encoder else ["key", "value"]
        )
        nothing = np.zeros((1, self.heads, 0, self.size), np.float32)
        return {f"past_key_values.{layer}.{part}": nothing for layer in range(self.layers) for part in parts}


class Decoder(Protocol):
    def reset(self) -> None: ...

    def logits(self, feed: Feed) -> Any: ...


class SessionDecoder:
    """Treadle's session holds the cache."""

    def __init__(self, runtime: Treadle, path: Path, threads: int) -> None:
        self.session = runtime.session(path, threads)

    def reset(self) -> None:
        self.session.reset()

    def logits(self, feed: Feed) -> Any:
        return self.session.run(feed)["logits"]


class FedDecoder:
    """Each present is the next past. ONNX Runtime hands its arrays over without a copy, so a binding gains nothing."""

    def __init__(self, run: Run, caches: Caches) -> None:
        self.run = run
        self.caches = caches

    def reset(self) -> None:
        self.past = self.caches.empty()
        self.has_past = False

    def logits(self, feed: Feed) -> Any:
        switch = {"use_cache_branch": np.array([self.has_past])} if self.caches.has_encoder else {}
        outputs = self.run({**feed, **self.past, **switch})
        logits, *presents = outputs.values() if isinstance(outputs, Mapping) else outputs
        for name, present in zip(list(self.past), presents, strict=True):
            if not (self.has_past and ".encoder." in name):
                self.past[name] = present
        self.has_past = True
        return logits


def _batch_of_one(runtime: OpenVino, path: Path) -> Any:
    model = runtime.package.Core().read_model(path)
    model.reshape({port: [1, *list(port.partial_shape)[1:]] for port in model.inputs})
    return model


class StatefulDecoder:
    """OpenVINO's request holds the cache."""

    def __init__(self, runtime: OpenVino, path: Path, threads: int, caches: Caches) -> None:
        passes, operators = import_module("openvino.passes"), import_module("openvino.opset13")
        model = _batch_of_one(runtime, path)
        manager = passes.Manager()
        empty = caches.empty()
        manager.register_pass(passes.MakeStateful({name: name.replace("past_key_values", "present") for name in empty}))
        manager.run_passes(model)
        shape = operators.constant(np.array([1, caches.heads, 0, caches.size]))
        for node in model.get_ops():
            if node.get_type_name() == "ReadValue":
                node.set_arguments([operators.broadcast(operators.constant(np.float32(0)), shape)])
        model.validate_nodes_and_infer_types()
        self.request = runtime.request(model, threads)

    def reset(self) -> None:
        self.request.reset_state()

    def logits(self, feed: Feed) -> Any:
        return self.request.infer(feed, share_inputs=True, share_outputs=True)[0]


def _open_branches(runtime: OpenVino, path: Path, threads: int) -> Run:
    """OpenVINO refuses the If of a merged decoder, so it gets each branch as a model of its own."""
    operators = import_module("openvino.opset13")
    requests = []
    for has_past in False, True:
        model = _batch_of_one(runtime, path)
        switch = model.input("use_cache_branch").get_node()
        switch.output(0).replace(operators.constant(np.array([has_past])).output(0))
        model.remove_parameter(switch)
        model.validate_nodes_and_infer_types()
        requests.append(runtime.request(model, threads))

    def run(feed: Feed) -> Any:
        inputs = dict(feed)
        # Outputs are not shared, or the next present would be written over the past that is being read.
        return requests[inputs.pop("use_cache_branch").item()].infer(inputs, share_inputs=True)

    return run


def open_decoder(runtime: Runtime, path: Path, threads: int, caches: Caches) -> Decoder:
    if isinstance(runtime, Treadle):
        return SessionDecoder(runtime, path, threads)
    if not isinstance(runtime, OpenVino):
        runtime.fixed = FixedSizes({}, {"batch_size": 1})
        return FedDecoder(runtime.open(path, threads), caches)
    if caches.has_encoder:
        return FedDecoder(_open_branches(runtime, path, threads), caches)
    return StatefulDecoder(runtime, path, threads, caches)
