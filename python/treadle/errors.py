"""The exceptions through which Treadle reports every failure."""


class Error(Exception):
    """The base of all of Treadle's errors. `node` and `input` name what is at fault in the model, where known."""

    def __init__(self, message: str = "", node: str | None = None, input: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.input = input


class ModelError(Error):
    """The model, its file, or an option of `compile` or `load` cannot be used."""


class InputError(Error):
    """A run's inputs do not fit the model."""


class KernelError(Error):
    """A kernel or a device failed during a run."""


class LimitError(Error):
    """A stated limit or the available memory would be exceeded."""


class Cancelled(Error):
    """The run was cancelled or timed out."""
