"""The exceptions through which Treadle reports every failure."""

import enum


class ErrorCode(enum.IntEnum):
    """Tells errors apart for a program, since a message may be reworded in any release."""

    OTHER = 0
    INVALID_MODEL = 100
    FILE_NOT_FOUND = 101
    FILE_ACCESS = 102
    FILE_CHANGED = 103
    WRONG_FILE_TYPE = 104
    DAMAGED_FILE = 105
    NEWER_FORMAT = 106
    WOULD_OVERWRITE = 107
    UNSUPPORTED_OPERATOR = 108
    ENGINE_UNAVAILABLE = 109
    INVALID_INPUT = 200
    MISSING_INPUT = 201
    UNKNOWN_NAME = 202
    WRONG_TYPE = 203
    WRONG_SHAPE = 204
    OUT_OF_RANGE = 205
    TIED_DIMS_DIFFER = 206
    STATE_NOT_SET = 207
    KERNEL_FAILED = 300
    LIMIT_EXCEEDED = 400
    MEMORY_LIMIT = 401
    OUT_OF_MEMORY = 402
    CANCELLED = 500
    TIMEOUT = 501


class Error(Exception):
    """The base of all of Treadle's errors. They can be pickled."""

    code: ErrorCode = ErrorCode.OTHER
    node: str | None
    """The node of the user's model that is at fault, if that is known."""
    input: str | None
    """Likewise, the input."""

    def __init__(
        self, message: str = "", node: str | None = None, input: str | None = None, code: int | None = None
    ) -> None:
        super().__init__(message)
        self.node = node
        self.input = input
        if code is not None:
            self.code = ErrorCode(code)


class ModelError(Error):
    """The model, its file, or an option of `compile` or `load` cannot be used."""

    code = ErrorCode.INVALID_MODEL


class InputError(Error):
    """A run's inputs do not fit the model."""

    code = ErrorCode.INVALID_INPUT


class KernelError(Error):
    """A kernel or a device failed during a run."""

    code = ErrorCode.KERNEL_FAILED


class LimitError(Error):
    """A stated limit or the available memory would be exceeded."""

    code = ErrorCode.LIMIT_EXCEEDED


class Cancelled(Error):
    """The run was cancelled or timed out."""

    code = ErrorCode.CANCELLED
