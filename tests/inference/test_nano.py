"""The embedded checkpoint."""

import pytest
from room_scores import score_rooms

from cambrian_p import CambrianP, Trajectory
from cambrian_p.cli import main
from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.inference.defaults import NANO
from cambrian_p.processing.datasets.rooms.room import Room


def test_its_accuracy_on_fixed_unseen_rooms_is_pinned():
    scores = score_rooms(CambrianP.from_pretrained("nano"), (Room("test", seed) for seed in range(100)))
    poses, questions = scores["poses"], scores["questions"]
    assert (poses["rotation_ratio"], poses["ate_ratio"]) == pytest.approx((0.365, 0.751), abs=0.01)
    directions = [questions[f"camera_{kind}_direction"]["score"] for kind in ("turn", "movement")]
    assert directions == pytest.approx([95.2, 85.1], abs=3)


def test_it_is_small():
    assert sum(file.stat().st_size for file in NANO.iterdir()) < 16e6


def test_the_demo_writes_a_clip_a_path_and_a_picture(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("  true: ") >= 5
    truth, own, refined = (Trajectory.load(tmp_path / f"{name}.tum") for name in ("truth", "unrefined", "walk"))
    assert (len(own), len(refined)) == (8, len(truth))
    assert compare_poses(truth.world_from_camera, refined.world_from_camera).ate < 0.01
    assert (tmp_path / "walk.png").stat().st_size > 10_000

    assert main(["ask", str(tmp_path / "walk.mp4"), "What colour is the sofa?", "--model", "nano"]) == 1
    captured = capsys.readouterr()
    assert (captured.out, "cannot answer" in captured.err) == ("", True)
