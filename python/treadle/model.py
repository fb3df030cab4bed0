"""Compiling, saving and loading models."""

import copy
import numbers
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Protocol

from treadle import _core
from treadle.builder import GraphBuilder
from treadle.errors import ModelError
from treadle.paths import Path, path_text
from treadle.registry import Registry
from treadle.report import ModelReport
from treadle.sources import find_model
from treadle.values import ValueInfo, as_array

Bytes = bytes | bytearray | memoryview
Ranges = Mapping[Any, int | tuple[int, int]]


class ModelProto(Protocol):
    """What `compile` uses of `onnx.ModelProto`, so that the package does not need `onnx`."""

    def SerializeToString(self) -> bytes: ...


class Model:
    """A compiled model, from `compile` or `load`: immutable, picklable, and safe to share between threads."""

    def __init__(self, native: _core.Model, registry: Registry, fallback_engines: Iterable[str] = ()) -> None:
        self._native = native
        self._registry = copy.copy(registry)
        self._fallback_engines = list(fallback_engines)

    @property
    def inputs(self) -> list[ValueInfo]:
        """What a run takes."""
        return self._native.inputs()

    @property
    def outputs(self) -> list[ValueInfo]:
        """What a run gives."""
        return self._native.outputs()

    @property
    def state(self) -> list[ValueInfo]:
        """What a session carries between runs, under the names of the inputs."""
        return self._native.state()

    @property
    def metadata(self) -> dict[str, str]:
        """The properties of the ONNX file."""
        return self._native.metadata()

    def save(self, path: Path) -> None:
        """Writes the model file atomically: a failure leaves any old file as it was.

        It replaces only an empty file or another model file, follows a symbolic link, and keeps the owner and mode.
        """
        self._native.save(path_text(path))

    def memory_bound(self, threads: int | None = None) -> int | None:
        """The most bytes that a session can need, with the outputs of one run, but not counting weights or inputs.

        None if there is no bound; `report()["unbounded_reason"]` says why.
        """
        return self._native.memory_bound(threads or 0)

    def report(self) -> ModelReport:
        """A `ModelReport`: the compiled graph, with each node's engine and each value's symbolic shape."""
        return self._native.report()

    def run(
        self,
        inputs: Mapping[str, object],
        *,
        outputs: Iterable[str] | None = None,
        out: Mapping[str, object] | None = None,
        timeout: float | None = None,
        trace: Callable[[str], object] | None = None,
        dump: dict[str, Callable[[str, Any, tuple[int, ...]], object]] | None = None,
        check_nan: bool = False,
    ) -> dict[str, Any]:
        """As `Session.run`, from any thread, on a session borrowed for the call. Not for a model with state."""
        return self._native.run(
            inputs, outputs=outputs, out=out, timeout=timeout, trace=trace, dump=dump, check_nan=check_nan
        )

    def trim(self) -> None:
        """Gives the memory of the idle borrowed sessions back to the system."""
        self._native.trim()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._native.bytes(), self._registry, self._fallback_engines)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(info.name for info in infos) for infos in (self.inputs, self.outputs))
        return f"<treadle.Model ({inputs}) -> ({outputs})>"


def compile(
    source: Path | Bytes | ModelProto | GraphBuilder,
    *,
    ranges: Ranges | None = None,
    engines: Iterable[str] | None = None,
    optimize: bool = True,
    disabled_passes: Iterable[str] = (),
    keep: Iterable[str] = (),
    tie_dims: bool = True,
    feedable: Iterable[str] = (),
    state: Mapping[str, str] | Literal["auto"] | None = None,
    pins: Mapping[str, str] | None = None,
    registry: Registry | None = None,
    cache: bool | Path = False,
    skip_padding: str | None = None,
    precision: Literal["int16", "int8", "int4"] | None = None,
    max_error: float | None = None,
    samples: Iterable[Mapping[str, object]] = (),
    keep_precision: Iterable[str] = (),
) -> Model:
    """Compiles an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`, or the graph of a builder.

    A path may also be a model's folder, or "hf://OWNER/NAME[/PATH]".

    Args:
        ranges: maps a dimension's name, or `(input, axis)`, to `(min, max)`, both included, or to one size. Each run
            is checked against them, and they give the memory bound.
        engines: exactly these, in order of preference; by default "cpu", then "reference". A heavy node that is left
            on "reference" gives a warning.
        optimize: False keeps the graph as imported, with no rewrite.
        disabled_passes: passes to leave out, each by its name or its whole path in `report()["passes"]`.
        keep: patterns for the names of values that no pass may remove, so that a dump can show them.
        tie_dims: False lets input dimensions of one name differ.
        feedable: initialisers, also listed as inputs, that stay optional inputs; the others become constants.
        state: maps inputs to the outputs that a session feeds back to them in its next run, starting as zeros or
            empty; "auto" finds the past and present pairs by name, or raises.
        pins: maps node names to the engines that must run them.
        registry: the operators and engines to use; by default the built-in ones, or the builder's.
        cache: a folder in which compiled ONNX models are kept and found again, or True for the user's own.
        skip_padding: an input [batch, length]. Positions where it is 0 cost no work, and are zeros in the outputs.
        precision: that of a float model's products; with `max_error`, the lowest that they may have.
        max_error: chooses the fastest mix of precisions whose outputs have at most this relative RMS error.
        samples: inputs like those of real runs, to measure the error on and to calibrate convolutions with.
        keep_precision: patterns for the names of nodes that keep their precision.
    """
    registry = registry or (source._registry if isinstance(source, GraphBuilder) else Registry())
    engine_names = None if engines is None else _names(engines)
    options = _core.CompileOptions(
        engine_names, bool(optimize), bool(tie_dims), _names(feedable), _pairs("pins", pins or {}), registry._native
    )
    options.disabled_passes, options.keep = _names(disabled_passes), _names(keep)
    options.skip_padding, options.precision = _text("skip_padding", skip_padding), _text("precision", precision)
    options.keep_precision = _names(keep_precision)
    if max_error is not None:
        if not isinstance(max_error, numbers.Real):
            raise ModelError(f"max_error must be a number, such as 0.01, not {max_error!r}")
        options.max_error = float(max_error)
    for sample in samples if samples is not None else ():
        if not isinstance(sample, Mapping):
            raise ModelError("samples must be a list of dicts from the inputs' names to arrays")
        options.add_sample({name: as_array(sample[name]) for name in _names(sample)})
    if state == "auto":
        options.find_state = True
    elif isinstance(state, Mapping):
        options.state = _pairs("state", state)
    elif state is not None:
        raise ModelError(f'state must be "auto" or a dict from inputs to outputs, not {state!r}')
    if cache:
        users_folder, max_bytes = _core.user_cache()
        options.set_cache(users_folder if cache is True else path_text(cache), max_bytes)
    if not isinstance(ranges, Mapping | None):
        raise ModelError(f"ranges must be a dict from dimensions to (min, max), not {ranges!r}")
    for key, sizes in (ranges or {}).items():
        _add_range(options, key, sizes)
    if isinstance(source, GraphBuilder):
        return Model(_warn_about(source._native.compile(options)), registry)
    onnx = source.SerializeToString() if hasattr(source, "SerializeToString") else _path_or_bytes(source)
    return Model(_warn_about(_core.compile(onnx, options)), registry)


def load(
    source: Path | Bytes,
    *,
    mmap: bool = False,
    check_weights: bool = True,
    fallback_engines: Iterable[str] = (),
    registry: Registry | None = None,
) -> Model:
    """Reads and verifies what `Model.save` wrote, given as a path or as bytes.

    Args:
        mmap: maps the file instead of reading it, so that processes share its pages. It may then be replaced only by
            rename, as `save` does.
        check_weights: False skips the checksum of the weights. The structure is always verified.
        fallback_engines: engines, in order of preference, for the nodes whose own engine is absent.
        registry: the operators and engines to use; by default the built-in ones.
    """
    registry = registry or Registry()
    fallbacks = _names(fallback_engines)
    native = _core.load(_path_or_bytes(source), bool(mmap), bool(check_weights), fallbacks, registry._native)
    return Model(_warn_about(native), registry, fallbacks)


def _unpickle(contents: bytes, registry: Registry, fallback_engines: list[str]) -> Model:
    return load(contents, fallback_engines=fallback_engines, registry=registry)


def _warn_about(native: _core.Model) -> _core.Model:
    for text in native.warnings():
        warnings.warn(text, stacklevel=3)
    return native


def _path_or_bytes(source: Path | Bytes) -> str | bytes:
    return bytes(source) if isinstance(source, Bytes) else path_text(find_model(source))


def _names(names: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise ModelError(f"expected a list of names, not {listed!r}")
    return listed


def _text(option: str, text: str | None) -> str:
    if not isinstance(text, str | None):
        raise ModelError(f"{option} must be a name, not {text!r}")
    return text or ""


def _pairs(option: str, pairs: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for pair in pairs.items() for name in pair):
        raise ModelError(f"{option} must be a dict from names to names, not {pairs!r}")
    return dict(pairs)


def _add_range(options: _core.CompileOptions, key: Any, sizes: Any) -> None:
    try:
        name, axis = (key, None) if isinstance(key, str) else key
        low, high = sizes if isinstance(sizes, tuple | list) else (sizes, sizes)
        options.add_range(name, axis, operator.index(low), operator.index(high))
    except (TypeError, ValueError):
        raise ModelError(
            f"cannot read the range {key!r}: {sizes!r}; "
            "its key is a dimension's name or (input, axis), and its value is (min, max) or one size"
        ) from None
