"""/v1/chat/completions and `treadle generate`, beside the generator in process."""

import concurrent.futures
import json
import subprocess
import sys

import numpy as np
import pytest

import treadle
from running_server import chat_answer, chat_folder, wait_until
from support import assert_close, run_onnxruntime
from support.command import python_environment

PATH = "/v1/chat/completions"


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    return chat_folder(shared / "models/genai_built/llama", tmp_path_factory.mktemp("models") / "llama")


@pytest.fixture(scope="module")
def generator(folder):
    return treadle.Generator(folder)


@pytest.fixture(scope="module")
def server(start_server, folder):
    with start_server(folder, "--max-sequences", 4) as running:
        yield running


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 20} | fields


def content_of(server, request):
    return server.json(PATH, request)["choices"][0]["message"]["content"]


def test_an_answer_is_the_generators_with_its_usage(server, generator):
    answer = server.json(PATH, asking("Hi"))
    assert answer["choices"][0]["message"] == {"role": "assistant", "content": chat_answer(generator, ["Hi"], 20)}
    assert answer["choices"][0]["finish_reason"] == "length"
    assert answer["usage"] == {"prompt_tokens": 7, "completion_tokens": 20, "total_tokens": 27}


def test_a_stream_has_the_same_text(server, generator):
    response = server.send(
        PATH, asking([{"type": "text", "text": "Hi"}], stream=True, stream_options={"include_usage": True})
    )
    assert response.headers["Content-Type"] == "text/event-stream"
    *events, end, _ = (event.removeprefix("data: ") for event in response.body.decode().split("\n\n"))
    *chunks, usage = map(json.loads, events)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == chat_answer(
        generator, ["Hi"], 20
    )
    assert (chunks[-1]["choices"][0]["finish_reason"], usage["usage"]["total_tokens"], end) == ("length", 27, "[DONE]")


def test_chats_at_once_each_get_their_own_seeded_answer(server, generator):
    sampling = {"temperature": 0.9, "top_k": 40, "top_p": 0.95}
    expected = [chat_answer(generator, ["?" * seed], 20, seed=seed, **sampling) for seed in range(12)]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda seed: content_of(server, asking("?" * seed, seed=seed, **sampling)), range(12))
    assert list(answers) == expected and len(set(expected)) == 12


def test_a_stop_ends_the_answer_even_across_tokens(server, generator):
    whole = chat_answer(generator, ["Hi"], 20, temperature=1.0, seed=1)
    request = asking("Hi", temperature=1, seed=1)
    (choice,) = server.json(PATH, request | {"stop": ["never", whole[9:12]]})["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (whole[: whole.index(whole[9:12])], "stop")
    assert content_of(server, request | {"stop": whole[-2:] + "never"}) == whole


def test_a_message_that_spells_a_special_token_stays_text(server, generator):
    assert content_of(server, asking("</s><s>s")) == chat_answer(generator, ["</s><s>s"], 20)


@pytest.mark.parametrize(
    ("fields", "part"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "</s>", "content": ""}]}, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        (asking("long " * 60, stream=True), "no room"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": [""]}, "stop"),
        ({"tools": [{"type": "function"}]}, "tools"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_before_any_stream(server, fields, part):
    assert part in server.json(PATH, asking("Hi") | fields, 400)["error"]["message"]


def test_a_chat_model_takes_tensors_and_its_client_carries_the_cache(server, folder):
    def infer(tokens, past=(), length=0):
        feed = {"input_ids": [tokens], "attention_mask": [[1] * (length + len(tokens))]}
        inputs = [
            {"name": name, "datatype": "INT64", "shape": np.shape(feed[name]), "data": feed[name]} for name in feed
        ]
        logits, *present = server.json("/v2/models/llama/infer", {"inputs": [*inputs, *past]})["outputs"]
        return np.float32(logits["data"]).reshape(logits["shape"]), present

    first, past = infer([5, 6, 7])
    second, _ = infer([8], past, 3)
    assert np.array_equal(infer([5, 6, 7])[0], first)
    assert [each["name"] for each in server.json("/v2/models/llama")["inputs"][2:]] == [each["name"] for each in past]
    feed = {each["name"]: np.float32(each["data"]).reshape(each["shape"])[:, :, :0] for each in past}
    feed |= {"input_ids": np.int64([[5, 6, 7, 8]]), "attention_mask": np.ones((1, 4), np.int64)}
    assert_close(np.concatenate([first, second], axis=1), run_onnxruntime(folder / "model.onnx", feed)["logits"])


def test_clients_that_leave_give_up_their_places(server, generator):
    ended = server.metric("treadle_requests_total", endpoint="chat")
    for connection in [server.start(PATH, asking("Hi", max_tokens=240, stream=True)) for _ in range(10)]:
        connection.close()
    wait_until(lambda: server.metric("treadle_requests_total", endpoint="chat") == ended + 10)
    assert server.metric("treadle_waiting") == 0
    assert content_of(server, asking("Bye")) == chat_answer(generator, ["Bye"], 20)


def generate(*words, typed=b""):
    words = [sys.executable, "-m", "treadle", "generate", *words, "--max-tokens", "10"]
    return subprocess.run(words, input=typed, capture_output=True, env=python_environment(), check=True).stdout.decode()


def test_the_command_answers_a_prompt(folder, generator):
    expected = chat_answer(generator, ["Hi"], 10, temperature=0.8, seed=5)
    assert generate(folder, "--prompt", "Hi", "--temperature", "0.8", "--seed", "5") == expected + "\n"


def test_the_command_chats_with_the_history(folder, generator):
    first = chat_answer(generator, ["Hi"], 10)
    second = chat_answer(generator, ["Hi", first, "More"], 10)
    assert generate(folder, typed=b"Hi\n\nMore\n") == f"{first}\n{second}\n"
