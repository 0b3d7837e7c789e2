"""Refined streams, and live sources through the command line."""

import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from cambrian_p import CambrianP, Trajectory, read_video
from cambrian_p.cli import main
from cambrian_p.inference.refining.guide import Guide
from cambrian_p.processing.reconstruction.live import sliding_map
from cambrian_p.processing.video import live
from footage import encode, relative_ate, walk
from samples import put
from tiny import frames


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@pytest.fixture(scope="module")
def room():
    return walk(seconds=3, fps=30)


def streamed(model, pixels, times):
    stream = model.stream()
    pushed = Trajectory.concatenate([stream.push(frame, time) for frame, time in zip(pixels, times, strict=True)])
    np.testing.assert_array_equal(stream.trajectory().world_from_camera, pushed.world_from_camera)
    return stream, pushed


def test_a_refined_stream_is_accurate_causal_and_no_worse_for_getting_every_frame(nano, room):
    pixels, truth = room
    stream, dense = streamed(nano, pixels, truth.timestamps)
    _, sparse = streamed(nano, pixels[::6], truth.timestamps[::6])
    own = nano.stream(refine=False).push(pixels[::6], truth.timestamps[::6])
    errors = [relative_ate(truth[::6], Trajectory(path.world_from_camera)) for path in (dense[::6], sparse, own)]
    assert dense.is_measured.all() and errors[0] < min(errors[1:])
    assert relative_ate(truth, dense[30:]) < 0.03  # once a second of motion has shown the depths
    assert set(stream.ask("Which way did the camera turn?").frame_indices) <= set(range(0, len(pixels), 6))

    early = nano.poses(pixels[:40], stream=True, frame_rate=30, cuts=False)
    np.testing.assert_allclose(early.world_from_camera, dense.world_from_camera[:40], atol=1e-9)


def test_the_model_carries_a_stream_through_darkness_and_a_cut_starts_a_world(nano, room, monkeypatch):
    monkeypatch.setattr(sliding_map, "NUM_KEYFRAMES", 4)
    pixels, times = room[0][::3].copy(), room[1].timestamps[::3]
    pixels[14:18] = 0
    stream, path = streamed(nano, pixels, times)
    assert not path.is_measured[14:18].any() and path.is_measured[:14].all() and path.is_measured[20:].all()
    assert not np.allclose(path.world_from_camera[13], path.world_from_camera[17])
    assert len(stream._shot[1]._maps[0].map) <= 4
    stream.cut()
    after = stream.push(pixels[0], 9)
    assert (after.segments[0], after.world_from_camera[0].tolist()) == (1, np.eye(4).tolist())


def test_a_metric_models_scale_makes_the_stream_metres(room, monkeypatch):
    model, (pixels, truth) = CambrianP.from_pretrained("nano"), room
    model.model.config.is_metric = True
    monkeypatch.setattr(
        "cambrian_p.inference.streaming.Stream.window_path", lambda one: truth[one.window.frame_indices]
    )
    _, path = streamed(model, pixels[:60], truth.timestamps[:60])
    travel, true_travel = (np.linalg.norm(one.positions[59] - one.positions[0]) for one in (path, truth))
    assert path.is_metric and travel == pytest.approx(true_travel, rel=0.1)


@pytest.fixture(scope="module")
def recording(room, tmp_path_factory):
    return encode(tmp_path_factory.mktemp("live") / "walk.ts", room[0][::3])


@pytest.fixture
def broadcast():
    """Serves a file at its address, spread over so many seconds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for piece in np.array_split(np.frombuffer(server.content, np.uint8), 100):
                self.wfile.write(piece.tobytes())
                time.sleep(server.seconds / 100)

        def log_message(self, *args):
            pass

    def serve(file, seconds):
        server.content, server.seconds = Path(file).read_bytes(), seconds
        return f"http://me:secret@127.0.0.1:{server.server_port}/walk.ts?key=secret"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield serve
        server.shutdown()


def test_a_pipe_prints_the_files_stream_as_it_comes_and_ctrl_c_ends_it_whole(nano, recording, tmp_path):
    command = [sys.executable, "-m", "cambrian_p", "pose", "-", "--out", "-", "--plot", "path.png"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        threading.Thread(target=lambda: (process.stdin.write(recording.read_bytes()), process.stdin.flush())).start()
        lines = [process.stdout.readline() for _ in range(12)]  # while the pipe is still open
        process.send_signal(signal.SIGINT)
        printed = Trajectory.load(put(tmp_path / "printed.tum", b"".join(lines) + process.stdout.read()))
        assert process.wait() == 0
    expected = nano.poses(recording, stream=True, cuts=False)[: len(printed)]
    np.testing.assert_allclose(printed.world_from_camera, expected.world_from_camera, atol=1e-5)
    assert {file.name for file in tmp_path.iterdir()} == {"printed.tum", "path.png"}


def test_a_recording_loses_no_frame_but_a_live_source_that_is_too_fast_does(broadcast, tmp_path, capsys, monkeypatch):
    video, out = encode(tmp_path / "video.ts", frames(100), fps=25), tmp_path / "path.json"
    offer = Guide.offer
    monkeypatch.setattr(Guide, "offer", lambda *args: (time.sleep(0.08), offer(*args)))
    for name, value in (("WARM_UP", 0), ("MAX_LEAD", 2), ("CATCH_UP_RATE", 100)):
        monkeypatch.setattr(live, name, value)

    assert main(["pose", broadcast(video, 0), "--out", str(out)]) == 0
    np.testing.assert_allclose(Trajectory.load(out).timestamps, read_video(video).timestamps, atol=1e-6)
    assert "Dropped" not in capsys.readouterr().err

    assert main(["pose", broadcast(video, 4), "--out", str(out)]) == 0
    path, said = Trajectory.load(out), capsys.readouterr().err
    assert f"Dropped {100 - len(path)} frames" in said and "secret" not in said
    np.testing.assert_allclose(path.timestamps, path.frame_indices / 25, atol=1e-6)


def test_what_a_live_source_cannot_do_is_refused(broadcast, tmp_path, capsys):
    for words, problem in (
        (["-", "--start", "3"], "--start needs a file"),
        (["-", "--out", "-", "--json"], "leave one out"),
        ([broadcast(put(tmp_path / "page.html", "<p>No video</p>" * 50), 0)], "cannot be opened"),
    ):
        assert main(["pose", *words]) == 1
        assert problem in (said := capsys.readouterr().err) and "secret" not in said
