"""The web page, in headless Chromium."""

import base64
import io
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import httpx
import numpy as np
import pytest
from huggingface_hub import SpaceCard
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_video import EXPECTED, PLAYABLE, VIDEOS, encode, shown_index

from cambrian_p import CambrianP, Trajectory, read_video
from cambrian_p.app.server import serving
from cambrian_p.app.visit import Visit
from cambrian_p.cli import main
from tiny import VIDEO

ROTATED = VIDEOS / "phone_rotate_90.mp4"
TURN = "Which way did the camera turn?"
ORANGE = (249, 115, 22, 255)
MARKUP = "<img src=x onerror=alert(1)> **bold** ${1 + 1} {{value}}"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser(request):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if request.config.getoption("--require-browser") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")  # so that it is put back
    return lambda model, name="nano": serving(model, name, None, max_upload_mb=1)


@contextmanager
def visiting(browser, url):
    """A tab, which must ask no other host for anything, and run no script that the page did not bring."""
    with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
        tab, addresses, problems = context.new_page(), [], []
        tab.set_default_timeout(120_000)
        tab.on("request", lambda request: addresses.append(request.url))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        tab.on("pageerror", problems.append)
        tab.goto(url)
        yield tab
        assert [address for address in addresses if not address.startswith((url, "data:", "blob:"))] == []
        assert problems == []


def drop(tab, file):
    if tab.locator("#video .file-preview").count():
        tab.locator("#video").get_by_label("Clear").click()
    tab.locator("#video input[type=file]").set_input_files(file)


def ask(tab, question):
    tab.get_by_label("Question", exact=True).fill(question)
    tab.get_by_role("button", name="Ask", exact=True).click()


def text_of(tab, box):
    return tab.locator(f"#{box} textarea")


def has(tab, box, text):
    tab.wait_for_function(
        "([box, text]) => document.querySelector(`#${box} textarea`).value.includes(text)", arg=[box, text]
    )


def drawing(tab):
    return tab.locator("canvas").evaluate("canvas => canvas.toDataURL()")


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))


def test_a_video_gives_answers_a_path_to_turn_and_files(browser, serve, nano, monkeypatch, tmp_path):
    questions = [TURN, "how far in meters did the camera move"]
    answers, path = nano.ask(ROTATED, questions), nano.poses(ROTATED, 32)
    with serve(nano) as page, visiting(browser, page.local_url) as tab:
        expect(tab.locator("#model")).to_contain_text("Running nano")
        expect(tab.locator("#model")).to_contain_text("knows only 7 kinds of question")
        ask(tab, "Too early?")
        has(tab, "status", "Drop a video in first")
        drop(tab, ROTATED)
        expect(tab.locator(".facts")).to_contain_text(f"Pose 1 of {len(path)}")

        tab.get_by_role("button", name=TURN).click()
        expect(tab.get_by_label("Question", exact=True)).to_have_value(TURN)
        tab.get_by_label("Question", exact=True).press("Enter")
        has(tab, "answers", f"Q: {questions[0]}\nA: {answers[0]}")
        with monkeypatch.context() as patch:
            patch.setattr(nano.model, "encode", None)
            ask(tab, "Where is the sofa?")
            has(tab, "status", "cannot answer")
            ask(tab, questions[1])
            has(tab, "answers", f"A: {answers[0]}\n\nQ: {questions[1]}\nA: {answers[1]}")

        for number in (5, len(path) - 1):
            tab.get_by_label("Pose", exact=True).fill(str(number))
            expect(tab.locator(".facts")).to_contain_text(f"Frame {path.frame_indices[number]},")
            assert shown_index(pixels(tab.locator(".frame img").get_attribute("src"))) == path.frame_indices[number]

        for kind in ("JSON", "TUM"):
            with tab.expect_download() as download:
                tab.get_by_text(f"Download {kind}").click()
            download.value.save_as(file := tmp_path / download.value.suggested_filename)
            np.testing.assert_allclose(Trajectory.load(file).world_from_camera, path.world_from_camera, atol=1e-6)

        tab.get_by_label("8", exact=True).check()
        expect(tab.locator(".facts")).to_contain_text("Pose 1 of 8")
        drop(tab, VIDEOS / "truncated_faststart.mp4")
        has(tab, "status", "truncated_faststart.mp4 is truncated")
        expect(text_of(tab, "answers")).to_have_value("")
        expect(tab.locator(".frame")).to_be_hidden()
        assert os.environ["GRADIO_TEMP_DIR"] not in text_of(tab, "status").input_value()


def test_the_view_shows_a_known_path_after_its_progress(browser, serve, nano, monkeypatch):
    poses = np.tile(np.eye(4), (4, 1, 1))
    poses[:, 0, 3] = [0, 1, 2, 0]  # two steps to the right, then a scene cut
    path, seen = Trajectory(poses, size_hw=(64, 96), frame_indices=[0, 10, 11, 22], segments=[0, 0, 0, 1]), Event()

    def in_two_halves(*args, progress):
        progress(0.478)
        seen.wait(120)
        return path

    def orange_for(number):
        tab.get_by_label("Pose", exact=True).fill(str(number))
        return np.argwhere((pixels(drawing(tab)) == ORANGE).all(-1))

    monkeypatch.setattr(nano, "poses", in_two_halves)
    with serve(nano) as page, visiting(browser, page.local_url) as tab:
        drop(tab, VIDEO)
        expect(tab.locator("#status")).to_contain_text("Finding the camera's path - 47.8%")
        seen.set()
        expect(tab.locator(".facts")).to_contain_text("(arbitrary scale) Not measured: the model's guess Shot 1 of 2")
        last, first = orange_for(2), orange_for(0)
        assert first[:, 1].max() < last[:, 1].min()
        tab.locator("canvas").click(position=dict(zip("yx", last[0].tolist(), strict=True)))
        expect(tab.locator(".facts")).to_contain_text("Pose 3 of 4")

        tab.locator("canvas").hover(position={"x": 20, "y": 200})
        box = tab.locator("canvas").bounding_box()
        tab.mouse.down()
        tab.mouse.move(box["x"] + 400, box["y"] + 200, steps=4)  # about half a turn
        tab.mouse.up()
        expect(tab.locator(".facts")).to_contain_text("Pose 3 of 4")
        assert orange_for(0)[:, 1].min() > orange_for(2)[:, 1].max()


@pytest.mark.parametrize("name", PLAYABLE)
def test_every_kind_of_video_is_taken(nano, name):
    visit = Visit(nano, VIDEOS / name, None)
    scene = visit.scene(nano.poses(visit.source, 2, cuts=False, refine=False))
    shown = [shown_index(pixels(picture)) - EXPECTED[name]["first_index"] for picture in scene["pictures"]]
    assert shown == scene["frame_indices"]


def test_names_questions_and_answers_stay_text(browser, serve, backbones, monkeypatch, tmp_path):
    model = CambrianP.from_pretrained(backbones["smolvlm"])
    monkeypatch.setattr(model.processor.tokenizer, "decode", lambda *args, **kwargs: MARKUP)
    with serve(model, str(shutil.copytree(backbones["smolvlm"], tmp_path / "<b>mine"))) as page:
        with visiting(browser, page.local_url) as tab:
            expect(tab.locator("#model")).to_contain_text("Running <b>mine")
            expect(tab.locator("#model")).to_contain_text("gives no camera path")
            drop(tab, shutil.copy(VIDEO, tmp_path / f"{MARKUP}.mp4"))
            has(tab, "status", "23 frames of 96 x 64")
            ask(tab, MARKUP)
            expect(text_of(tab, "answers")).to_have_value(f"Q: {MARKUP}\nA: {MARKUP}")
            expect(tab.locator("canvas")).to_be_hidden()

            (large := tmp_path / f"{MARKUP}.mov").write_bytes(bytes(2**20 + 1))
            drop(tab, large)
            expect(tab.locator(".toast-body")).to_contain_text(MARKUP[1:])
            assert tab.locator("img[src=x]").count() == 0
        assert str(tmp_path) not in httpx.get(page.local_url).text


def test_an_uploaded_playlist_does_not_play_a_file_of_the_host(browser, serve, nano, tmp_path):
    private = encode(tmp_path / "private.ts", read_video(VIDEO).frames)
    playlist = tmp_path / "list.m3u8"
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.3,\nfile://{private}\n#EXT-X-ENDLIST\n")
    with serve(nano) as page, visiting(browser, page.local_url) as tab:
        drop(tab, playlist)
        has(tab, "status", f"{playlist.name} is damaged or not a video; use MP4")


def test_the_server_gives_out_nothing_but_its_uploads(serve, nano, monkeypatch, tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    settings = {"ALLOWED_PATHS": str(tmp_path), "SERVER_NAME": "127.0.0.2", "ANALYTICS_ENABLED": "True"}
    for key, value in settings.items():
        monkeypatch.setenv(f"GRADIO_{key}", value)
    with serve(nano) as page, httpx.Client(base_url=f"{page.local_url}gradio_api/") as client:
        assert [one.getsockname()[0] for server in page.server.servers for one in server.sockets] == ["127.0.0.1"]
        assert not (page.analytics_enabled or page.share)
        (upload,) = client.post("upload", files={"files": ("a.mp4", bytes(2**20))}).json()
        folder = Path(os.environ["GRADIO_TEMP_DIR"])
        assert folder.stat().st_mode & 0o077 == 0
        assert client.get(f"file={upload}").status_code == 200
        assert client.post("upload", files={"files": ("a.mp4", bytes(2**20 + 1))}).status_code == 413

        around = f"{folder}/{os.path.relpath(private, folder)}".replace("..", "%2E%2E")
        for route in (f"file={private}", f"file={around}", f"file/{private}", "run-history/buckets"):
            assert client.get(route).status_code == 403
        for path, status in ((upload, 200), (str(private), 403), (f"{page.local_url}robots.txt", 403)):
            event = {"data": [{"path": path, "meta": {"_type": "gradio.FileData"}}], "session_hash": "a"}
            index = next(index for index, job in page.fns.items() if job.name == "open_upload")
            assert client.post("queue/join", json=event | {"fn_index": index}).status_code == status
        assert client.get(page.local_url, headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert not folder.exists()


# Ends the process if it looks up any host but the page's own.
NO_OTHER_HOSTS = """
import os, runpy, sys

def refuse(event, args):
    if event == "socket.getaddrinfo" and not str(args[0]).startswith("127.0.0."):
        print(args, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(refuse)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@contextmanager
def started(*command, **options):
    with subprocess.Popen(
        [sys.executable, "-c", NO_OTHER_HOSTS, *command], stdout=subprocess.PIPE, **options
    ) as process:
        try:
            yield process.stdout.readline().decode().strip()
            assert process.poll() is None
        finally:
            process.terminate()


def test_the_command_serves_until_it_is_stopped_and_leaves_nothing(tmp_path):
    command = Path(sys.executable).with_name("cambrian-p"), "app", "--model", "nano", "--frames", "5"
    with started(*command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as url:
        assert url.startswith("http://127.0.0.1:")
        assert "Answers draw on 5 " in httpx.get(url).text
        httpx.post(f"{url}gradio_api/upload", files={"files": ("a.mp4", b"mine")})
        assert len(list(tmp_path.rglob("a.mp4"))) == 1
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


def test_a_space_runs_from_its_own_folder(browser, tmp_path, capsys):
    space = tmp_path / "space"
    assert main(["app", "--model", "nano", "--space", str(space)]) == 0
    assert SpaceCard.load(space / "README.md").data.sdk == "gradio"
    needed = (space / "requirements.txt").read_text()
    assert "transformers" in needed
    assert "pytest" not in needed
    with (space / "cambrian_p/app/viewer.html").open("a") as file:
        file.write("<p>The copy.</p>")
    with started("app.py", cwd=space, env=os.environ | {"GRADIO_SERVER_NAME": "127.0.0.2"}) as url:
        assert url.startswith("http://127.0.0.2:")
        with visiting(browser, url) as tab:
            drop(tab, VIDEO)
            expect(tab.locator("#viewer")).to_contain_text("Pose 1 of 23")
            expect(tab.locator("#viewer")).to_contain_text("The copy.")

    assert main(["app", "--model", str(space / "cambrian_p/nano"), "--space", str(tmp_path / "other")]) == 1
    assert "A Space cannot reach" in capsys.readouterr().err
