"""Draws the noisy outlines that the model of shapes is trained and shown on."""

import numpy as np
from numpy.typing import NDArray

LABELS = ["circle", "square", "triangle", "cross"]
SIZE = 16


def draw(labels: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float32]:
    """An image for each label, at a random place and size."""
    count = len(labels)
    radius = random.uniform(4.0, 6.0, (count, 1, 1))
    centre = (SIZE - 1) / 2 + random.uniform(-1.5, 1.5, (2, count, 1, 1))
    y, x = np.mgrid[:SIZE, :SIZE][:, None] - centre
    reach = np.maximum(abs(x), abs(y))
    # How far each pixel is from each kind of outline.
    distances = np.stack(
        [
            abs(np.hypot(x, y) - radius),
            abs(reach - radius),
            abs(np.maximum(y - radius, (2 * abs(x) - y - radius) / np.sqrt(5))),
            np.maximum(np.minimum(abs(x), abs(y)), reach - radius),
        ]
    )
    ink = np.clip(1.3 - 1.3 * distances[labels, np.arange(count)], 0, 1)
    return np.asarray(ink + random.normal(0, 0.1, ink.shape), np.float32)
