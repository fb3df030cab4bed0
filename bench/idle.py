"""Keeps one runtime out of the turn of the next."""

import time


def wait_until_idle(interval: float = 0.01, longest: float = 3.0) -> None:
    """Thread pools spin for a while after their last work, and would take a core from the next runtime timed."""
    for _ in range(round(longest / interval)):
        used = time.process_time()
        time.sleep(interval)
        if time.process_time() - used < interval / 20:
            return
