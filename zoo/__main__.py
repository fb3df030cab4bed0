"""`python -m zoo [NAME ...]`: compares the models, all by default, with ONNX Runtime."""

import argparse
import sys

import treadle
from zoo.compare import compare
from zoo.feeds import SCENARIOS


def report(name: str) -> bool:
    try:
        result = compare(name)
    except (treadle.Error, RuntimeError, ValueError) as error:
        print(f"{name:16} FAILED   {error}", flush=True)
        return False
    verdict = "matches" if result.matches else "DIFFERS"
    line = f"{name:16} {verdict}  {result.runs} shapes, {result.measure} {result.figure:.3g} (limit {result.limit:g})"
    if result.reference_operators:
        line += "; on reference: " + ", ".join(f"{n} {op}" for op, n in result.reference_operators.most_common())
    print(line, flush=True)
    return result.matches


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zoo", description="Compares popular models with ONNX Runtime.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENARIOS))
    names = parser.parse_args().names or list(SCENARIOS)
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    verdicts = [report(name) for name in names]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
