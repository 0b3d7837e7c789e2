"""Questions from poses: right whatever the world's axes, balanced, and split by video."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cambrian_p import Trajectory
from cambrian_p.cli import main
from cambrian_p.processing.datasets.questions.camera import DISPLACEMENT, MOVEMENT, MOVES, TURN
from cambrian_p.processing.datasets.questions.clear_cases import clip_questions
from cambrian_p.processing.datasets.rooms.questions import room_questions
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.recipes.data.checking import check_data
from footage import encode
from samples import put, tum_rows

TIMES = np.arange(80) / 10
RAMP = np.linspace(0, 1, len(TIMES))


def poses_of(x=0.0, y=0.0, z=0.0, yaw=0.0, pitch=0.0):
    """In a world whose y points down. A positive yaw turns to the right."""
    x, y, z, yaw, pitch, _ = np.broadcast_arrays(x, y, z, yaw, pitch, RAMP)
    poses = np.tile(np.eye(4), (len(TIMES), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("YX", np.column_stack([yaw, pitch]), degrees=True).as_matrix()
    poses[:, :3, 3] = np.column_stack([x, y, z])
    return poses


def whole_clip_answers(path):
    questions = clip_questions(path, 32, 0.05, np.random.default_rng(0))
    return {one.question_type: one.answer for one in questions if "between" not in one.question}


@given(st.integers(0, 3), st.sampled_from([-30, 30]), st.floats(-25, 25), st.integers(0, 1000), st.booleans())
def test_answers_do_not_depend_on_the_worlds_axes_or_the_cameras_tilt(quarter, turn, pitch, seed, is_metric):
    world = np.eye(4)
    world[:3, :3], world[:3, 3] = Rotation.random(random_state=seed).as_matrix(), seed
    x, z = 2 * np.sin(quarter * np.pi / 2), 2 * np.cos(quarter * np.pi / 2)
    poses = world @ poses_of(x=x * RAMP, z=z * RAMP, yaw=turn * RAMP, pitch=pitch)
    expected = {MOVEMENT: MOVES[quarter], TURN: "right" if turn > 0 else "left"}
    found = whole_clip_answers(Trajectory(poses, timestamps=TIMES, is_metric=is_metric))
    assert found == expected | ({DISPLACEMENT: "2.0"} if is_metric else {})


@pytest.mark.parametrize(
    ("motion", "unclear"),
    [
        ({"x": RAMP, "z": RAMP}, MOVEMENT),
        ({"y": 2 * RAMP, "z": RAMP}, MOVEMENT),
        ({"z": 0.1 * RAMP}, MOVEMENT),
        ({"z": 3 * np.sin(2.6 * RAMP)}, DISPLACEMENT),
        ({"z": RAMP, "yaw": 100 * RAMP}, MOVEMENT),
        ({"yaw": 5 * RAMP}, TURN),
        ({"yaw": 200 * RAMP}, TURN),
        ({"yaw": 60 * np.sin(2.6 * RAMP)}, TURN),
    ],
    ids=["diagonal", "down", "tiny", "there and back", "round a bend", "slight", "about face", "and back"],
)
def test_an_unclear_case_is_left_out(motion, unclear):
    assert unclear not in whole_clip_answers(Trajectory(poses_of(**motion), timestamps=TIMES, is_metric=True))


def test_a_rooms_poses_alone_give_its_own_answers():
    checked = 0
    for room in (Room("test", seed) for seed in range(20)):
        own = {one.question_type: one.answer for one in room_questions(room)}
        found = whole_clip_answers(room.posed.trajectory())
        assert all(own.get(kind, answer) == answer for kind, answer in found.items())
        checked += len(found.keys() & own.keys())
    assert checked >= 20


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Twelve videos, of which most go forward, and a copy of one."""
    folder, rng = tmp_path_factory.mktemp("walks"), np.random.default_rng(0)
    for number in range(12):
        encode(folder / f"{number}.mp4", [np.full((16, 16, 3), 20 * number, np.uint8)] * len(TIMES))
        sway = {"x": 2 * np.sin(6 * RAMP + number)} if number % 3 == 0 else {"z": 9 * RAMP}
        put(folder / f"{number}.tum", tum_rows(poses_of(**sway, yaw=20 * np.sin(5 * RAMP + rng.uniform(0, 6)))))
    for suffix in (".mp4", ".tum"):
        shutil.copy(folder / f"3{suffix}", folder / f"copy{suffix}")
    return folder


def questions(source, out, *options):
    assert main(["data", "questions", str(source), "--out", str(out), *options]) == 0
    files = out, out.with_stem(out.stem + "-test")
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files if file.exists()]


def answer_of(row):
    return row["options"]["ABCD".index(row["ground_truth"])][3:]


@pytest.mark.parametrize("seed", range(3))
def test_the_files_are_balanced_and_share_no_video(walks, tmp_path, seed):
    train, test = questions(walks, tmp_path / "q.jsonl", "--seed", str(seed), "--test-share", "0.4")
    seen = [{(tmp_path / row["video"]).read_bytes() for row in rows} for rows in (train, test)]
    assert all(seen) and not seen[0] & seen[1]
    assert {row["question_type"] for row in train + test} == {MOVEMENT, TURN}  # these poses are not metres
    for kind in (MOVEMENT, TURN):
        own = [row for row in train if row["question_type"] == kind]
        answers, letters = Counter(map(answer_of, own)), Counter(row["ground_truth"] for row in own)
        assert len({count for _, count in answers.most_common(2)}) == 1 and np.ptp(list(letters.values())) <= 1
    assert not check_data(str(tmp_path / "q.jsonl")).bad_rows


def test_moments_are_the_frames_that_a_model_sees_of_the_clip(walks, tmp_path):
    rows = [{"video": str(walks / f"{n}.mp4"), "poses": str(walks / f"{n}.tum"), "is_metric": True} for n in (0, 1, 3)]
    manifest = put(tmp_path / "m.jsonl", [row | {"start_frame": 9} for row in rows])
    (train,) = questions(manifest, tmp_path / "q.jsonl", "--test-share", "0", "--frames", "16", "--seconds", "4")
    assert {(row["start_frame"], row["end_frame"]) for row in train} == {(9, 43), (44, 79)}
    asked = [row for row in train if row["question_type"] == DISPLACEMENT and "between" in row["question"]]
    for row in asked:
        first, last, count = map(int, re.findall(r"\d+", row["question"]))
        seen = np.linspace(row["start_frame"], row["end_frame"], count).astype(int)
        positions = np.loadtxt(tmp_path / row["poses"])[seen[[first - 1, last - 1]], 1:4]
        assert row["ground_truth"] == f"{np.linalg.norm(positions[1] - positions[0]):.1f}"
    assert len(asked) > 5


def test_only_its_own_files_are_replaced(walks, tmp_path, capsys):
    first = questions(walks, out := tmp_path / "q.jsonl")
    assert questions(walks, out) == first and len(questions(walks, out, "--test-share", "0")) == 1
    put(mine := tmp_path / "q-test.jsonl", "mine")
    assert main(["data", "questions", str(walks), "--out", str(out)]) == 1
    assert "exists already" in capsys.readouterr().err and Path(mine).read_text() == "mine"
