"""Times the models under `torch.compile` against eager PyTorch: timing.py [THREADS [ROUNDS]]."""

import statistics
import sys
import time

import torch
from torch_models import MODELS


def seconds_of(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@torch.no_grad()
def main(threads=1, rounds=11):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    print(f"Times as fast as eager PyTorch: the median and range of {rounds} alternating rounds. Threads: {threads}.")
    for name, make in MODELS.items():
        module, calls = make()
        compiled = torch.compile(module, backend="treadle", dynamic=True)
        print(f"{name}: the first call takes {seconds_of(compiled, calls[0]):.0f} s")
        for arguments in calls:
            actual, expected = compiled(*arguments)[0], module(*arguments)[0]
            assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max()
            ratios = [seconds_of(module, arguments) / seconds_of(compiled, arguments) for _ in range(rounds)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"  {list(arguments[0].shape)}: {statistics.median(ratios):.2f} ({spread})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
