"""Running a model."""

from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from treadle import _core
from treadle.model import Model
from treadle.paths import Path, path_text
from treadle.sizes import Size, read_count, read_size
from treadle.values import Array, as_array, read_integers


class Queue:
    """Streams arrays into a run or out of it, from any thread. An item has an array for each tensor of the node."""

    def __init__(self, native: _core.Queue) -> None:
        self._native = native

    @property
    def depth(self) -> int:
        """How many items it can hold."""
        return self._native.depth()

    @property
    def size(self) -> int:
        """How many items it holds."""
        return self._native.size()

    def push(self, *arrays: object) -> bool:
        """Adds a copy of one item, waiting while the queue is full. Returns False if it is closed."""
        return self._native.push([as_array(array) for array in arrays])

    def pop(self) -> tuple[Array, ...] | None:
        """Takes the oldest item, waiting while there is none. Returns None once the queue is closed and empty."""
        return self._native.pop()

    def close(self) -> None:
        """Ends all waiting. Items already queued can still be popped."""
        self._native.close()

    def reset(self) -> None:
        """Drops all items and opens the queue again."""
        self._native.reset()

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        return iter(self.pop, None)


# `run` is inherited, not wrapped: a Python frame would be a tenth of a small call.
class Session(_core.Session):
    """One arena and one state, for one call at a time. It works as before after any failed run.

    Args:
        threads: by default, the physical cores that the process may use.
        memory_limit: a run that would need more than this many bytes, or a size such as "64MiB", raises `LimitError`
            first. That counts `memory_used`, the strings that the run makes, and the outputs that it allocates.
        exception_dump: when a kernel fails, a new folder in this one gets what `replay` needs. Runs are then slower.
        exception_dump_limit: the most bytes for the tensors of one dump; by default 1 GiB.
    """

    def __init__(
        self,
        model: Model,
        *,
        threads: int | None = None,
        memory_limit: Size | None = None,
        exception_dump: Path | None = None,
        exception_dump_limit: Size | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"a Session takes the Model that compile or load gives, not {type(model).__name__}")
        folder = "" if exception_dump is None else path_text(exception_dump)
        super().__init__(
            model._native,
            read_count("threads", threads, 2**31) or 0,
            read_size("memory_limit", memory_limit),
            folder,
            read_size("exception_dump_limit", exception_dump_limit),
        )

    def reorder(self, rows: Iterable[SupportsIndex]) -> None:
        """Makes the state's batch these rows of it, which may repeat or be left out. Rows share a cache's pages."""
        self._reorder(read_integers("rows", rows))

    def queue(self, name: str) -> Queue:
        """The queue of this name that the model's Enqueue or Dequeue nodes use."""
        return Queue(self._queue(name))
