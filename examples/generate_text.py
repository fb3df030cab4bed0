"""Continues a text with a language model.

python generate_text.py "The capital of France is"
python generate_text.py model.onnx tokenizer.json "The capital of France is"

Given no model, it fetches SmolLM2 once and exports it into the folder `smollm2`. The exporter needs older packages than
this script does, so it is installed into a temporary environment of some gigabytes.
"""

import argparse
import subprocess
import tempfile
import venv
from pathlib import Path

from tokenizers import Tokenizer

import treadle

EXPORTER = ["optimum-onnx==0.1.0", "torch==2.8.0", "transformers==4.57.1", "onnx==1.19.1", "onnxruntime==1.23.2"]


def fetch_model(folder: Path) -> tuple[str, str]:
    """Gives the paths of the model and of its tokenizer."""
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            venv.create(work, with_pip=True)
            subprocess.run([f"{work}/bin/pip", "install", "--quiet", *EXPORTER], check=True)
            options = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--task", "text-generation-with-past"]
            subprocess.run([f"{work}/bin/optimum-cli", "export", "onnx", *options, f"{work}/model"], check=True)
            Path(work, "model").rename(folder)
    return str(folder / "model.onnx"), str(folder / "tokenizer.json")


parser = argparse.ArgumentParser(description="Continues a text with a language model.")
parser.add_argument("model", nargs="?")
parser.add_argument("tokenizer", nargs="?")
parser.add_argument("text")
parser.add_argument("--tokens", type=int, default=40, help="the most to add; by default 40")
arguments = parser.parse_args()
if arguments.model is None:
    arguments.model, arguments.tokenizer = fetch_model(Path("smollm2").absolute())
elif arguments.tokenizer is None:
    parser.error("give the model's tokenizer.json too")

tokenizer = Tokenizer.from_file(arguments.tokenizer).compile()
prompt = list(tokenizer.encode(arguments.text).ids)
text = tokenizer.decode_stream(prompt)
print(arguments.text, end="", flush=True)
for token in treadle.Generator(arguments.model).generate(prompt, max_tokens=arguments.tokens):
    # A special token, which has no text, ends the answer.
    if not tokenizer.decode([token]):
        break
    print(text.step(token) or "", end="", flush=True)
print()
