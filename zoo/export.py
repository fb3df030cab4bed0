"""Makes one model's ONNX file. It runs in the exporters' environment: `python -m zoo.export NAME TARGET [ORIGINAL]`."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from optimum.exporters.onnx import main_export


class OneOutput(torch.nn.Module):
    """Gives a transformers model positional inputs and a single tensor as its result."""

    def __init__(self, model: Any, inputs: list[str], output: str) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.output = output

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[self.output]


def trace_classifier(repository: str, target: Path) -> None:
    """With the TorchScript exporter."""
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    torch.onnx.export(
        OneOutput(model, ["pixel_values"], "logits").eval(),
        (torch.zeros(2, 3, 224, 224),),
        target,
        dynamo=False,
        opset_version=17,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch_size"}, "logits": {0: "batch_size"}},
    )


def capture(model: Any, examples: dict[str, Any], axes: dict[int, str], output: str, target: Path) -> None:
    """With the exporter that builds on `torch.export`."""
    torch.onnx.export(
        OneOutput(model, list(examples), output).eval(),
        tuple(examples.values()),
        target,
        dynamo=True,
        external_data=False,
        opset_version=20,
        input_names=list(examples),
        output_names=[output],
        dynamic_shapes=(tuple(axes for _ in examples),),
    )


def capture_encoder(repository: str, target: Path) -> None:
    examples = {name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    model = transformers.AutoModel.from_pretrained(repository)
    capture(model, examples, {0: "batch_size", 1: "sequence_length"}, "last_hidden_state", target)


def capture_classifier(repository: str, target: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    capture(model, {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "batch_size"}, "logits", target)


def export_with_optimum(repository: str, task: str, files: dict[str, str], target: Path) -> None:
    """Optimum drives the TorchScript exporter. `files` maps its file names to those wanted beside `target`."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        main_export(repository, folder, task=task, do_validation=False)
        for made, wanted in files.items():
            shutil.move(Path(folder, f"{made}.onnx"), target.with_name(f"{wanted}.onnx"))


def single_file(repository: str, task: str, target: Path) -> None:
    export_with_optimum(repository, task, {"model": target.stem}, target)


def encoder_and_decoder(repository: str, task: str, target: Path) -> None:
    """One export makes both halves, whichever was asked for."""
    family = target.stem.rpartition("-")[0]
    files = {"encoder_model": f"{family}-encoder", "decoder_model_merged": f"{family}-decoder"}
    export_with_optimum(repository, task, files, target)


def to_float16(target: Path, original: Path) -> None:
    model = OnnxModel(convert_float_to_float16(onnx.load(original), keep_io_types=True))
    model.save_model_to_file(str(target))


def to_int8(target: Path, original: Path) -> None:
    model = onnx.load(original)
    # The quantiser trips over the shapes that some exporters declare, and ONNX Runtime has no ConvInteger of int8.
    model.graph.ClearField("value_info")
    kinds = ["MatMul", "Gemm", "Gather", "LSTM"] if any(node.op_type == "Conv" for node in model.graph.node) else None
    quantization.quantize_dynamic(model, target, kinds, weight_type=quantization.QuantType.QInt8)


def to_four_bits(target: Path, original: Path, accuracy_level: int | None = None) -> None:
    """Level 4 lets a runtime round the activations to 8 bits."""
    model = onnx.load(original)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


t5 = partial(encoder_and_decoder, "google-t5/t5-small", "text2text-generation-with-past")
whisper = partial(encoder_and_decoder, "openai/whisper-tiny", "automatic-speech-recognition-with-past")

RECIPES: dict[str, Callable[..., None]] = {
    "resnet50": partial(trace_classifier, "microsoft/resnet-50"),
    "bert": partial(single_file, "google-bert/bert-base-uncased", "feature-extraction"),
    "reranker": partial(single_file, "cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "distilbert": partial(capture_encoder, "distilbert/distilbert-base-uncased"),
    "roberta": partial(capture_encoder, "FacebookAI/roberta-base"),
    "gpt2": partial(single_file, "openai-community/gpt2", "text-generation-with-past"),
    "smollm2": partial(single_file, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "t5-encoder": t5,
    "t5-decoder": t5,
    "whisper-encoder": whisper,
    "whisper-decoder": whisper,
    "vit": partial(capture_classifier, "google/vit-base-patch16-224"),
    "detr": partial(single_file, "facebook/detr-resnet-50", "object-detection"),
    "wav2vec2": partial(single_file, "facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
    "minilm-fp16": to_float16,
    "minilm-int8": to_int8,
    "reranker-int8": to_int8,
    "smollm2-int8": to_int8,
    "vit-int8": to_int8,
    "whisper-encoder-int8": to_int8,
    "minilm-q4": to_four_bits,
    "smollm2-q4": partial(to_four_bits, accuracy_level=4),
}

if __name__ == "__main__":
    RECIPES[sys.argv[1]](*map(Path, sys.argv[2:]))
