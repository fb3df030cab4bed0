"""The operators and engines that `compile` and `load` may use."""

from collections.abc import Mapping
from typing import Any, TypedDict

from treadle import _core
from treadle.errors import Error


class EngineStatus(TypedDict):
    name: str
    available: bool
    reason: str
    """Why it is not available; otherwise empty."""


class Registry:
    """The built-in operators and engines, and those added. A model keeps what the registry held when it was made."""

    def __init__(self) -> None:
        self._native = _core.Registry()
        # Each change as a method of the native registry and its arguments. A pickle repeats them.
        self._changes: list[tuple[str, tuple[Any, ...]]] = []

    def set_engine_options(self, engine: str, options: Mapping[str, object]) -> None:
        """Sets the options that an engine is initialised with."""
        self._change("set_engine_options", (engine, {key: str(value) for key, value in options.items()}))

    def engines(self) -> list[EngineStatus]:
        """Each engine, and whether it can work on this machine with its options."""
        return [self._status(name) for name in self._native.engine_names()]

    def operators(self) -> list[str]:
        """The names of all operators, sorted."""
        return self._native.operator_names()

    def __copy__(self) -> "Registry":
        copy = Registry()
        copy._native = self._native.copy()
        copy._changes = list(self._changes)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (), self._changes

    def __setstate__(self, changes: list[tuple[str, tuple[Any, ...]]]) -> None:
        for method, arguments in changes:
            self._change(method, arguments)

    def _change(self, method: str, arguments: tuple[Any, ...]) -> None:
        getattr(self._native, method)(*arguments)
        self._changes.append((method, arguments))

    def _status(self, name: str) -> EngineStatus:
        try:
            self._native.try_engine(name)
        except Error as error:
            return {"name": name, "available": False, "reason": str(error)}
        return {"name": name, "available": True, "reason": ""}
