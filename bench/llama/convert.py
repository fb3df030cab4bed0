"""Writes SmolLM2 as a GGUF file at Q4_0, with llama.cpp's own quantiser: `convert.py TARGET`.

The file has no tokenizer, since the benchmark feeds tokens.
"""

import ctypes
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_neighbouring_pairs(weights: Any, head_size: int) -> Any:
    """The checkpoint rotates each row of a head with the one half a head later, and llama.cpp with the next."""
    return weights.reshape(-1, 2, head_size // 2, weights.shape[1]).transpose(0, 2, 1, 3).reshape(weights.shape)


def write_float32(path: Path) -> None:
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = with_neighbouring_pairs(weights, head_size)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, target: Path) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    # By default the matrix of the logits keeps 8 bits, which would give llama.cpp more to read than the others.
    options.pure = True
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(options)) != 0:
        sys.exit(f"llama.cpp could not quantise {MODEL}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_float32(Path(folder, "float32.gguf"))
        quantise(Path(folder, "float32.gguf"), Path(sys.argv[1]))
