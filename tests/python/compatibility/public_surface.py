"""What users' programs can depend on, one fact to a line: the names that the docs show, and how they are called."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import onnxruntime

RECORD = Path(__file__).with_name("public_surface.txt")
CHECKOUT = Path(__file__).resolve().parents[3]
MODULES = ["treadle", "treadle.backend", "treadle.ort", "treadle.ray", "treadle.serve", "treadle.torch"]
# These pages describe Treadle's inside, and promise nothing.
_INNER_PAGES = {"architecture.md", "operators.md", "performance.md"}
# A body or a continued line, a forward declaration, an operator, an inherited constructor, or a protected field.
_NO_DECLARATION = (
    r"^ {3}|^ *(friend|return|template|static_assert)\b|(class|struct) \w+;|\boperator\b|using \w+::|\w_( =.*)?;"
)


def surface_of(programs):
    """Maps each line that holds today to the words that the docs must show for it to be public."""
    return dict([*_python_names(), *_header_names(), *_command_names(programs / "treadle")])


def documented(surface):
    code = _code_in_docs()
    shown = {*re.findall(r"\w+", code), *re.findall(r"\w+\(|\w+\.h\b|(?<![-\w])-[-\w]+", code)}
    return {line for line, words in surface.items() if shown.issuperset(words)}


def _code_in_docs():
    pages = [CHECKOUT / "README.md", *(page for page in CHECKOUT.glob("docs/*.md") if page.name not in _INNER_PAGES)]
    spans = [span for page in pages for span in re.findall(r"^```.*?^```|`[^`]+`", page.read_text(), re.M | re.S)]
    return re.sub(r" (#|//) .*", "", "\n".join(spans))


def _python_names():
    # Their names can be read without PyTorch and Ray, which are too large for these tests.
    with mock.patch.dict(sys.modules, dict.fromkeys(["torch", "torch.optim.optimizer", "ray"], mock.MagicMock())):
        modules = list(map(importlib.import_module, MODULES))
    for module in modules:
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                original = _in_onnxruntime(name) if module.__name__ == "treadle.ort" else None
                # The docs refer to `onnx.backend` for all of this module.
                words = [] if original is not None or module.__name__ == "treadle.backend" else [name]
                yield from _members(f"python {module.__name__}.{name}", getattr(module, name), words, original)


def _in_onnxruntime(name):
    return getattr(onnxruntime, name, None) or getattr(onnxruntime.capi.onnxruntime_pybind11_state, name, None)


def _members(path, value, words, original):
    """`original` is what ONNX Runtime has under that name, if anything. Its names need no page of ours."""
    yield path, words
    if inspect.isfunction(value):
        yield from _parameters(path, value, words, original)
    for base in value.__mro__ if inspect.isclass(value) else ():
        if not base.__module__.startswith("treadle"):
            continue
        for name, member in (dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))).items():
            if name == "__init__" and inspect.isfunction(member) and not issubclass(value, Exception):
                # Users are handed most objects, and make only those that a page makes.
                is_made = inspect.isfunction(getattr(original, name, None))
                yield from _parameters(path, member, words if is_made else [value.__name__ + "("], original)
            elif not name.startswith("_"):
                theirs = getattr(original, name, None)
                needed = words if theirs is not None or "treadle.backend" in path else [*words, name]
                yield from _members(f"{path}.{name}", member, needed, theirs)


def _parameters(path, function, words, original):
    """A function may gain optional parameters at its end, and no other change leaves all these lines true."""
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    yield f"{path} requires ({', '.join(required)})", words
    for position, parameter in enumerate(parameters):
        if parameter.default is not parameter.empty:
            place = "by keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"at {position}"
            needed = words if original is not None else [*words, parameter.name]
            yield f"{path} takes {parameter.name}={parameter.default!r} {place}", needed


def _header_names():
    """Types, and the functions, fields and constants outside private sections. It relies on clang-format's layout."""
    declaration = r"(?:class|struct|using|enum(?: class)?) (\w+)|(?:[\w:<>,*&\[\]() ]+?[ *&])?(\w+)(?:\(| =|;|,$)"
    for folder in ("include", "testing/include"):
        for header in (CHECKOUT / folder).rglob("*.h"):
            name = header.relative_to(CHECKOUT / folder)
            yield f"header {name}", [header.name]
            if header.name == "c_api.h":
                yield from _c_names(header)
                continue
            owner, is_private = "", False
            for line in re.sub(r"\s*//.*|/\*.*?\*/", "", header.read_text()).splitlines():
                if line in (" private:", " public:", " protected:") or line.startswith("}"):
                    is_private = line == " private:"
                    owner = "" if line.startswith("}") else owner
                found = re.match(rf"(?:typedef )?(?:{declaration})", line.removeprefix("  " if owner else ""))
                if found and not is_private and not re.search(_NO_DECLARATION, line):
                    word = found[1] or found[2]
                    yield f"header {name} {owner}{word}", [*owner.split("::")[:-1], word]
                    owner = f"{word}::" if found[1] and not owner and line.endswith("{") else owner


def _c_names(header):
    """Other languages bind to the binary interface, so each declaration counts whole, with its types and numbers."""
    text = re.sub(r"//.*", "", header.read_text())
    for declaration in re.findall(r"^(?:typedef struct \w+ \{[^}]*\} \w+|\w[^;{}()]*\([^()]*\));", text, re.M):
        yield "c " + " ".join(declaration.split()), re.findall(r"(treadle_\w+)\(", declaration)
    for name, number in re.findall(r"(TREADLE_\w+) = (\d+)", text):
        yield f"c {name} = {number}", []


def _command_names(command):
    def help_of(*words):
        return subprocess.run([command, *words, "--help"], capture_output=True, text=True, check=True).stdout

    for name in ["", *re.findall(r"^  ([a-z]+)  ", help_of().lower().partition("commands:")[2], re.MULTILINE)]:
        path = f"command treadle {name}".strip()
        yield path, name.split()
        for flags in re.findall(r"^ {1,14}(-[-\w]+(?:, *-[-\w]+)*)", help_of(*name.split()), re.MULTILINE):
            yield from ((f"{path} {flag.strip()}", [flag.strip()]) for flag in flags.split(","))
