"""The pseudo-pose stages, one at a time."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import tiny
from cambrian_p import CambrianP, Trajectory, read_video
from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.inference.screening import Screener
from cambrian_p.processing.annotation import engine
from cambrian_p.processing.annotation.engine import measured_poses
from cambrian_p.processing.annotation.quality import fault, spread, usable
from cambrian_p.processing.annotation.questions import QUESTIONS
from cambrian_p.processing.annotation.records import Rejection
from cambrian_p.processing.annotation.settings import AnnotationSettings
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.geometry.transforms import pinhole
from cambrian_p.processing.reconstruction.reconstruction import lens_prior
from cambrian_p.processing.video.cuts import find_cuts
from cambrian_p.processing.video.opening import open_video
from samples import walk

SETTINGS = AnnotationSettings()


def path_of(poses, focal=900):
    intrinsics = np.tile(pinhole(focal, focal, 640, 360), (len(poses), 1, 1))
    return Trajectory(poses, intrinsics, (720, 1280), timestamps=np.arange(len(poses)) / 10)


def colmap(frames, folder, intrinsics=None):
    return measured_poses(open_video(frames), np.arange(len(frames)), intrinsics, folder)


def is_close(truth, path):
    return compare_poses(truth.world_from_camera, path.world_from_camera).ate < 0.05 * spread(truth)


def test_two_places_in_one_clip_never_share_a_world(tmp_path):
    rooms = [Room("test", seed, seconds=1.6, fps=10) for seed in (101, 103)]
    paths = colmap(np.concatenate([read_video(room).frames for room in rooms]), tmp_path)
    assert [path.frame_indices.tolist() for path in paths] == [list(range(17)), list(range(17, 34))]
    assert all(is_close(room.posed.trajectory(), path) for room, path in zip(rooms, paths, strict=True))


def test_known_intrinsics_are_kept_through_shrinking(tmp_path):
    room = Room("test", 101, (600, 800), seconds=1.6, fps=10)
    truth = room.posed.trajectory()
    (path,) = colmap(room, tmp_path, truth.intrinsics[0])
    np.testing.assert_allclose(path.intrinsics, truth.intrinsics)
    assert is_close(truth, path)


@pytest.mark.parametrize("kind", ["blank", "still", "turning", "passing object"])
def test_a_camera_that_stays_in_place_gets_no_path(tmp_path, kind):
    room = Room("test", 101, (180, 240), seconds=0.8, fps=10)
    moving = read_video(room).frames
    room.world_from_camera[:, :3, 3] = 0
    frames = read_video(room).frames if kind == "turning" else moving[[0] * len(room)] * (kind != "blank")
    if kind == "passing object":
        frames[:, 40:140, 60:180] = moving[:, 40:140, 60:180]
    assert colmap(frames, tmp_path) == []


@pytest.mark.parametrize("focal", [None, 580])
@pytest.mark.slow
def test_a_path_that_a_wrong_lens_has_bent_is_rejected(real_data, tmp_path, monkeypatch, focal):
    """EuRoC's barrel distortion, left out, gives a path that is 40% off with errors of under a pixel."""
    source = open_video(real_data / "walks/euroc_mh05.mp4")
    frames = read_video(source, indices=np.arange(0, len(source), 4)).frames
    intrinsics = pinhole(focal, focal, 367, 248) if focal else None
    monkeypatch.setattr(engine, "lens_prior", lambda source, intrinsics: lens_prior(source, intrinsics, [0]))
    with pytest.raises(Rejection, match="unstable path"):
        colmap(frames, tmp_path, intrinsics)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_faults_are_found_at_any_scale(scale):
    poses = walk(40)
    poses[:, :3, 3] *= scale
    leap, spin, lost = poses.copy(), poses.copy(), poses.copy()
    leap[20:, 0, 3] += 4 * scale
    spin[20:, :3, :3] = spin[20:, :3, :3] @ Rotation.from_euler("y", 60, degrees=True).as_matrix()
    lost[7, 0, 3] = np.inf
    assert fault(path_of(poses), SETTINGS) is None
    assert (
        fault(path_of(leap), SETTINGS).args
        == fault(path_of(spin), SETTINGS).args
        == ("jump", "between frames 19 and 20")
    )
    assert fault(path_of(lost), SETTINGS).args == ("non-finite poses", "first at frame 7")
    for focal in (6420, 100, -900):
        assert fault(path_of(poses, focal), SETTINGS).args[0] == "implausible focal length"


def test_neither_a_gap_nor_setting_off_is_a_jump():
    poses = np.tile(np.eye(4), (60, 1, 1))
    poses[:, 2, 3] = np.arange(-20, 40).clip(0)
    assert fault(path_of(poses)[np.r_[:30, 50:60]], SETTINGS) is None


def test_only_sound_segments_count_as_posed():
    sound, wrong = path_of(walk(30)), path_of(walk(20), focal=6420)
    assert usable([sound, wrong], 50, SETTINGS) == [sound]
    with pytest.raises(Rejection, match="6420 pixels"):
        usable([sound, wrong], 51, SETTINGS)
    with pytest.raises(Rejection, match="30 of 51"):
        usable([sound], 51, SETTINGS)


def test_the_papers_rule_also_cuts_where_only_the_colours_change():
    frames = np.full((60, 32, 32, 3), (200, 60, 60), np.uint8)
    frames[20:], frames[40:] = (200, 100, 60), (10, 10, 250)
    assert find_cuts(open_video(frames), "paper") == [20, 40]
    assert find_cuts(open_video(frames)) == [40]


def test_screening_encodes_once_and_equals_separate_passes(backbones, family, monkeypatch):
    model, frames = CambrianP.from_pretrained(backbones[family], "float32"), tiny.frames(5)
    screener, encode, encodings = Screener(model, 3), model.model.encode, []
    with monkeypatch.context() as patch:
        patch.setattr(model.model, "encode", lambda **pixels: encodings.append(1) or encode(**pixels))
        scores = screener(open_video(frames))
    assert len(encodings) == 1 and len(scores) == 9 and not set(screener.yes) & set(screener.no)
    for name in ("synthetic", "low parallax"):
        turn = {"role": "user", "content": [tiny.video(frames), {"type": "text", "text": QUESTIONS[name]}]}
        prompt = model.processor.prompt([turn], add_generation_prompt=True, num_frames=3)
        with torch.no_grad():
            odds = model.model(**model.processor.batch([prompt])).logits[0, -1].softmax(-1)
        yes, no = odds[screener.yes].sum(), odds[screener.no].sum()
        assert scores[name] == pytest.approx((yes / (yes + no)).item(), abs=1e-4)
