"""Prints docs/reference.md, from the docstrings of the package that Python imports. `make docs` runs it."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

# Each section shows what these modules of the package define of the public names.
SECTIONS = {
    "Models": ["model", "values"],
    "Running": ["session", "batcher", "generator"],
    "Errors": ["errors"],
    "Building graphs": ["builder"],
    "Operators and engines": ["registry", "operators"],
    "Debugging": ["debugging", "profiling"],
    "A model's report": ["report"],
    "Serving, Ray and PyTorch": ["serve", "ray", "torch"],
}
# Users are handed these, and never name them.
RESULTS = ["batcher.BatchFuture", "registry.EngineStatus", "report.*"]
HEADING = """\
# Python reference

`make docs` writes this page from the docstrings. [Python](python.md) shows these names at work, and lists the
[error codes](python.md#errors). `treadle.ort` has [ONNX Runtime's interface](from-onnxruntime.md), and
`treadle.backend` that of [`onnx.backend`](onnx.md#the-backend-interface). The package's other modules may change."""


def public_objects() -> Iterator[tuple[str, Any]]:
    """Each class and function, with the name under which users find it."""
    for name in ("treadle", "treadle.serve", "treadle.ray", "treadle.torch"):
        for value in defined_in(importlib.import_module(name)):
            yield f"{name}.{value.__name__}", value
    for result in RESULTS:
        module, name = result.split(".")
        for value in defined_in(importlib.import_module(f"treadle.{module}")):
            if name in ("*", value.__name__):
                yield value.__name__, value


def defined_in(module: Any) -> list[Any]:
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return [getattr(module, name) for name in getattr(module, "__all__", own) if not name.startswith("_")]


def split_docstring(name: str, value: Any) -> tuple[list[str], list[list[str]]]:
    """The paragraphs, each as one line, and a row for each entry under `Args:`."""
    if not value.__doc__:
        sys.exit(f"{name} has no docstring")
    docstring = value.__doc__.partition("\n\n")[2] if is_native(value) else inspect.cleandoc(value.__doc__)
    text, _, arguments = docstring.partition("\nArgs:\n")
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    rows = [[", ".join(f"`{each}`" for each in names.split(", ")), one_line(meaning)] for names, meaning in entries]
    return [one_line(paragraph) for paragraph in text.split("\n\n")], rows


def one_line(text: str) -> str:
    return " ".join(text.split())


def is_native(value: Any) -> bool:
    return hasattr(value, "__nb_signature__")


def definition_of(value: Any) -> Any:
    """Its syntax tree. A method of the extension states its own signature."""
    source = f"def {value.__doc__.splitlines()[0]}: ..." if is_native(value) else inspect.getsource(value)
    return ast.parse(textwrap.dedent(source)).body[0]


def parameters_of(function: Any) -> str:
    """With their defaults, and without their types, which an editor shows."""
    arguments = definition_of(function).args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^self(, /)?(, )?", "", ast.unparse(arguments)).replace("'", '"')


def table(heading: list[str], rows: list[list[str]]) -> list[str]:
    lines = [heading, ["---"] * len(heading), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return ["\n".join(f"| {' | '.join(line)} |" for line in lines)] if rows else []


def describe(level: str, name: str, value: Any, function: Any) -> Iterator[str]:
    """A heading, how `function` is called, if there is one, and the docstring of `value`."""
    yield f"{level} `{name}`"
    if function is not None:
        yield f"`{name.rpartition('.')[2]}({parameters_of(function)})`"
    paragraphs, arguments = split_docstring(name, value)
    yield from paragraphs
    yield from table(["argument", "meaning"], arguments)


def constructor_of(kind: type) -> Any:
    """None for a class whose objects only Treadle makes: a record, an error, or one made of private parts."""
    function = vars(kind).get("__init__")
    if not inspect.isfunction(function) or dataclasses.is_dataclass(kind) or issubclass(kind, Exception):
        return None
    has_private_parts = re.search(r"\b_[a-zA-Z]", ast.unparse(definition_of(function).args))
    return None if has_private_parts or f"{kind.__module__}.{kind.__name__}".endswith(tuple(RESULTS)) else function


def fields_of(kind: type) -> Iterator[list[str]]:
    """The annotated attributes of a class, each with its type and the docstring that follows it."""
    for statement, following in itertools.pairwise([*definition_of(kind).body, None]):
        if isinstance(statement, ast.AnnAssign) and not (name := ast.unparse(statement.target)).startswith("_"):
            has_docstring = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            annotation = ast.unparse(statement.annotation).replace("'", '"')
            yield [f"`{name}`", f"`{annotation}`", one_line(following.value.value) if has_docstring else ""]


def describe_class(name: str, kind: type) -> Iterator[str]:
    yield from describe("###", name, kind, constructor_of(kind))
    yield from table(["field", "type", "meaning"], list(fields_of(kind)))
    rows, methods = [], []
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("treadle")]
    for key, member in (item for base in bases for item in vars(base).items() if not item[0].startswith("_")):
        path = f"{kind.__name__}.{key}"
        if isinstance(member, property):
            rows.append([f"`{key}`", " ".join(split_docstring(path, member.fget)[0])])
        elif inspect.isfunction(member) or is_native(member):
            paragraphs, arguments = split_docstring(path, member)
            if arguments:
                methods += describe("####", path, member, member)
            else:
                rows.append([f"`{key}({parameters_of(member)})`", " ".join(paragraphs)])
    yield from table(["member", "meaning"], rows)
    yield from methods


def page(objects: Iterable[tuple[str, Any]]) -> Iterator[str]:
    modules = [module for listed in SECTIONS.values() for module in listed]
    title_of = {module: title for title, listed in SECTIONS.items() for module in listed}

    def place(item: tuple[str, Any]) -> tuple[int, bool, int]:
        """In a module, what users call comes before what they are handed."""
        value = item[1]
        is_result = inspect.isclass(value) and constructor_of(value) is None
        return modules.index(value.__module__.split(".")[1]), is_result, inspect.getsourcelines(value)[1]

    yield HEADING
    ordered = sorted(objects, key=place)
    for title, items in itertools.groupby(ordered, lambda item: title_of[modules[place(item)[0]]]):
        yield f"## {title}"
        for name, value in items:
            yield from describe_class(name, value) if inspect.isclass(value) else describe("###", name, value, value)


if __name__ == "__main__":
    # The docstrings can be read without PyTorch and Ray.
    sys.modules.update(dict.fromkeys(["torch", "torch.optim.optimizer", "ray"], mock.MagicMock()))
    print("\n\n".join(page(public_objects())))
