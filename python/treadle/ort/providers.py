"""Execution providers, as Treadle's engines."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import treadle
from treadle.registry import Registry

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Options = Mapping[str, object]
Providers = Sequence[str | tuple[str, Options]]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


def choose_providers(providers: Providers | None, options: Sequence[Options] | None) -> dict[str, dict[str, str]]:
    """Those to use, in order of preference, with their options. An absent one warns and is left out."""
    if isinstance(providers, str) or (options and len(options) != len(providers or ())):
        raise ValueError("providers must be a list, and provider_options, if given, a list of the same length")
    chosen: dict[str, dict[str, str]] = {}
    for index, provider in enumerate(providers or ()):
        name, settings = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == CPU or (name == CUDA and _has_cuda()):
            chosen.setdefault(name, {key: str(value) for key, value in settings.items()})
        else:
            warnings.warn(f"the provider {name} is not available; there are: {get_available_providers()}", stacklevel=3)
    chosen.setdefault(CPU, {})
    return chosen


def engines_for(providers: Mapping[str, Options]) -> tuple[list[str], Registry]:
    # The CPU's engines run every operator, so a provider after theirs gets nothing.
    if next(iter(providers)) == CPU:
        return ["cpu", "reference"], Registry()
    registry = _cuda_registry()
    registry.set_engine_options("cuda", {"device": providers[CUDA].get("device_id", 0)})
    return ["cuda", "cpu", "reference"], registry


def _cuda_plugin() -> Path:
    return Path(os.environ.get("TREADLE_CUDA_PLUGIN") or Path(treadle.__file__).parent / "lib" / "libtreadle_cuda.so")


def _cuda_registry() -> Registry:
    registry = Registry()
    registry.load_plugin(_cuda_plugin())
    return registry


@functools.cache
def _has_cuda() -> bool:
    if not _cuda_plugin().exists():
        return False
    try:
        return any(engine["name"] == "cuda" and engine["available"] for engine in _cuda_registry().engines())
    except treadle.ModelError as error:
        warnings.warn(str(error), stacklevel=1)
        return False
