"""The web page, in headless Chromium."""

import base64
import io
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from huggingface_hub import SpaceCard
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_video import EXPECTED, PLAYABLE, VIDEOS, encode, shown_index

from cambrian_p import CambrianP, Trajectory, read_video
from cambrian_p.app import server, visits
from cambrian_p.app.visit import Job
from cambrian_p.cli import main
from cambrian_p.inference.defaults import ASK_MODEL, SMALL_MODEL
from cambrian_p.inference.watching import WatchedVideo
from cambrian_p.processing.cancelling import check_cancelled
from cambrian_p.processing.listening import address_of, listen
from tiny import RELEASED, VIDEO, frames

TURN, MOVE = "Which way did the camera turn?", "Which way did the camera move?"
MARKUP = "<img src=x onerror=alert(1)> **bold** ${1 + 1} {{value}}"
DROP = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))], name));
  document.querySelector("video").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(request):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if request.config.getoption("--require-browser") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--use-angle=swiftshader", "--disable-quic"])


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@contextmanager
def serving(model):
    with listen("127.0.0.1", [0]) as listener, server.serving(model, "Running it.", None, 1, listener) as kept:
        kept.url = f"{address_of(listener)}/"
        yield kept


@contextmanager
def visiting(browser, url):
    """A tab, which must ask no other host for anything, and run no script that the page did not bring."""
    with browser.new_context(viewport={"width": 900, "height": 1100}, has_touch=True) as context:
        tab, addresses, problems = context.new_page(), [], []
        tab.on("request", lambda request: addresses.append(request.url))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        tab.on("pageerror", problems.append)
        tab.goto(url)
        expect(tab.locator("#model")).to_contain_text("Running")
        yield tab
        assert [address for address in addresses if not address.startswith((url, "data:", "blob:"))] == []
        assert problems == []


def drop(tab, file, name=None):
    tab.evaluate(DROP, [name or Path(file).name, base64.b64encode(Path(file).read_bytes()).decode()])


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def ask(tab, question):
    expect(tab.locator("#ask")).to_be_enabled()
    tab.get_by_label("Question", exact=True).fill(question)
    tab.get_by_role("button", name="Ask", exact=True).dblclick()


def camera(tab):
    view = tab.evaluate("document.querySelector('#viewer').layout.scene.camera")
    eye, centre = (np.array([view[key][axis] for axis in "xyz"]) for key in ("eye", "center"))
    return eye - centre, centre


def endless(started, stopped):
    def work(*args, **kwargs):
        started.set()
        try:
            for _ in range(6000):
                check_cancelled()
                time.sleep(0.01)
        except CancelledError:
            stopped.set()
            raise

    return work


def test_the_sample_gives_a_chat_a_path_with_points_and_files(browser, nano, tmp_path):
    with serving(nano) as page, visiting(browser, page.url) as tab:
        ask(tab, "Too early?")
        expect(tab.get_by_role("alert")).to_have_text("Choose a video first, or try the sample.")
        press(tab, "Try a sample")
        expect(tab.locator("#path-status")).to_contain_text("43 of 43 poses are measured")
        video = tmp_path / "sample.mp4"
        video.write_bytes(httpx.get(tab.locator("video").evaluate("video => video.src")).content)
        watched, path = nano.watch(video), nano.poses(video)
        replies = [watched.chat(TURN), watched.chat(MOVE)]

        press(tab, TURN)
        expect(tab.locator(".answer")).to_have_text(replies[:1])
        ask(tab, "Where is the sofa?")
        expect(tab.locator("#log .error").last).to_contain_text("cannot answer")
        ask(tab, MOVE)
        expect(tab.locator(".answer")).to_have_text([replies[0], "", replies[1]])
        expect(tab.locator(".answer").last).to_be_in_viewport()

        traces = {one["name"]: one for one in tab.evaluate("document.querySelector('#viewer').data")}
        np.testing.assert_allclose(traces["Measured"]["y"], path.positions[:, 2], atol=1e-4)
        assert len(traces["Scene"]["x"]) > 100 and np.median(traces["Scene"]["y"]) > 0  # in front of the camera
        tab.get_by_label("Pose", exact=True).fill("30")
        expect(tab.locator("#pose-facts")).to_contain_text("Frame 30, at 1.00 s")
        assert tab.locator("video").evaluate("video => video.currentTime") == pytest.approx(1, abs=0.01)

        for kind in ("JSON", "TUM"):
            with tab.expect_download() as download:
                tab.get_by_text(f"Download {kind}").click()
            assert download.value.suggested_filename == f"generated-room.{kind.lower()}"
            download.value.save_as(file := tmp_path / download.value.suggested_filename)
            np.testing.assert_allclose(Trajectory.load(file).world_from_camera, path.world_from_camera, atol=1e-6)

        tab.context.set_offline(True)
        press(tab, "New chat")
        expect(tab.locator("#offline")).to_be_visible()
        tab.context.set_offline(False)
        expect(tab.locator("#offline")).to_be_hidden()
        tab.reload()
        expect(tab.locator(".answer")).to_have_text([replies[0], "", replies[1]])
        press(tab, "New chat")
        expect(tab.locator(".answer")).to_have_count(0)


def test_the_view_follows_keys_fingers_and_shots(browser, nano, tmp_path):
    shots = [frame for seed in (0, 1) for frame in [frames(1, seed)[0] // 2 + 120 * seed] * 20]
    with serving(nano) as page, visiting(browser, page.url) as tab:
        drop(tab, encode(tmp_path / "two.mp4", np.array(shots)))
        tab.get_by_label("Shot").select_option("1")
        expect(tab.locator("#pose-facts")).to_contain_text("Frame 20,")
        (start, centre), view = camera(tab), tab.locator("#viewer")
        view.press("ArrowLeft")
        assert np.cross(start, camera(tab)[0])[2] < 0
        view.press("+")
        assert np.linalg.norm(camera(tab)[0]) == pytest.approx(np.linalg.norm(start) / 1.15)
        view.press("Shift+ArrowUp")
        assert camera(tab)[1][2] > centre[2]
        press(tab, "Reset view")
        np.testing.assert_allclose(camera(tab), (start, centre))

        box, fingers = view.bounding_box(), tab.context.new_cdp_session(tab)
        for kind, gap in (("touchStart", 50), ("touchMove", 100)):
            points = [{"x": box["x"] + 400 + side * gap, "y": box["y"] + 200} for side in (-1, 1)]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert np.linalg.norm(camera(tab)[0]) == pytest.approx(np.linalg.norm(start) / 2, rel=0.05)


def test_stopping_replacing_removing_and_leaving_end_a_job(browser, nano, monkeypatch):
    started, stopped = Event(), Event()

    def assert_ends_the_job(action):
        assert started.wait(30) and not stopped.is_set()
        started.clear()
        action()
        for _ in range(300):
            if not stopped.is_set():
                tab.context.pages[0].wait_for_timeout(50)
        assert stopped.is_set()
        stopped.clear()

    monkeypatch.setattr(CambrianP, "reconstruct", endless(started, stopped))
    monkeypatch.setattr(WatchedVideo, "chat", endless(started, stopped))
    monkeypatch.setattr(visits, "RELOAD_SECONDS", 0.2)
    with serving(nano) as page, visiting(browser, page.url) as tab:
        drop(tab, VIDEO, "first.mp4")
        assert_ends_the_job(lambda: press(tab, "Stop finding the path"))
        ask(tab, TURN)
        assert_ends_the_job(lambda: press(tab, "Stop"))
        expect(tab.locator(".note")).to_contain_text("Stopped")
        press(tab, "Find the path")
        assert_ends_the_job(lambda: drop(tab, VIDEO, "second.mp4"))
        expect(tab.locator("#video-facts")).to_contain_text("second.mp4")
        expect(tab.locator(".question")).to_have_count(0)
        assert_ends_the_job(lambda: press(tab, "Remove"))
        tab.get_by_label("Video file").set_input_files(VIDEO)
        expect(tab.locator("#path-status")).to_contain_text("Finding it")
        assert_ends_the_job(lambda: tab.goto("about:blank"))


def test_names_questions_and_answers_stay_text_and_errors_look_like_errors(browser, backbones, monkeypatch, tmp_path):
    model = CambrianP.from_pretrained(backbones["smolvlm"])
    monkeypatch.setattr(model.processor.tokenizer, "decode", lambda *args, **kwargs: MARKUP)
    monkeypatch.setattr("cambrian_p.app.visit.ANSWER_TOKENS", 1)
    private = encode(tmp_path / "private.ts", read_video(VIDEO).frames)
    (playlist := tmp_path / "list.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.3,\nfile://{private}\n"
    )
    (large := tmp_path / "large.mov").write_bytes(bytes(2**20 + 1))
    with serving(model) as page, visiting(browser, page.url) as tab:
        drop(tab, VIDEO, MARKUP)
        expect(tab.locator("#video-facts")).to_contain_text(f"{MARKUP}: 23 frames of 96 x 64")
        ask(tab, MARKUP)
        expect(tab.locator("#log p:visible")).to_have_text(
            [MARKUP, MARKUP, "The answer reached the length limit. Ask for the rest."]
        )
        expect(tab.locator("#path-status")).to_contain_text("of 23 poses")  # from nano, since this model has no head
        for file, problem in (
            (large, "large.mov is over 1 MB"),
            (playlist, "list.m3u8 is damaged or not a video; use MP4"),
            (VIDEOS / "truncated_faststart.mp4", "truncated_faststart.mp4 is truncated"),
        ):
            drop(tab, file)
            expect(tab.get_by_role("alert")).to_contain_text(problem)
            expect(tab.get_by_role("alert")).not_to_contain_text("cambrian-p-app-")


def test_every_kind_of_video_is_taken_and_shows_its_frames(nano, monkeypatch):
    monkeypatch.setattr("cambrian_p.app.visit.Visit.find_path", lambda visit: setattr(visit, "path_job", Job()))
    with serving(nano) as page, httpx.Client(base_url=page.url) as client:
        for name in PLAYABLE:
            visit = client.put("visits", params={"name": name}, content=(VIDEOS / name).read_bytes()).json()["id"]
            picture = np.asarray(Image.open(io.BytesIO(client.get(f"visits/{visit}/frames/0").content)))
            assert shown_index(picture) == EXPECTED[name]["first_index"], name


def test_only_an_unused_video_expires_and_nothing_else_is_served(nano, monkeypatch):
    with serving(nano) as page, httpx.Client(base_url=page.url) as client:
        used, left = (client.put("visits?name=a", content=Path(VIDEO).read_bytes()).json()["id"] for _ in range(2))
        folder, later = page.get(used).upload.parents[1], time.monotonic() + visits.KEPT_SECONDS + 1
        assert folder.stat().st_mode & 0o077 == 0
        for visit in (used, left):
            page.get(visit).last_seen -= later - time.monotonic()
        client.get(f"visits/{used}")
        page.tidy()
        assert [client.get(f"visits/{visit}/video").status_code for visit in (used, left)] == [200, 404]
        assert client.put("visits?name=a", content=bytes(2**20 + 1)).status_code == 413
        assert len(list(folder.iterdir())) == 1
        for route in ("%2E%2E/page.py", "docs", f"visits/{used}/path.py"):
            assert client.get(route).is_client_error
        assert client.get("", headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert not folder.exists()


@pytest.mark.parametrize("has_gpu", [False, True])
def test_without_options_the_model_suits_the_machine(has_gpu, backbones, tmp_path, monkeypatch, capsys):
    """Tiny models stand in under the real ones' names, and a visitor comes in place of the wait for Ctrl+C."""
    shutil.copytree(RELEASED / "checkpoints" / "p-64-bidirectional", tmp_path / ASK_MODEL)
    shutil.copytree(backbones["smolvlm"], tmp_path / SMALL_MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "torch", SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: has_gpu)))
    monkeypatch.setattr("cambrian_p.app.visit.ANSWER_TOKENS", 2)
    seen = {}

    def visit(_):
        with httpx.Client(base_url=capsys.readouterr().out.strip()) as client:
            address = "visits/" + client.put("visits?name=a", content=Path(VIDEO).read_bytes()).json()["id"]
            client.post(f"{address}/ask", json={"question": "Where?"})
            while {"waiting", "running"} & set(jobs := statuses(client.get(address).json())):
                time.sleep(0.05)
            seen.update(client.get("model").json(), jobs=jobs)
        raise KeyboardInterrupt

    def statuses(state):
        return [job["status"] for job in (state["path"], *state["chat"])]

    monkeypatch.setattr(server, "time", SimpleNamespace(sleep=visit))
    assert main(["app"]) == 0
    assert seen["jobs"] == ["done", "done"]
    assert ("Cambrian-P-7B." if has_gpu else "Instruct, a small model, since there is no NVIDIA GPU") in seen["about"]


# Ends the process if it looks up any host but the page's own.
NO_OTHER_HOSTS = """
import os, runpy, sys

def refuse(event, args):
    if event == "socket.getaddrinfo" and not str(args[0]).startswith("127.0.0."):
        print(args, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(refuse)
runpy.run_path("app.py", run_name="__main__")
"""


def test_a_space_starts_as_the_hub_starts_it_and_leaves_nothing(browser, tmp_path, capsys):
    """The Hub runs app.py with an address in these variables, and shows it in a frame under a name of its own."""
    space, scratch = tmp_path / "space", tmp_path / "scratch"
    scratch.mkdir()
    assert main(["app", "--model", "nano", "--frames", "5", "--space", str(space)]) == 0
    card, needed = SpaceCard.load(space / "README.md").data, (space / "requirements.txt").read_text()
    assert (card.sdk, card.app_file) == ("gradio", "app.py")
    assert all(name in needed for name in ("transformers", "fastapi", "plotly")) and "pytest" not in needed
    with (space / "cambrian_p/app/static/index.html").open("a") as file:
        file.write("<p>The copy.</p>")
    with listen("127.0.0.2", [0]) as probe:
        url, port = f"{address_of(probe)}/", str(probe.getsockname()[1])
    variables = os.environ | {"GRADIO_SERVER_NAME": "127.0.0.2", "GRADIO_SERVER_PORT": port, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, "-c", NO_OTHER_HOSTS], cwd=space, env=variables, stdout=subprocess.PIPE
    ) as run:
        try:
            assert run.stdout.readline().decode().strip() == url
            reply = httpx.get(url, headers={"Host": "me-my-space.hf.space"})
            assert "The copy." in reply.text and "frame" not in str(reply.headers).lower()
            with visiting(browser, url) as tab:
                expect(tab.locator("#model")).to_contain_text("Answers draw on 5 ")
                drop(tab, VIDEO)
                expect(tab.locator("#video-facts")).to_contain_text("23 frames")
                press(tab, TURN)
                expect(tab.locator(".answer")).not_to_be_empty()
            assert list(scratch.rglob("video"))
        finally:
            run.terminate()
    assert run.returncode == 0 and not list(scratch.rglob("video"))

    assert main(["app", "--model", str(space / "cambrian_p/nano"), "--space", str(tmp_path / "other")]) == 1
    assert "A Space cannot reach" in capsys.readouterr().err
