"""Shows what the compiled model of shapes makes of some new drawings.

treadle compile shapes.onnx --range batch=1..64 -o shapes.trdl
python predict.py shapes.trdl
"""

import sys

import numpy as np
from drawing import LABELS, SIZE, draw

import treadle

SHADES = " .+#"


def main() -> None:
    model = treadle.load(sys.argv[1])
    session = treadle.Session(model)
    random = np.random.default_rng(1)

    images = draw(np.arange(len(LABELS)), random)
    probabilities = session.run({"image": images})["probabilities"]
    shades = np.clip(images * len(SHADES) - 0.4, 0, len(SHADES) - 1).astype(int)
    for row in range(SIZE):
        print("   ".join("".join(SHADES[shade] for shade in image[row]) for image in shades))
    print("   ".join(f"{LABELS[row.argmax()]} {row.max():.0%}".center(SIZE) for row in probabilities), end="\n\n")

    # The one compiled file serves every batch size in its range.
    for batch in (1, 7, 64):
        labels = random.integers(len(LABELS), size=batch)
        guesses = session.run({"image": draw(labels, random)})["probabilities"].argmax(axis=1)
        print(f"batch of {batch}: {np.sum(guesses == labels)} right, in {session.memory_used} bytes")
    print(f"no batch in the range can need more than {model.memory_bound()} bytes")


if __name__ == "__main__":
    main()
