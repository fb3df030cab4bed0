"""The back end of `torch.compile(module, backend="treadle")`, for inference. Needs `pip install treadle[torch]`."""

from treadle.torch.graph import FallbackWarning, backend

__all__ = ["FallbackWarning", "backend"]
