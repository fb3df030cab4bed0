"""Downloads MiniLM for the C++ tests, and makes the link to it that they look for: `link_minilm.py LINK`."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

link = Path(sys.argv[1])
if not link.exists():
    try:
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:  # The client has no one base class for an unreachable hub.
        sys.exit(f"cannot download MiniLM: {error}")
    link.unlink(missing_ok=True)
    link.symlink_to(model)
