"""A model's tokenizer, under which a user's text never becomes a special token."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import tokenizers

from treadle.errors import ErrorCode, InputError, ModelError
from treadle.text.settings import read_settings


def any_of(texts: Iterable[str]) -> str:
    """A regular expression for the longest of the texts that matches."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        try:
            source = tokenizers.Tokenizer.from_file(path)
            source.padding = source.truncation = None
            self.compiled = source.compile()
        except (OSError, ValueError) as error:
            code = ErrorCode.DAMAGED_FILE if path.exists() else ErrorCode.FILE_NOT_FOUND
            raise ModelError(f'cannot read the tokenizer "{path}": {error}', code=code) from None
        added = self.compiled.added_tokens
        self.special = {token.content: number for number, token in added.items() if token.special or token.control}
        self.special_pattern = re.compile(f"({any_of(self.special)})")
        # Plain text rightly gives the unknown token.
        model = read_settings(path).get("model", {})
        unknown = {model.get("unk_id"), self.special.get(model.get("unk_token"))}
        self._reserved = set(self.special.values()) - unknown
        self._frames: dict[tuple[int, bool, int | None], list[int]] = {}

    def reserved_in(self, ids: Iterable[int]) -> list[int]:
        """The special tokens among these, but for the unknown token."""
        return [number for number in ids if number in self._reserved]

    def encode(
        self, texts: Sequence[str], *, add_special_tokens: bool = True, max_tokens: int | None = None
    ) -> tokenizers.Encoding:
        """Encodes one text or a pair, cut to `max_tokens`. Its only special tokens are those that frame any text."""

        def encode(parts: Sequence[str]) -> tokenizers.Encoding:
            return self.compiled.encode(
                parts[0] if len(parts) == 1 else parts,
                add_special_tokens=add_special_tokens,
                encode_special_tokens=True,
                truncation=None if max_tokens is None else tokenizers.Truncation(max_tokens),
            )

        require_unicode(texts)
        kind = len(texts), add_special_tokens, max_tokens
        if kind not in self._frames:
            self._frames[kind] = self.reserved_in(encode([""] * len(texts)).ids)
        frame, encoding = self._frames[kind], encode(texts)
        if self.reserved_in(encoding.ids) != frame:
            # Some vocabularies also hold a special token as an ordinary piece.
            encoding = encode([self.special_pattern.sub(lambda found: " ".join(found[0]), text) for text in texts])
        if self.reserved_in(encoding.ids) != frame:
            raise InputError("the text cannot be written without one of the model's special tokens")
        return encoding


def require_unicode(texts: Iterable[str]) -> None:
    try:
        for text in texts:
            text.encode()
    except UnicodeEncodeError:
        raise InputError("the text is not valid Unicode") from None
