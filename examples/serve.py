"""Serves the model of shapes over HTTP on this machine, with Ray Serve. Requests that arrive together run as a batch.

pip install 'treadle[ray]'
python serve.py [PORT]
curl localhost:8000 -d '{"image": [[0, 0, ...], ...]}'    # 16 rows of 16 numbers from 0 to 1
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import treadle
from treadle.ray import SharedModel

LABELS = ["circle", "square", "triangle", "cross"]
LARGEST_BATCH = 16
LONGEST_REQUEST = 64 * 1024


async def read_image(request: Request) -> NDArray[np.float32]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LONGEST_REQUEST:
            raise ValueError(f"it is longer than {LONGEST_REQUEST} bytes")
    image = np.array(json.loads(body)["image"], np.float32)
    if image.shape != (16, 16) or not np.all((image >= 0) & (image <= 1)):
        raise ValueError("the image must be 16 rows of 16 numbers from 0 to 1")
    return image


@serve.deployment(num_replicas=2, max_ongoing_requests=2 * LARGEST_BATCH, ray_actor_options={"num_cpus": 0.5})
class Classifier:
    def __init__(self, model: SharedModel) -> None:
        self.session = treadle.Session(model.get(), threads=1)

    @serve.batch(max_batch_size=LARGEST_BATCH, batch_wait_timeout_s=0.002)
    async def classify(self, images: list[NDArray[np.float32]]) -> list[dict[str, float]]:
        rows = self.session.run({"image": np.stack(images)})["probabilities"]
        return [dict(zip(LABELS, row, strict=True)) for row in rows.tolist()]

    async def __call__(self, request: Request) -> Any:
        # A request is checked before it joins a batch, so that a bad one fails alone.
        try:
            image = await read_image(request)
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            return JSONResponse({"error": f"bad request: {error!r}"}, status_code=400)
        return await self.classify(image)


if __name__ == "__main__":
    model = treadle.compile(Path(__file__).parent / "shapes/shapes.onnx", ranges={"batch": (1, LARGEST_BATCH)})
    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1]) if sys.argv[1:] else 8000})
    serve.run(Classifier.bind(SharedModel(model)), blocking=True)  # type: ignore[attr-defined]
