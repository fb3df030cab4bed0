"""Speed against error for each way of lowering precision, on trained models and real inputs."""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

import treadle
from bench import real_inputs
from bench.chart import scatter_of
from bench.decoders import SMOLLM, WHISPER_PROMPT, WHISPER_TOKENS, text_feeds, transcribe
from bench.decoding import open_decoder
from bench.measure import Contender, Prepared, race
from bench.page import PAGE, with_sections
from bench.runtimes import PEERS, Feed, Run, Runtime, Treadle
from bench.settings import Settings, describe_setting
from bench.tables import table_text, timing_text
from bench.workload import Program, Workload, single_call
from zoo.models import ORIGINALS, path_of

PRECISION_PAGE = PAGE.with_name("precision.md")
MINILM, RERANKER = "Xenova/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOLLM_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUDGETS = (0.002, 0.01, 0.05)
SAMPLES = 8
PASSAGES = 4

Answers = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Study:
    title: str
    feeds: Callable[[], list[Feed]]
    top_results: Callable[[Answers], Any] | None = None
    samples: Callable[[], list[Feed]] = list
    """Other inputs than the feeds. With these, the budgets are tried too."""
    program: Program = single_call
    parts: Mapping[str, dict[str, Any]] | None = None
    """Its models in the zoo, each with its options. By default it is the one that has the study's name."""
    is_calibrated: bool = False
    """Whether int8 is also tried with the samples, and the peers run a file that is quantised statically on them."""


def _nearest_sentences(answers: Answers) -> Any:
    vectors = np.array([answer[0][0].mean(axis=0) for answer in answers])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1)


def _best_passages(answers: Answers) -> Any:
    return np.array(answers).reshape(-1, PASSAGES).argmax(axis=1)


def _classes(answers: Answers) -> Any:
    return np.array(answers).reshape(len(answers), -1).argmax(axis=1)


def _texts() -> list[Feed]:
    return real_inputs.encoder_feeds(MINILM, real_inputs.sentences(SAMPLES + 24))


def _pairs() -> list[Feed]:
    texts = real_inputs.sentences(SAMPLES + 16)
    pairs = [(texts[index - index % PASSAGES][20:60], text) for index, text in enumerate(texts)]
    return real_inputs.encoder_feeds(RERANKER, pairs)


def _story() -> list[Feed]:
    (encoding,) = real_inputs.token_ids(SMOLLM_REPOSITORY, [" ".join(real_inputs.sentences(4))])
    return [{"ids": np.array([encoding.ids[:48]], np.int64)}]


def decode_singly(runtime: Runtime, files: Sequence[Path], threads: int) -> Run:
    decoder = open_decoder(runtime, files[0], threads, SMOLLM)

    def run(feed: Feed) -> list[Any]:
        decoder.reset()
        steps = [
            {"input_ids": ids, "attention_mask": np.ones((1, at + 1), np.int64), "position_ids": np.array([[at]])}
            for at, ids in enumerate(feed["ids"].T[:, None])
        ]
        return [np.array([decoder.logits(step)[0, -1] for step in steps])]

    return run


def _speech_with_transcript() -> list[Feed]:
    """The tokens are those that the float32 model chooses greedily."""
    (feed,) = real_inputs.speech()
    (hidden,) = treadle.compile(path_of("whisper-encoder")).run(feed).values()
    decoder = treadle.Session(treadle.compile(path_of("whisper-decoder"), state="auto"))
    ids, tokens = np.array([WHISPER_PROMPT]), []
    for _ in range(WHISPER_TOKENS - 1):
        ids = decoder.run({"input_ids": ids, "encoder_hidden_states": hidden})["logits"][:, -1:].argmax(axis=-1)
        tokens.append(ids)
    return [{**feed, "ids": np.concatenate(tokens, axis=1)}]


def transcribe_whole(runtime: Runtime, files: Sequence[Path], threads: int) -> Run:
    run = transcribe(runtime, files, threads)
    return lambda feed: [np.array(run(feed))]


def _next_tokens(answers: Answers) -> Any:
    return answers[0][0].argmax(axis=-1)


def _other_speech() -> list[Feed]:
    return [feed for start in range(SAMPLES) for feed in real_inputs.speech(30 + start, 30 - start)]


def _other_stories() -> list[Feed]:
    texts = real_inputs.sentences(4 + 2 * SAMPLES)[4:]
    encodings = real_inputs.token_ids(
        SMOLLM_REPOSITORY, [" ".join(pair) for pair in zip(texts[::2], texts[1::2], strict=True)]
    )
    return [text_feeds(np.array([encoding.ids], np.int64), len(encoding.ids))[0] for encoding in encodings]


# The mean and the deviation of each colour.
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CENTRED = [0.5] * 3, [0.5] * 3
STATEFUL = {"state": "auto"}
STUDIES = {
    "minilm": Study("MiniLM", lambda: _texts()[SAMPLES:], _nearest_sentences, lambda: _texts()[:SAMPLES]),
    "reranker": Study("reranker", lambda: _pairs()[SAMPLES:], _best_passages, lambda: _pairs()[:SAMPLES]),
    "resnet50": Study(
        "ResNet-50",
        lambda: real_inputs.photographs(*IMAGENET)[::2],
        _classes,
        lambda: real_inputs.photographs(*IMAGENET, real_inputs.OTHER_PHOTOGRAPHS),
        is_calibrated=True,
    ),
    "vit": Study(
        "ViT-base",
        lambda: real_inputs.photographs(*CENTRED)[::4],
        _classes,
        lambda: real_inputs.photographs(*CENTRED, real_inputs.OTHER_PHOTOGRAPHS),
    ),
    "whisper": Study(
        f"Whisper-tiny, 30 s to {WHISPER_TOKENS} tokens",
        _speech_with_transcript,
        _next_tokens,
        program=transcribe_whole,
        parts={"whisper-encoder": {}, "whisper-decoder": STATEFUL},
    ),
    "whisper-encoder": Study("Whisper-tiny's encoder", real_inputs.speech, samples=_other_speech),
    "smollm2": Study(
        "SmolLM2-135M, decoding", _story, samples=_other_stories, program=decode_singly, parts={"smollm2": STATEFUL}
    ),
}


def _round_operands(graph: onnx.GraphProto) -> None:
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _round_operands(attribute.g)
        for side in (0, 1) if node.op_type in ("MatMul", "Gemm", "Conv") else ():
            narrow, wide = (f"{node.output[0]}_{form}_{side}" for form in ("narrow", "wide"))
            nodes.append(onnx.helper.make_node("Cast", [node.input[side]], [narrow], to=onnx.TensorProto.FLOAT16))
            nodes.append(onnx.helper.make_node("Cast", [narrow], [wide], to=onnx.TensorProto.FLOAT))
            node.input[side] = wide
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _with_float16_operands(source: Path, folder: Path) -> Path:
    """The same model, with the operands of each product rounded to float16."""
    model = onnx.load(source)
    _round_operands(model.graph)
    onnx.save(model, folder / source.name)
    return folder / source.name


def _quantized_statically(name: str, samples: Sequence[Feed], folder: Path) -> Path:
    quantization, remaining = import_module("onnxruntime.quantization"), iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(remaining, None))
    target = folder / f"{name}-static.onnx"
    quantization.quantize_static(
        path_of(name), target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return target


def _rms_error(answers: Answers, exact: Answers) -> float:
    found, wanted = (np.concatenate([answer[0].ravel() for answer in each]).astype(float) for each in (answers, exact))
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _task_text(study: Study, answers: Answers, exact: Answers, feeds: Sequence[Feed]) -> str:
    if study.top_results:
        same = study.top_results(answers) == study.top_results(exact)
        return f"{same.sum()} of {same.size}"
    if study.program is not decode_singly:
        return ""
    logits, targets = answers[0][0][:-1].astype(float), feeds[0]["ids"][0, 1:]
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(targets)), targets]
    return f"perplexity {math.exp(losses.mean()):.1f}"


def measure_study(name: str, settings: Settings) -> tuple[list[list[str]], list[tuple[float, float, str]]]:
    """Gives rows of the table, and Treadle's points of the plot."""
    study = STUDIES[name]
    parts = {path_of(part): options for part, options in (study.parts or {name: {}}).items()}
    feeds, samples = study.feeds(), study.samples()
    modes: dict[str, dict[str, Any]] = {"float32": {}} | {
        mode: {"precision": mode} for mode in ("int16", "int8", "int4")
    }
    if study.is_calibrated:
        modes["int8 with samples"] = {"precision": "int8", "samples": samples}
    modes |= {f"max_error {budget}": {"max_error": budget, "samples": samples} for budget in BUDGETS if samples}
    contenders = []
    for title, options in modes.items():
        start = time.perf_counter()
        compiled = [settings.compiled(source, **common, **options) for source, common in parts.items()]
        took = f", compiled in {time.perf_counter() - start:.0f} s" if "samples" in options else ""
        contenders.append(Contender(title + took, Treadle, compiled))
    if study.is_calibrated or f"{name}-int8" in ORIGINALS:
        file = _quantized_statically(name, samples, settings.folder) if study.is_calibrated else path_of(f"{name}-int8")
        contenders += [Contender(f"{peer.title}, int8", peer, [file]) for peer in settings.peers]
    workload = Workload(name, study.title, lambda _: [*parts], study.feeds, study.program)
    outcomes, answers = race(contenders, Prepared(workload, [*parts], contenders[0].files, feeds), 1, settings.rounds)

    rounded = [
        settings.compiled(_with_float16_operands(source, settings.folder), **common) for source, common in parts.items()
    ]
    run = study.program(Treadle(), rounded, 1)
    results = [[*(result if isinstance(result, list) else result.values())] for result in map(run, feeds)]
    rows, points = [], []
    for contender, outcome, own in zip(contenders, outcomes, answers, strict=True):
        if not outcome.samples:
            settings.faults += [outcome.failure] * (contender.runtime is Treadle)
            continue
        error, gain = _rms_error(own, answers[0]), outcomes[0].seconds / outcome.seconds
        task = _task_text(study, own, answers[0], feeds)
        rows.append(
            ["", outcome.title, timing_text(outcome.samples), f"{gain:.2f}", f"{error:.1e}" * (error > 0), task]
        )
        points += [(error, gain, outcome.title.partition(",")[0])] * (contender.runtime is Treadle and error > 0)
    rows.insert(1, ["", "operands rounded to float16", "", "", f"{_rms_error(results, answers[0]):.1e}", ""])
    rows[0][0] = study.title
    return rows, points


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"by default all of {', '.join(STUDIES)}")
    parser.add_argument("--rounds", type=int, default=10, help="by default 10")
    parser.add_argument("--write", action="store_true", help=f"rewrite docs/{PRECISION_PAGE.name} and its plot")
    arguments = parser.parse_args()
    if not set(arguments.names) <= set(STUDIES) or arguments.rounds < 2:
        parser.error(f"it takes at least 2 rounds, and models among {', '.join(STUDIES)}")
    rows = [["model", "mode", "time", "gain", "RMS error", "same top result"]]
    series = {}
    faults: list[str] = []
    for name in arguments.names or STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            settings = Settings(list(PEERS), [1], arguments.rounds, Path(folder), faults)
            own, series[STUDIES[name].title] = measure_study(name, settings)
        rows += own
    table = table_text(describe_setting(settings), rows)
    print(table)
    if arguments.write:
        PRECISION_PAGE.write_text(with_sections(PRECISION_PAGE.read_text(), {"precision": table}))
        PRECISION_PAGE.with_suffix(".svg").write_text(scatter_of(series))
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
