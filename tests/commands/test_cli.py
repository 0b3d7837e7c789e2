import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cambrian_p import CambrianP, Trajectory
from cambrian_p.cli import main
from tiny import FIXTURES, RELEASED, VIDEO

MODEL = str(RELEASED / "checkpoints" / "p-64-bidirectional")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("cambrian-p"), "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ask" in result.stdout
    assert not {"torch", "transformers", "numpy"} & set(result.stderr.split())


def test_ask_gives_answers_a_path_and_a_plot(tmp_path, capsys):
    path, plot = tmp_path / "walk.json", tmp_path / "walk.png"
    options = ["--frames", "3", "--max-new-tokens", "4", "--poses", str(path), "--plot", str(plot), "--json"]
    assert main(["ask", str(VIDEO), "Where?", "What?", "--model", MODEL, "--dtype", "float32", *options]) == 0
    expected = CambrianP.from_pretrained(MODEL, "float32").ask(VIDEO, ["Where?", "What?"], 3, 4)
    assert json.loads(capsys.readouterr().out) == {
        "answers": list(expected),
        "cut_off": [answer.is_cut_off for answer in expected],
        "poses": 3,
        "segments": 1,
        "is_metric": False,
        "measured": Trajectory.load(path).is_measured.sum(),
    }
    assert Trajectory.load(path).frame_indices.tolist() == [0, 11, 22]
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("video", "options", "message"),
    [
        ("absent.mp4", [], "absent.mp4: no such video"),
        ("empty.mp4", [], "empty.mp4 is unreadable"),
        ("truncated_faststart.mp4", [], "is truncated"),
        ("audio_only.mp4", [], "no video stream"),
        ("av1.mp4", ["--fps", "0"], "fps must be above 0"),
        ("av1.mp4", ["--model", str(RELEASED / "checkpoints" / "s-base")], "no trained pose head"),
        ("av1.mp4", ["--model", "no/such/folder"], "cannot be fetched"),
        ("av1.mp4", ["--model", str(FIXTURES)], "has no config.json"),
        ("av1.mp4", ["--device", "abacus"], "not available"),
        ("av1.mp4", ["--out", "walk.xyz"], "unknown trajectory format"),
    ],
)
def test_a_mistake_gets_one_line_and_no_file(tmp_path, capsys, video, options, message):
    assert (
        main(["pose", str(FIXTURES / "videos" / video), "--out", str(tmp_path / "a.tum"), "--model", MODEL, *options])
        == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


def test_more_frames_than_the_context_holds_are_refused(capsys):
    video = str(FIXTURES / "videos" / "h264_bframes_long_gop.mp4")
    assert main(["ask", video, "Where?", "--model", MODEL, "--frames", "600", "--max-new-tokens", "1"]) == 1
    assert "at most 448 frames fit" in capsys.readouterr().err


def test_a_model_too_large_for_memory_is_refused_before_loading(tmp_path):
    folder = shutil.copytree(RELEASED / "checkpoints" / "s-base", tmp_path / "huge")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": {"total_size": 10**14}}))
    with pytest.raises(MemoryError, match=r"needs 100000.0 GB.*bfloat16.*SmolVLM2"):
        CambrianP.from_pretrained(folder)


def test_no_command_asks_to_run_a_checkpoints_code(checkpoints, tmp_path):
    """Only under the command's own name are the Auto classes not yet registered."""
    command = [
        Path(sys.executable).with_name("cambrian-p"),
        "export",
        checkpoints["smolvlm"],
        "--out",
        tmp_path / "out",
    ]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert "custom code" not in result.stdout + result.stderr
