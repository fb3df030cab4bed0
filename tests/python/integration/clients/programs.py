"""Programs that know nothing of Treadle. `programs.py NAME RESULT ARGUMENT...` runs one, and saves what it returns.

A program may also return `timers`, functions that give seconds. Each line of input then runs them, and prints those.
"""

import atexit
import functools
import json
import multiprocessing
import sys
import time
import wave
from pathlib import Path

import numpy as np

SENTENCES = ["A shuttle carries the weft.", "Every row is beaten into place before the next one begins.", "Warp"]


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def timed(label, function):
    """The result of a call, and the timers for further calls."""
    return function(), {label: lambda: seconds_of(function)}


def samples_of(recording):
    with wave.open(str(recording)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def silero(recording):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(samples_of(recording))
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


def sherpa(detector, recording, voice):
    import sherpa_onnx

    vad = sherpa_onnx.VadModelConfig(silero_vad=sherpa_onnx.SileroVadModelConfig(model=detector))
    vad, audio = sherpa_onnx.VoiceActivityDetector(vad, buffer_size_in_seconds=100), samples_of(recording)

    def detect():
        vad.reset()
        for start in range(0, len(audio), 512):
            vad.accept_waveform(audio[start : start + 512])
            while not vad.empty():
                yield [vad.front.start, len(vad.front.samples)]
                vad.pop()

    spans, detecting = timed("VAD on a recording", lambda: list(detect()))
    files = {"model": f"{voice}/model.onnx", "tokens": f"{voice}/tokens.txt", "data_dir": f"{voice}/espeak-ng-data"}
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(**files, noise_scale=0, noise_scale_w=0)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits)))
    speech, speaking = timed("Piper on a sentence", lambda: speaker.generate(SENTENCES[0]))
    return {"spans": spans, "speech": np.float32(speech.samples), "timers": detecting | speaking}


def piper(voice):
    from piper import PiperVoice, SynthesisConfig

    speaker, settings = PiperVoice.load(f"{voice}/model.onnx"), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks, timers = timed("a sentence", lambda: list(speaker.synthesize(SENTENCES[0], settings)))
    return {"speech": np.concatenate([chunk.audio_float_array for chunk in chunks]), "timers": timers}


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 96), "white")
    ImageDraw.Draw(page).text((20, 24), SENTENCES[0], "black", font_size=40)
    result, timers = timed("a line of text", functools.partial(RapidOCR(), np.array(page)))
    return {"texts": list(result.txts), "boxes": result.boxes, "scores": np.float32(result.scores), "timers": timers}


def faster_whisper(recording):
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    audio, options = samples_of(recording), VadOptions(min_silence_duration_ms=200, speech_pad_ms=30)
    spans, timers = timed("VAD on a recording", lambda: get_speech_timestamps(audio, options))
    return {"spans": [[span["start"], span["end"]] for span in spans], "timers": timers}


@functools.cache
def sentence_transformer(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, backend="onnx")


def embed_in_worker(folder):
    return sentence_transformer(folder).encode(SENTENCES * 16)


def sentence_transformers(folder):
    """Each worker loads the model. The package's own pool would pickle it, which fails with any ONNX back end."""
    pool = multiprocessing.get_context("spawn").Pool(2, sentence_transformer, [folder])
    atexit.register(pool.terminate)
    vectors, timers = timed("96 sentences in two workers", lambda: pool.map(embed_in_worker, [folder] * 2))
    mapped = pool.apply(Path("/proc/self/maps").read_text)
    return {"vectors": np.concatenate(vectors), "mapped": mapped, "timers": timers}


def optimised_export(folder, target):
    import onnx
    from sentence_transformers import SentenceTransformer, export_optimized_onnx_model

    export_optimized_onnx_model(SentenceTransformer(folder, backend="onnx"), "O2", target)
    nodes = onnx.load(f"{target}/onnx/model_O2.onnx").graph.node
    return {"operators": sorted(node.op_type for node in nodes)}


def quantised_export(path):
    import onnx
    import onnxruntime
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32)
    quantizer.process()
    model = quantizer.model.model
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.ones((1, 64), np.float32)})
    return {"operators": [node.op_type for node in model.graph.node], "result": result}


def genai(folder, *max_lengths):
    """For each of the lengths, the logits after some given tokens, and a timer of generating one more."""
    import onnxruntime_genai

    model, results = onnxruntime_genai.Model(folder), {"timers": {}}

    def prompted(max_length):
        options = onnxruntime_genai.GeneratorParams(model)
        options.set_search_options(max_length=int(max_length), min_length=56, do_sample=False)
        generator = onnxruntime_genai.Generator(model, options)
        generator.append_tokens(np.arange(5, 25))
        return generator

    def seconds_for_a_token(max_length):
        generator = prompted(max_length)
        return np.median([seconds_of(generator.generate_next_token) for _ in range(12)])

    for max_length in max_lengths:
        generator, logits = prompted(max_length), []
        for token in range(25, 29):
            generator.append_tokens(np.array([token]))
            logits.append(generator.get_logits().copy())
        results[f"logits {max_length}"] = np.stack(logits)
        results["timers"][f"a token at max_length {max_length}"] = functools.partial(seconds_for_a_token, max_length)
    return results


if __name__ == "__main__":
    name, result, *arguments = sys.argv[1:]
    values = globals()[name](*arguments)
    timers = values.pop("timers", {})
    mapped = values.pop("mapped", "") + Path("/proc/self/maps").read_text()
    np.savez(result, mapped=mapped, **values)
    for _ in sys.stdin:
        print(json.dumps({label: timer() for label, timer in timers.items()}), flush=True)
