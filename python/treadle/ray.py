"""Batch inference with Ray Data, on one mapped copy of the weights for each node. Needs `pip install treadle[ray]`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import ray

from treadle import _core
from treadle.errors import InputError
from treadle.model import Model
from treadle.session import Session
from treadle.values import Array


class SharedModel:
    """A model in Ray's object store, which starts Ray on this machine if it is not running. This handle is small."""

    def __init__(self, model: Model) -> None:
        self._file = ray.put(np.frombuffer(model._native.bytes(), np.uint8))
        self._registry, self._fallback_engines = model._registry, model._fallback_engines

    def get(self) -> Model:
        """The model, on any node. Its weights stay in that node's object store, where all its workers read them."""
        native = _core.load_in_place(ray.get(self._file), self._fallback_engines, self._registry._native)
        return Model(native, self._registry, self._fallback_engines)


class Predictor:
    """For `Dataset.map_batches`: feeds the columns that are named as inputs, and puts the outputs in their place.

    A subclass can make the inputs, or work on the outputs, around `self.session.run`.

    Args:
        outputs: those wanted; all by default. Each must have a row for each row of the batch.
        threads: by default, the CPUs that Ray gave this worker.
    """

    def __init__(self, model: SharedModel, *, outputs: Iterable[str] | None = None, threads: int | None = None) -> None:
        self.model = model.get()
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1) if threads is None else threads
        self.session = Session(self.model, threads=max(int(cpus), 1))
        self._input_names = {info.name for info in self.model.inputs}
        self._outputs = None if outputs is None else list(outputs)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Any]:
        inputs = {name: column for name, column in batch.items() if name in self._input_names}
        results = self.session.run(inputs, outputs=self._outputs)
        rows = len(next(iter(batch.values())))
        for name, result in results.items():
            if (result.shape[:1] if isinstance(result, np.ndarray) else (len(result or ()),)) != (rows,):
                raise InputError(
                    f'output "{name}" does not have the {rows} rows of the batch; leave it out of `outputs`'
                )
        return {name: column for name, column in batch.items() if name not in inputs} | results
