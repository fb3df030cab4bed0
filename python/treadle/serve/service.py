"""The models of a server, and all else that its requests share."""

import asyncio
import dataclasses
import json
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import treadle
from treadle import _core
from treadle.errors import ErrorCode, LimitError
from treadle.paths import Path as PathLike
from treadle.paths import path_text
from treadle.serve.access import Access
from treadle.serve.messages import Call, Refusal, shown
from treadle.serve.metrics import Metrics
from treadle.sources import find_model, folder_of
from treadle.text.chat_template import template_in
from treadle.text.encoder import MASK, Encoder, takes_tokens
from treadle.text.language_model import LanguageModel

Source = PathLike | treadle.Model
_CANCEL_SECONDS = 0.05
_log = logging.getLogger("treadle.serve")


@dataclasses.dataclass(frozen=True)
class Options:
    """`create_app` explains these."""

    workers: int | None
    threads: int | None
    max_batch: int
    max_queue: int
    max_sequences: int
    memory_limit: int | None
    max_body: int
    timeout: float
    skip_padding: bool


class TensorModel:
    """A model behind a batcher. With a tokenizer, it may also embed or rank texts."""

    def __init__(self, name: str, model: treadle.Model, folder: Path | None, options: Options, metrics: Metrics):
        self.name, self.inputs, self.outputs = name, model.inputs, model.outputs
        self.encoder = (
            Encoder(model, folder) if folder is not None and takes_tokens(info.name for info in self.inputs) else None
        )
        self.batcher = treadle.Batcher(
            model,
            workers=options.workers,
            threads=options.threads,
            max_batch=options.max_batch,
            max_queue=options.max_queue,
            memory_limit=options.memory_limit,
        )
        self._histograms = [
            histogram.labels(name) for histogram in (metrics.queue_seconds, metrics.compute_seconds, metrics.batch_size)
        ]

    @property
    def waiting(self) -> int:
        return self.batcher.waiting

    @property
    def memory_used(self) -> int:
        return self.batcher.memory_used

    def describe(self) -> str:
        encoder, batcher = self.encoder, self.batcher
        uses = {"infer": True, "embeddings": encoder and encoder.embeds, "rerank": encoder and encoder.ranks}
        joining = "requests are joined" + (", also of different lengths" if batcher.joins_lengths else "")
        reason = batcher.unbatched_reason
        return (
            ", ".join(use for use in uses if uses[use])
            + "; "
            + (f"requests run singly: {reason}" if reason else joining)
        )

    async def run(self, feeds: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each feed is a request of its own to the batcher. A failure or a cancellation drops the rest."""
        futures = []
        try:
            for feed in feeds:
                try:
                    futures.append(self.batcher.submit(feed))
                except LimitError as error:
                    raise Refusal(503, str(error)) if error.code == ErrorCode.LIMIT_EXCEEDED else error from None
            outputs = []
            for future in futures:
                outputs.append(future.result() if future.done() else await asyncio.wrap_future(future))
                measures = future.queue_seconds, future.run_seconds, future.batch_requests
                for histogram, measure in zip(self._histograms, measures, strict=True):
                    histogram.observe(measure)
            return outputs
        finally:
            for future in futures:
                future.cancel()


class ModelWithState:
    """Runs one request at a time, each on a session of its own, so that no client sees another's state.

    A state is an input that may be left out, and an output of the same name.
    """

    def __init__(self, name: str, model: treadle.Model, options: Options, metrics: Metrics) -> None:
        self.name, self.inputs, self.outputs = name, model.inputs + model.state, model.outputs + model.state
        self._model, self._options, self._metrics = model, options, metrics
        self._thread = ThreadPoolExecutor(1, "treadle-infer")
        self._sessions: set[treadle.Session] = set()

    @property
    def waiting(self) -> int:
        return max(len(self._sessions) - 1, 0)

    @property
    def memory_used(self) -> int:
        return sum(session.memory_used for session in self._sessions)

    def describe(self) -> str:
        return "infer; requests run singly: the model has state"

    async def run(self, feeds: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [await self._run(feed) for feed in feeds]

    async def _run(self, feed: dict[str, Any]) -> dict[str, Any]:
        session = treadle.Session(self._model, threads=self._options.threads, memory_limit=self._options.memory_limit)
        self._sessions.add(session)
        running = self._thread.submit(self._compute, session, feed, time.perf_counter())
        try:
            return await asyncio.wrap_future(running)
        finally:
            self._sessions.remove(session)
            running.cancel()
            _stop(session, running)

    def _compute(self, session: treadle.Session, feed: dict[str, Any], submitted: float) -> dict[str, Any]:
        start = time.perf_counter()
        if state := {info.name: feed.pop(info.name) for info in self._model.state if info.name in feed}:
            session.set_state(state)
        outputs = session.run(feed) | session.get_state()
        self._metrics.queue_seconds.labels(self.name).observe(start - submitted)
        self._metrics.compute_seconds.labels(self.name).observe(time.perf_counter() - start)
        return outputs


def _stop(session: treadle.Session, running: Future[Any]) -> None:
    """A cancel misses a run that is just about to start, so it is repeated until the thread is free."""
    if not running.done():
        session.cancel()
        asyncio.get_running_loop().call_later(_CANCEL_SECONDS, _stop, session, running)


class ChatModel(ModelWithState):
    """A decoder with a chat template. Each chat that runs has a thread, which waits for its tokens."""

    def __init__(self, name: str, model: treadle.Model, path: Path, options: Options, metrics: Metrics) -> None:
        limit = options.memory_limit
        for_tensors, for_chats = (None, None) if limit is None else (limit // 4, limit - limit // 4)
        super().__init__(name, model, dataclasses.replace(options, memory_limit=for_tensors), metrics)
        self.language_model = LanguageModel(
            path, model, threads=options.threads, max_sequences=options.max_sequences, memory_limit=for_chats
        )
        self.threads = ThreadPoolExecutor(options.max_sequences, "treadle-chat")
        self.chats = 0

    @property
    def waiting(self) -> int:
        return super().waiting + max(self.chats - self._options.max_sequences, 0)

    @property
    def memory_used(self) -> int:
        return super().memory_used + self.language_model.generator.memory_used

    def describe(self) -> str:
        return "chat completions, infer"


ServedModel = TensorModel | ModelWithState


class Service:
    def __init__(self, sources: Mapping[str, Source], options: Options, access: Access) -> None:
        self.options, self.access, self.metrics = options, access, Metrics()
        self.started = int(time.time())
        self.body_bytes = 0
        self.models: dict[str, ServedModel] = {}
        self._sources = dict(sources)
        self._reloading = asyncio.Lock()
        for name in sources:
            self._put(self._load(name))

    def find(self, call: Call, name: str | None, can_serve: Callable[[ServedModel], object] = bool) -> ServedModel:
        """The model of this name. With no name, the only one that can serve the request."""
        if name is None:
            able = [model for model in self.models.values() if can_serve(model)]
            if len(able) != 1:
                raise Refusal(400, '"model" is missing' if able else "none of the models can serve this path")
            name = able[0].name
        if name not in self.models:
            served = ", ".join(map(shown, self.models))
            raise Refusal(404, f"there is no model {shown(name)}; the models are {served}", "model_not_found")
        call.model = name
        return self.models[name]

    def require_room(self, call: Call) -> None:
        """Refuses a request before work is spent on it. Until its model is known, any that has room may be meant."""
        named = self.models.get(call.model or call.parameters.get("name", ""))
        models = [named] if named else list(self.models.values())
        if all(model.waiting >= self.options.max_queue for model in models):
            call.model = models[0].name if len(models) == 1 else ""
            raise Refusal(503, "the queue is full; try again later")

    async def reload(self) -> None:
        """Loads each model again from its files, while the old one serves. Requests in flight keep theirs."""
        async with self._reloading:
            for name, source in self._sources.items():
                if isinstance(source, treadle.Model):
                    continue
                try:
                    self._put(await asyncio.to_thread(self._load, name))
                except Exception as error:  # Whatever is wrong with the new files, the old model goes on.
                    _log.error("keeping the old %s: %s", shown(name), json.dumps(str(error)))
                    self.metrics.reloads(name, "failed").inc()
                else:
                    self.metrics.reloads(name, "loaded").inc()

    def _put(self, model: ServedModel) -> None:
        self.models[model.name] = model
        self.metrics.watch(model.name, lambda: model.waiting, lambda: model.memory_used)
        _log.info("loaded %s: %s", shown(model.name), model.describe())

    def _load(self, name: str) -> ServedModel:
        source, folder = self._sources[name], None
        if isinstance(source, treadle.Model):
            model = source
        else:
            path = Path(find_model(source))
            folder = folder_of(path) if (folder_of(path) / "tokenizer.json").is_file() else None
            can_chat = folder is not None and template_in(folder) is not None
            model = treadle.load(path) if _is_compiled(path) else self._compile(path, folder is not None, can_chat)
            if model.state and can_chat:
                return ChatModel(name, model, path, self.options, self.metrics)
        if model.state:
            return ModelWithState(name, model, self.options, self.metrics)
        return TensorModel(name, model, folder, self.options, self.metrics)

    def _compile(self, path: Path, has_tokenizer: bool, can_chat: bool) -> treadle.Model:
        inputs, outputs = _core.declared_names(path_text(path))
        if can_chat and "logits" in outputs and any(each.startswith("past") for each in inputs):
            return treadle.compile(path, state="auto")
        skips = self.options.skip_padding and has_tokenizer and takes_tokens(inputs) and MASK in inputs
        return treadle.compile(path, skip_padding=MASK if skips else None)


def _is_compiled(path: Path) -> bool:
    if path.suffix.lower() == ".trdl" or not path.is_file():
        return path.suffix.lower() == ".trdl"
    with path.open("rb") as file:
        return file.read(4) == b"TRDL"
