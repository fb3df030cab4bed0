"""Checks the `cuda` engine on this machine's GPU, with no network. `make gpu-check` packs this with all that it runs.

It needs PyTorch, torchvision, transformers, onnxscript, onnxruntime and pytest.
"""

import argparse
import os
import shutil
import site
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
PARTS = ["conformance", "tests", "models", "benchmark"]
MODELS = [(name, dtype) for name in ("minilm", "resnet50", "gpt2") for dtype in ("float32", "float16")]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
TABLE_HEAD = """
Median milliseconds of a call:

| model | inputs | Treadle | Treadle, `graphs=0` | PyTorch, eager | PyTorch, CUDA Graph |
| --- | --- | --- | --- | --- | --- |"""

Commands = dict[str, list[str | Path]]


class Runner:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.failures: list[str] = []
        # PyTorch's own cuBLASLt serves where there is no toolkit.
        libraries = [
            BUNDLE / "lib",
            *(path for root in site.getsitepackages() for path in Path(root).glob("nvidia/*/lib")),
        ]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": prepended("LD_LIBRARY_PATH", libraries),
            "PYTHONPATH": prepended("PYTHONPATH", [BUNDLE / "python"]),
            "HF_HUB_OFFLINE": "1",
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def run(self, name: str, command: list[str | Path]) -> str:
        """Returns what it printed, or the end of that if it failed. The log has everything."""
        start = time.monotonic()
        result = subprocess.run(command, cwd=BUNDLE, env=self.environment, capture_output=True, text=True)
        outcome = f"{name}: status {result.returncode} after {time.monotonic() - start:.0f} s"
        with self.logs.open("a") as log:
            log.write(f"==== {outcome}\n{result.stdout}{result.stderr}\n")
        if result.returncode == 0:
            return result.stdout
        self.failures.append(name)
        return f"FAILED {outcome}\n{result.stdout[-800:]}{result.stderr[-400:]}\n"


def prepended(variable: str, folders: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def suite_commands(parts: list[str]) -> Commands:
    commands: Commands = {}
    if "conformance" in parts:
        suite = commands["conformance"] = [BUNDLE / "bin/treadle_cuda_tests", "--gtest_filter=*Gpu*", "--gtest_brief=1"]
        if not shutil.which("compute-sanitizer"):
            print("compute-sanitizer is not installed")
        for tool in SANITIZER_TOOLS if shutil.which("compute-sanitizer") else []:
            commands[tool] = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *suite]
    if "tests" in parts:
        commands["tests"] = [sys.executable, "-m", "pytest", "--quiet", "tests/python/cuda", "-k", "not stand_in"]
    return commands


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--log", type=Path, default=Path("gpu-check.log"), help="gets all output")
    arguments = parser.parse_args()
    arguments.log.write_text("")
    runner = Runner(arguments.log)
    # Without a GPU the suites would skip, which must not look like success.
    print(runner.run("engines", [BUNDLE / "bin/treadle", "engines"]), end="")
    print(runner.run("start", [sys.executable, "-c", "import treadle; treadle.Registry()._native.try_engine('cuda')"]))
    if runner.failures:
        return 1

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2 * len(MODELS)) as pool:

        def step(verb: str, model: tuple[str, str]) -> str:
            return runner.run(" ".join([verb, *model]), [sys.executable, BUNDLE / "models.py", verb, *model, folder])

        suites = {name: pool.submit(runner.run, name, line) for name, line in suite_commands(arguments.only).items()}
        for verb, parts in [("export", {"models", "benchmark"}), ("compare", {"models"})]:
            if parts & set(arguments.only):
                print(*pool.map(step, [verb] * len(MODELS), MODELS), sep="", end="", flush=True)
        for name, suite in suites.items():
            print(f"{name}:", *suite.result().splitlines()[-3:], sep="\n  ", flush=True)
        if "benchmark" in arguments.only:
            print(TABLE_HEAD)
            for model in MODELS:
                print(step("time", model), end="", flush=True)
    print(f"\nFailed: {', '.join(runner.failures)}; see {arguments.log}" if runner.failures else "\nAll passed.")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
