import numpy as np
import pytest


class Arrays:
    """Seeded random arrays."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def __call__(self, *shape, dtype=np.float32):
        """Normal floats, or integers over the whole range of their type."""
        if np.issubdtype(dtype, np.integer):
            return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.asarray(self.random.standard_normal(shape)).astype(dtype)

    def between(self, low, high, *shape, dtype=np.float32):
        return np.asarray(self.random.uniform(low, high, shape)).astype(dtype)


@pytest.fixture
def array():
    return Arrays()
