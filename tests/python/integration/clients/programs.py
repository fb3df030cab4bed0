"""Programs that know nothing of Treadle. `programs.py NAME RESULT ARGUMENT...` runs one, and saves what it returns."""

import sys
import wave
from pathlib import Path

import numpy as np

SENTENCES = ["A shuttle carries the weft.", "Every row is beaten into place before the next one begins.", "Warp"]


def silero(recording):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    with wave.open(recording) as file:
        audio = torch.from_numpy(np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768))
    model = load_silero_vad(onnx=True)
    spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
    return {"spans": spans, "at_8_kHz": model.audio_forward(audio[:160_000:2].repeat(2, 1), 8000).numpy()}


def magika(*paths):
    from magika import Magika

    results = Magika().identify_paths(list(paths))
    return {
        "labels": [str(each.output.label) for each in results],
        "scores": np.float32([each.score for each in results]),
    }


def fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder, local_files_only=True)
    return {"vectors": np.float32(list(model.embed(SENTENCES, batch_size=2)))}


def optimum_features(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(folder)
    plain = model(**inputs).last_hidden_state
    model.use_io_binding = True
    return {"plain": plain.numpy(), "bound": model(**inputs).last_hidden_state.numpy()}


def optimum_generate(folder):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="<|endoftext|>")
    inputs = tokenizer(SENTENCES[:2], padding=True, return_tensors="pt")
    model, results = ORTModelForCausalLM.from_pretrained(folder), {}
    for model.use_io_binding in (False, True):
        output = model.generate(
            **inputs, max_new_tokens=12, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        results[f"tokens {model.use_io_binding}"] = output.sequences.numpy()
        results[f"logits {model.use_io_binding}"] = np.stack(output.logits)
    return results


if __name__ == "__main__":
    name, result, *arguments = sys.argv[1:]
    values = globals()[name](*arguments)
    np.savez(result, mapped=Path("/proc/self/maps").read_text(), **values)
