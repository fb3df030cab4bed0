"""`python -m zoo [NAME ...]`: compares the models, all by default, with ONNX Runtime."""

import argparse
import sys

import treadle
from zoo.compare import compare
from zoo.feeds import SCENARIOS
from zoo.timing import Timing

HEADING = f"{'model':20} result   runs  {'against ONNX Runtime':22} {'ms':>8}   its ms  lead  on reference"


def describe(timing: Timing) -> str:
    lead = timing.peer_seconds / timing.seconds
    text = f"{timing.seconds * 1e3:8.1f} {timing.peer_seconds * 1e3:8.1f} {lead:5.2f}"
    text += f"  {sum(timing.reference_shares.values()):.1%}"
    return text + "".join(f", {op} {share:.1%}" for op, share in timing.reference_shares.items() if share >= 0.005)


def report(name: str, rounds: int) -> bool:
    try:
        result = compare(name, rounds)
    except (treadle.Error, RuntimeError, ValueError) as error:
        print(f"{name:20} FAILED   {error}", flush=True)
        return False
    verdict = "matches" if result.matches else "DIFFERS"
    line = f"{name:20} {verdict:8} {result.runs:4}  {result.measure:11} {result.figure:<10.3g}"
    print(line, describe(result.timing) if result.timing else "", flush=True)
    return result.matches


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zoo", description="Compares popular models with ONNX Runtime.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENARIOS))
    parser.add_argument("--rounds", type=int, default=3, help="how often each run is timed; 0 only compares")
    arguments = parser.parse_args()
    if arguments.rounds < 0:
        parser.error("--rounds cannot be negative")
    names = arguments.names or list(SCENARIOS)
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    print(HEADING)
    verdicts = [report(name, arguments.rounds) for name in names]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
