"""What an ONNX file declares about itself, which programs expect word for word and a compiled model does not keep."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field

from treadle.ort.element_types import ELEMENT_TYPES

Shape = list[int | str | None]
Message = tuple[int, int]
"""Where a protobuf message starts and ends."""


@dataclass(slots=True)
class NodeArg:
    name: str
    type: str
    """As in "tensor(float)"."""
    shape: Shape


@dataclass(slots=True)
class ModelMetadata:
    producer_name: str = ""
    domain: str = ""
    version: int = 2**63 - 1
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class Declarations:
    """Reads only the outer fields of a model, by their numbers in onnx.proto. Raises `ValueError` if it is none."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        try:
            self._read_model()
        except (IndexError, KeyError, TypeError, RecursionError) as error:
            raise ValueError("not an ONNX model") from error
        finally:
            del self._data

    def _read_model(self) -> None:
        model = dict(self._fields((0, len(self._data))))
        graph = list(self._fields(model[7]))
        last = dict(graph)
        self.metadata = ModelMetadata(
            producer_name=self._text(model.get(2)),
            domain=self._text(model.get(4)),
            version=model.get(5, (2**63 - 1,))[0],
            description=self._text(model.get(6)),
            graph_name=self._text(last.get(2)),
            graph_description=self._text(last.get(10)),
        )
        self.outputs = [self._value(value) for number, value in graph if number == 12]
        self.listed_inputs = [self._value(value) for number, value in graph if number == 11]
        self.may_override = model.get(1, (0,))[0] >= 4
        """Before IR version 4, an initialiser is a constant even if it is listed as an input."""

    def _value(self, message: Message) -> NodeArg:
        fields = dict(self._fields(message))
        kinds = dict(self._fields(fields.get(2)))
        if 9 in kinds:  # An optional tensor has its tensor's shape.
            kinds = dict(self._fields(dict(self._fields(kinds[9])).get(1)))
        dimensions = self._fields(dict(self._fields(kinds.get(1))).get(2))
        shape = [self._dimension(dimension) for _, dimension in dimensions]
        return NodeArg(self._text(fields.get(1)), self._type(fields.get(2)), shape)

    def _dimension(self, message: Message) -> int | str | None:
        fields = dict(self._fields(message))
        if 1 in fields:
            return fields[1][0] if fields[1][0] < 2**63 else None
        return self._text(fields.get(2)) or None

    def _type(self, message: Message | None) -> str:
        """Empty if it is not declared."""
        for number, content in self._fields(message):
            if number not in (1, 4, 5, 9):
                continue
            fields = dict(self._fields(content))
            if number in (4, 9):
                inner = self._type(fields.get(1))
                return inner and f"{'seq' if number == 4 else 'optional'}({inner})"
            if (element := ELEMENT_TYPES.get(fields.get(1, (0,))[0])) is not None:
                return f"tensor({element[0]})" if number == 1 else f"map({element[0]},{self._type(fields.get(2))})"
        return ""

    def _text(self, message: Message | None) -> str:
        return self._data[message[0] : message[1]].decode("utf-8", "surrogateescape") if message else ""

    def _fields(self, message: Message | None) -> Iterator[tuple[int, Message]]:
        """Each field's number with its place or, for an integer, with its value and 0."""
        position, end = message or (0, 0)
        while position < end:
            tag, position = self._integer(position)
            value, after = self._integer(position)
            if tag & 7 == 0:
                yield tag >> 3, (value, 0)
                position = after
            elif tag & 7 == 2:
                position = after + value
                yield tag >> 3, (after, position)
            else:
                position += {1: 8, 5: 4}[tag & 7]
        if position > end > 0:
            raise IndexError(position)

    def _integer(self, position: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[position]
            position += 1
            value |= (byte & 127) << shift
            if byte < 128:
                break
        return value, position
