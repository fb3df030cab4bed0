"""A decoder with its tokenizer, its chat template and its own way of sampling."""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import treadle
from treadle.errors import ErrorCode, InputError
from treadle.sizes import Size
from treadle.sources import folder_of
from treadle.text.chat_template import ChatTemplate, template_in
from treadle.text.settings import max_tokens_of, read_settings
from treadle.text.tokenizer import Tokenizer

DEFAULT_MAX_TOKENS = 2048


@dataclasses.dataclass(frozen=True)
class Sampling:
    """None stands for the model's own choice."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()


@dataclasses.dataclass
class Answer:
    """What is known of an answer so far."""

    prompt_tokens: int
    tokens: int = 0
    is_cut_short: bool = False
    cancel: Callable[[], None] = lambda: None
    """Ends the answer from another thread, also while its prompt is read."""


class LanguageModel:
    """`decoder` is the model at `path`, if the caller has compiled it already."""

    def __init__(
        self,
        path: Path,
        decoder: treadle.Model | None = None,
        *,
        threads: int | None = None,
        max_sequences: int = 1,
        memory_limit: Size | None = None,
    ) -> None:
        folder = folder_of(path)
        self.tokenizer = Tokenizer(folder)
        source = template_in(folder)
        self.template = None if source is None else ChatTemplate(source, folder, self.tokenizer)
        genai = read_settings(folder / "genai_config.json")
        settings = genai.get("search", {}) | read_settings(folder / "generation_config.json")
        self._defaults = {name: settings.get(name) for name in ("temperature", "top_k", "top_p")}
        self._samples = bool(settings.get("do_sample"))
        self._stop_tokens = self._read_stop_tokens(folder, [settings, genai.get("model", {})])
        self.generator = treadle.Generator(
            decoder or path, threads=threads, max_sequences=max_sequences, memory_limit=memory_limit
        )
        self.context_length = min(filter(None, [max_tokens_of(folder), self.generator.context_length]), default=None)

    def _read_stop_tokens(self, folder: Path, configs: list[dict[str, Any]]) -> list[int]:
        named = read_settings(folder / "tokenizer_config.json").get("eos_token")
        found = [self.tokenizer.special.get(named.get("content", "") if isinstance(named, dict) else named)]
        for config in [*configs, read_settings(folder / "config.json")]:
            listed = config.get("eos_token_id")
            found += listed if isinstance(listed, list) else [listed]
        return sorted({token for token in found if isinstance(token, int)})

    def write(self, prompt: list[int], sampling: Sampling, answer: Answer) -> Generator[str, None, None]:
        """Yields the text that each token adds, which may be none, and keeps `answer` up to date."""
        room = 2**31 if self.context_length is None else self.context_length - len(prompt)
        if room < 1:
            raise InputError(
                f"the prompt has {len(prompt)} tokens, which leaves no room in the model's {self.context_length}",
                code=ErrorCode.OUT_OF_RANGE,
            )
        max_tokens = min(sampling.max_tokens or DEFAULT_MAX_TOKENS, room)
        tokens = self.generator.generate(
            prompt, max_tokens=max_tokens, stop_tokens=self._stop_tokens, **self._sampling_options(sampling)
        )
        answer.cancel = tokens.close
        stream = self.tokenizer.compiled.decode_stream(prompt[-8:], skip_special_tokens=True)
        held = ""
        with contextlib.closing(tokens):
            for token in tokens:
                answer.tokens += 1
                text, held, has_stopped = _release(held + (stream.step(token) or ""), sampling.stop)
                yield text
                if has_stopped:
                    return
        answer.is_cut_short = answer.tokens == max_tokens
        yield held

    def _sampling_options(self, sampling: Sampling) -> dict[str, Any]:
        asked = {name: getattr(sampling, name) for name in self._defaults if getattr(sampling, name) is not None}
        own = {name: value for name, value in self._defaults.items() if value is not None} if self._samples else {}
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed % 2**63
        return {"temperature": 1.0 if self._samples or asked else 0.0, "seed": seed} | own | asked


def _release(text: str, stops: Sequence[str]) -> tuple[str, str, bool]:
    """Splits text into what can be shown and what may yet become a stop, and says whether a stop has come."""
    if found := [position for stop in stops if (position := text.find(stop)) >= 0]:
        return text[: min(found)], "", True
    open_ends = (start for start in range(len(text)) if any(stop.startswith(text[start:]) for stop in stops))
    start = next(open_ends, len(text))
    return text[:start], text[start:], False
