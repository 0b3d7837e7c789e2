"""The server, through the official `openai` client."""

import base64
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import uvicorn

from cambrian_p import CambrianP, Trajectory
from cambrian_p.cli import main
from cambrian_p.inference.prefix import VideoPrefix
from cambrian_p.processing.cancelling import check_cancelled
from cambrian_p.processing.listening import address_of, listen
from cambrian_p.server.api import build_api
from cambrian_p.server.cache import Cache
from cambrian_p.server.limits import ServerSettings
from footage import encode
from samples import PIXELS, copy_video, put
from tiny import VIDEO, frames, image, user


@pytest.fixture(scope="module")
def model(checkpoints):
    return CambrianP.from_pretrained(checkpoints["qwen3_vl"])


@contextmanager
def serving(model, **settings):
    api = build_api(model, "tiny", ServerSettings(**settings))
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", [0]) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield openai.OpenAI(base_url=f"{address_of(listener)}/v1", api_key="none", max_retries=0)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as client:
        yield client


def part(source, kind="video"):
    url = (
        source if isinstance(source, str) else f"data:{kind}/x;base64,{base64.b64encode(source.read_bytes()).decode()}"
    )
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def ask(client, question="Where?", video=Path(VIDEO), **options):
    messages = [{"role": "user", "content": [part(video), {"type": "text", "text": question}]}]
    return client.chat.completions.create(**{"model": "tiny", "messages": messages, "max_tokens": 8} | options)


def text(completion):
    return completion.choices[0].message.content


def test_a_reply_is_that_of_ask_whole_or_streamed(client, model):
    (expected,), poses = model.ask(VIDEO, "Where?", max_new_tokens=8), {"output_poses": True, "refine": False}
    whole = ask(client, extra_body=poses)
    assert (text(whole), whole.choices[0].finish_reason, whole.usage.completion_tokens) == (expected, "length", 8)
    path = model.poses(VIDEO, refine=False).world_from_camera
    np.testing.assert_allclose(whole.trajectory["world_from_camera"], path, atol=1e-6)

    *pieces, last, usage = ask(client, stream=True, stream_options={"include_usage": True}, extra_body=poses)
    assert "".join(chunk.choices[0].delta.content for chunk in pieces) == expected and len(pieces) > 2
    assert (last.choices[0].finish_reason, last.trajectory, usage.usage) == ("length", whole.trajectory, whole.usage)
    assert [one.id for one in client.models.list()] == [client.models.retrieve("tiny").id]


def test_a_conversation_with_an_image_is_that_of_chat(client, model, tmp_path):
    still = put(tmp_path / "still.png", PIXELS[0])
    opening, later = [{"role": "system", "content": "Be brief."}], [{"role": "assistant", "content": "Here."}]
    ours = [*opening, *user(VIDEO, "Where?"), *later, *user(image(str(still)), "And this?")]
    theirs = [*opening, *user(part(Path(VIDEO)), "Where?"), *later, *user(part(still, "image"), "And this?")]
    assert text(ask(client, messages=theirs)) == model.chat(ours, 8)
    assert text(ask(client, messages=[{"role": "user", "content": "Hello"}])) == model.chat(user("Hello"), 8)


def test_sampling_and_stop_texts_count(client):
    sampled = [text(ask(client, temperature=2, seed=seed, max_tokens=12)) for seed in (0, 0, 1)]
    assert sampled[0] == sampled[1] != sampled[2]
    stop, options = sampled[0][5:8], {"temperature": 2, "seed": 0, "max_tokens": 12}
    expected = sampled[0].partition(stop)[0].rstrip()
    stopped = ask(client, stop=stop, **options)
    assert (text(stopped), stopped.choices[0].finish_reason) == (expected, "stop")
    chunks = ask(client, stop=[stop], stream=True, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected


def test_a_video_that_comes_again_is_not_encoded_again(model, monkeypatch):
    with serving(model) as client:
        first = text(ask(client))
        monkeypatch.setattr(model.model, "encode", None)
        assert ask(client, messages=[{"role": "system", "content": "Hi."}, *user(part(Path(VIDEO)), "What?")]).choices
        monkeypatch.setattr(VideoPrefix, "extend", None)
        assert text(ask(client)) == first and ask(client, "What?").choices


def test_the_cache_keeps_the_latest_within_its_bound(checkpoints, family):
    cache, made = Cache(10), []
    for key in "aabacdab":
        cache.get(key, lambda key=key: made.append(key) or key, lambda value: 11 if value == "d" else 4)
        assert cache.num_bytes <= 10
    assert "".join(made) == "abcdb"
    (video := CambrianP.from_pretrained(checkpoints[family]).watch(VIDEO)).ask("Where?", 1)
    assert video.window.prefix.num_bytes() >= 2 * 4 * len(video.window.prefix)


def test_twenty_clients_at_once_get_their_own_answers(client, model, tmp_path):
    videos = [encode(tmp_path / f"{seed}.mp4", frames(4, seed)) for seed in range(4)]
    asked = [(f"{number} " * number + "chairs?", videos[number % 4]) for number in range(20)]
    expected = [model.ask(video, question, max_new_tokens=8)[0] for question, video in asked]
    with ThreadPoolExecutor(20) as clients:
        assert list(clients.map(lambda one: text(ask(client, *one)), asked)) == expected
    assert len(set(expected)) > 4


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_cancels_its_job_and_a_full_queue_refuses(model, monkeypatch, streams):
    started, cancelled = threading.Event(), threading.Event()

    def endless(*args, **kwargs):
        started.set()
        for _ in range(3000):
            try:
                check_cancelled()
            except CancelledError:
                cancelled.set()
                raise
            time.sleep(0.01)

    with serving(model, max_queue=1) as client, ThreadPoolExecutor(1) as thread:
        with monkeypatch.context() as patch:
            patch.setattr(VideoPrefix, "answer", endless)
            leaving = thread.submit(lambda: list(ask(client.with_options(timeout=2), stream=streams)))
            assert started.wait(30)
            with pytest.raises(openai.RateLimitError):
                ask(client)
            assert leaving.exception() and cancelled.wait(10)
        assert ask(client.with_options(max_retries=3)).choices


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"video": "http://127.0.0.1:9/a.mp4"}, "fetches nothing"),
        ({"video": str(VIDEO)}, "not a data: URL"),
        ({"video": "data:video/mp4;base64,???"}, "not valid base64"),
        ({"video": "data:video/mp4;base64,AAAA"}, "The video is damaged or not a video"),
        ({"messages": user(part("data:image/png;base64,AAAA", "image"), "What?")}, "not a picture"),
        ({"messages": user({"type": "input_audio"})}, "messages.0.content"),
        ({"messages": user("Hello"), "extra_body": {"output_poses": True}}, "needs one video"),
        ({"extra_body": {"num_frames": 257}}, "the limit is 256"),
        ({"max_tokens": 10**6}, "context holds"),
        ({"n": 2}, "n: "),
        ({"tools": [{"type": "function"}]}, "tools: this server does not support it"),
    ],
    ids=range(11),
)
def test_a_bad_request_gets_its_cause(client, options, problem):
    with pytest.raises(openai.BadRequestError, match=re.escape(problem)) as refusal:
        ask(client, **options)
    assert refusal.value.type == "invalid_request_error" and "cambrian-p-request" not in refusal.value.message


def test_only_files_in_the_media_folder_are_read(model, tmp_path):
    copy_video(tmp_path / "media/a.mp4")
    private = copy_video(tmp_path / "private.mp4")
    (tmp_path / "media/link.mp4").symlink_to(private)
    playlist = put(tmp_path / "list.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2,\nfile://{private}\n")
    with serving(model, media_dir=tmp_path / "media") as client:
        assert text(ask(client, video="a.mp4")) == text(ask(client, video=(tmp_path / "media/a.mp4").as_uri()))
        for outside in ("../private.mp4", str(private), private.as_uri(), "link.mp4", "absent.mp4", playlist):
            with pytest.raises(openai.BadRequestError, match=r"not a file in the server's media folder|not a video"):
                ask(client, video=outside)


def test_bodies_and_callers_are_checked(model):
    with serving(model, max_body_mb=1) as client, httpx.Client(base_url=str(client.base_url)) as raw:
        as_json, large = {"Content-Type": "application/json"}, bytes(2**20 + 1)
        for status, reply in (
            (413, raw.post("chat/completions", content=large, headers=as_json)),
            (413, raw.post("chat/completions", content=iter([large]), headers=as_json)),
            (400, raw.post("chat/completions", content="{", headers=as_json)),
            (415, raw.post("chat/completions", content="{}")),
            (404, raw.get("embeddings")),
            (403, raw.get("models", headers={"Host": "elsewhere.invalid"})),
        ):
            assert (reply.status_code, reply.json()["error"].keys()) == (status, {"message", "type", "param", "code"})


def test_the_command_serves_with_a_key_and_needs_one_for_other_addresses(tmp_path, capsys):
    assert main(["serve", "--model", "absent", "--host", "0.0.0.0"]) == 1
    assert "--api-key-file" in capsys.readouterr().err
    command = [sys.executable, "-m", "cambrian_p", "serve", "--model", "nano", "--port", "0"]
    with subprocess.Popen([*command, "--api-key-file", put(tmp_path / "key", "mine\n")], stdout=subprocess.PIPE) as run:
        try:
            url, question = run.stdout.readline().decode().strip(), "Which way did the camera turn?"
            assert url.startswith("http://127.0.0.1:")
            with pytest.raises(openai.AuthenticationError):
                openai.OpenAI(base_url=url, api_key="other").models.list()
            reply = ask(openai.OpenAI(base_url=url, api_key="mine"), question, extra_body={"output_poses": True})
        finally:
            run.terminate()
    assert [text(reply)] == CambrianP.from_pretrained("nano").ask(VIDEO, question)
    assert len(Trajectory.load(put(tmp_path / "path.json", json.dumps(reply.trajectory)))) == 23
