"""The names that users' programs can depend on, one to a line."""

import importlib
import inspect
import re
import subprocess
from pathlib import Path

RECORD = Path(__file__).with_name("public_surface.txt")
CHECKOUT = Path(__file__).resolve().parents[3]
MODULES = ["treadle", "treadle.backend", "treadle.ort"]
# Users get these from Treadle, and never make one.
_HANDED_OUT = {"Model", "Profile", "Queue", "TreadleRep", "Value"}
# A body or a continued line, a forward declaration, an operator, an inherited constructor, or a protected field.
_NO_DECLARATION = (
    r"^ {3}|^ *(friend|return|template|static_assert)\b|(class|struct) \w+;|\boperator\b|using \w+::|\w_( =.*)?;"
)


def public_names(programs):
    return {*_python_names(), *_header_names(), *_command_names(programs / "treadle")}


def _python_names():
    for module in map(importlib.import_module, MODULES):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                yield from _members(f"python {module.__name__}.{name}", getattr(module, name))


def _members(path, value):
    yield path
    if inspect.isfunction(value):
        parameters = set(inspect.signature(value).parameters) - {"self", "cls"}
        yield from (f"{path}({name})" for name in parameters if not name.startswith("_"))
    for base in value.__mro__ if inspect.isclass(value) else ():
        for name, member in vars(base).items() if base.__module__.startswith("treadle") else ():
            if not name.startswith("_") or (name == "__init__" and value.__name__ not in _HANDED_OUT):
                yield from _members(path if name == "__init__" else f"{path}.{name}", member)


def _header_names():
    """Types, and the functions, fields and constants outside private sections. It relies on clang-format's layout."""
    declaration = r"(?:class|struct|using|enum(?: class)?) (\w+)|(?:[\w:<>,*&\[\]() ]+?[ *&])?(\w+)(?:\(| =|;|,$)"
    for folder in ("include", "testing/include"):
        for header in (CHECKOUT / folder).rglob("*.h"):
            name = header.relative_to(CHECKOUT / folder)
            yield f"header {name}"
            owner, is_private = "", False
            for line in re.sub(r"\s*//.*|/\*.*?\*/", "", header.read_text()).splitlines():
                if line in (" private:", " public:", " protected:") or line.startswith("}"):
                    is_private = line == " private:"
                    owner = "" if line.startswith("}") else owner
                found = re.match(rf"(?:typedef )?(?:{declaration})", line.removeprefix("  " if owner else ""))
                if found and not is_private and not re.search(_NO_DECLARATION, line):
                    word = found[1] or found[2]
                    yield f"header {name} {owner}{word}"
                    owner = f"{word}::" if found[1] and not owner and line.endswith("{") else owner


def _command_names(command):
    def help_of(*words):
        return subprocess.run([command, *words, "--help"], capture_output=True, text=True, check=True).stdout

    for name in ["", *re.findall(r"^  ([a-z]+)  ", help_of().lower().partition("commands:")[2], re.MULTILINE)]:
        path = f"command treadle {name}".strip()
        yield path
        for flags in re.findall(r"^\s{1,12}(-[-\w]+(?:, *-[-\w]+)*)", help_of(*name.split()), re.MULTILINE):
            yield from (f"{path} {flag.strip()}" for flag in flags.split(","))
