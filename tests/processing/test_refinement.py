"""`refine`: what it measures, and that it says what it does not know."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hard_rooms import BusyRoom, RoundTrip
from scipy.spatial.transform import Rotation

from cambrian_p import Trajectory, read_video, refine
from cambrian_p.eval.pose_metrics import compare_poses, rotation_error_deg
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.geometry.transforms import pinhole
from cambrian_p.processing.reconstruction.mapping import solving
from footage import at_rest, encode, relative_ate, walk


def noisy(frames, sigma=3):
    return (frames + np.random.default_rng(0).normal(0, sigma, frames.shape)).clip(0, 255).astype(np.uint8)


def drifting(truth):
    """A model's path: right from step to step within a degree or so, and more and more wrong overall."""
    steps = np.linalg.inv(truth.world_from_camera[:-1]) @ truth.world_from_camera[1:]
    steps[:, :3, :3] = steps[:, :3, :3] @ Rotation.from_euler("y", 0.5, degrees=True).as_matrix()
    poses = [truth.world_from_camera[0]]
    for step in steps:
        poses.append(poses[-1] @ step)
    return replace(truth, world_from_camera=np.array(poses))


def test_it_finds_the_path_and_the_lens_from_no_motion_and_always_the_same():
    frames, truth = walk()
    path = refine(frames, at_rest(len(frames)))
    assert relative_ate(truth, path) < 0.01 and path.is_measured.all() and not path.is_metric
    np.testing.assert_allclose(path.intrinsics, truth.intrinsics, rtol=0.02)
    np.testing.assert_array_equal(refine(frames, at_rest(len(frames))).world_from_camera, path.world_from_camera)


def test_the_given_path_keeps_its_frames_its_world_and_its_metres():
    frames, truth = walk()
    given = drifting(truth)[2::4]
    path = refine(frames, given)
    assert path.is_metric and path.frame_indices.tolist() == given.frame_indices.tolist()
    np.testing.assert_array_equal(path.timestamps, given.timestamps)
    np.testing.assert_allclose(path.world_from_camera[0], given.world_from_camera[0], atol=1e-9)
    assert compare_poses(truth[2::4].world_from_camera, path.world_from_camera).scale == pytest.approx(1, abs=0.05)
    assert not refine(frames, replace(at_rest(len(frames)), is_metric=True)).is_metric  # it gave no scale


def test_a_tum_file_is_matched_by_time_and_a_kitti_file_never_guessed_at(tmp_path):
    frames, truth = walk()
    video = encode(tmp_path / "walk.mp4", frames)
    for name in ("some.tum", "some.kitti"):
        truth[::3].save(tmp_path / name)
    path = refine(video, Trajectory.load(tmp_path / "some.tum"))
    assert path.frame_indices.tolist() == list(range(0, len(frames), 3)) and relative_ate(truth, path) < 0.01
    with pytest.raises(ValueError, match="11 poses for the 31 frames"):
        refine(video, Trajectory.load(tmp_path / "some.kitti"))
    with pytest.raises(ValueError, match="names frame 30"):
        refine(frames[:20], truth)


def test_segments_are_refined_apart():
    (first, first_truth), (second, second_truth) = walk(101), walk(103)
    count = len(first)
    path = refine(np.concatenate([first, second]), replace(at_rest(2 * count), segments=np.arange(2 * count) // count))
    assert path.segments.tolist() == [0] * count + [1] * count
    assert relative_ate(first_truth, path[:count]) < 0.01
    assert relative_ate(second_truth, replace(path[count:], frame_indices=np.arange(count))) < 0.01


@pytest.mark.parametrize("is_known", [False, True])
def test_barrel_distortion(is_known):
    room = Room("test", 101, (480, 640), seconds=4, fps=10)
    room.half_view = 1.0
    lens, distortion = pinhole(250, 250, 160, 120), np.array([-0.3, 0.09, 0, 0])
    pixels = np.stack(np.meshgrid(np.arange(320) + 0.5, np.arange(240) + 0.5), -1).reshape(-1, 1, 2)
    stop = (cv2.TERM_CRITERIA_COUNT, 50, 0)
    rays = cv2.undistortPoints(pixels, lens, distortion, criteria=stop).reshape(240, 320, 2)
    places = (rays * room.focal(room.size_hw) + [319.5, 239.5]).astype(np.float32)
    frames = [cv2.remap(frame, places, None, cv2.INTER_LINEAR) for frame in read_video(room).frames]

    path = refine(frames, at_rest(len(frames)), *([lens, distortion] if is_known else []))
    assert relative_ate(room.posed.trajectory(), path) < 0.015
    np.testing.assert_allclose(path.intrinsics[0], lens, rtol=1e-12 if is_known else 0.02)
    np.testing.assert_allclose(path.distortion[0, :2], distortion[:2], atol=1e-12 if is_known else 0.03)


@pytest.mark.parametrize("has_mover", [False, True])
def test_a_still_camera_stays_still_whatever_the_model_says(has_mover):
    frames, wandering = walk()
    still = noisy(frames[[0] * len(frames)])
    for number, frame in enumerate(still if has_mover else ()):
        frame[20:220, 4 * number : 4 * number + 130] = walk(103)[0][number, 20:220, :130]
    path = refine(still, wandering)
    assert path.is_measured.all() and np.isnan(path.intrinsics).all()
    assert not np.ptp(path.positions, axis=0).any()
    assert rotation_error_deg(at_rest(len(path)).world_from_camera, path.world_from_camera) < 0.02


def test_a_camera_that_only_turns_shows_its_lens_and_no_travel():
    room = Room("test", 101, seconds=3, fps=10)
    given = room.posed.trajectory()
    room.world_from_camera[:, :3, 3] = 0
    path = refine(room, given)
    assert np.ptp(path.positions, axis=0).max() < 1e-12
    assert rotation_error_deg(room.world_from_camera, path.world_from_camera) < 0.2
    np.testing.assert_allclose(path.intrinsics, given.intrinsics, rtol=0.02)


def test_driving_straight_gives_a_line_and_no_field_of_view():
    room = Room("test", 101, seconds=2, fps=10)
    poses = room.world_from_camera
    poses[:, :3, :3] = poses[0, :3, :3].copy()
    poses[:, :3, 3] = np.linspace(0, 0.8, len(poses))[:, None] * poses[0, :3, 2]
    path = refine(room, at_rest(len(room)))
    assert relative_ate(room.posed.trajectory(), path) < 0.02 and path.is_measured.all()
    assert np.isnan(path.intrinsics).all()


@pytest.mark.parametrize("kind", ["black", "noise", "one frame"])
def test_where_nothing_can_be_seen_the_given_path_comes_back_unmeasured(kind):
    frames, truth = walk()
    videos = {"black": 0 * frames[:6], "noise": noisy(0 * frames[:6] + 128, 60), "one frame": frames[:1]}
    given = truth[: len(videos[kind])]
    path = refine(videos[kind], given)
    assert not path.is_measured.any() and np.isnan(path.intrinsics).all()
    np.testing.assert_allclose(path.world_from_camera, given.world_from_camera, atol=1e-9)


@pytest.mark.slow
def test_the_model_carries_the_path_through_darkness():
    """The camera turns away in the dark, so only the model ties the two sides together."""
    room = RoundTrip("test", 1, seconds=12, fps=10)
    frames, truth = read_video(room).frames[:80], room.posed.trajectory()[:80]
    frames[25:55] = 0
    path = refine(frames, truth)
    assert np.flatnonzero(~path.is_measured).tolist() == list(range(25, 55)) and not path.segments.any()
    np.testing.assert_allclose(path.positions, truth.positions, atol=0.05)
    assert relative_ate(truth, refine(frames, at_rest(80))) > 0.2


def test_a_place_that_is_seen_again_after_darkness_needs_no_model():
    frames, truth = walk(seconds=3, fps=30)
    frames = frames.copy()
    frames[40:48] = 0
    path = refine(frames, at_rest(len(frames)))
    assert path.is_measured.sum() == len(frames) - 8 and relative_ate(truth, path[path.is_measured]) < 0.01


def test_the_model_guides_tracking_through_a_fast_turn(monkeypatch):
    room = Room("test", 101, seconds=1, fps=5)
    yaw_roll = np.arange(len(room))[:, None] * [12, 35]
    room.world_from_camera[:, :3, :3] = Rotation.from_euler("YZ", yaw_roll, degrees=True).as_matrix()
    room.world_from_camera[:, :3, 3] = 0
    monkeypatch.setattr("cambrian_p.processing.reconstruction.tracking.tracker.match", lambda *features: [])
    assert refine(room, room.posed.trajectory()).is_measured.all()
    assert not refine(room, at_rest(len(room))).is_measured.all()


@pytest.mark.parametrize("longest", [solving.MAX_KEYFRAMES, 40], ids=["whole", "in stretches"])
def test_a_walk_that_returns_to_its_start_is_closed(monkeypatch, longest):
    monkeypatch.setattr(solving, "MAX_KEYFRAMES", longest)
    monkeypatch.setattr(solving, "OVERLAP", 10)
    room = RoundTrip("test", 0, seconds=12, fps=10)
    path = refine(room, at_rest(len(room)))
    assert relative_ate(room.posed.trajectory(), path) < 0.01
    assert np.linalg.norm(path.positions[-1] - path.positions[0]) < 0.002 * np.ptp(path.positions, axis=0).max()


def test_objects_that_move_over_a_third_of_the_picture():
    room = BusyRoom("test", 2, (360, 480), seconds=6)
    assert np.mean([room.moving_share(index) for index in range(0, len(room), 10)]) > 0.3
    assert relative_ate(room.posed.trajectory(), refine(room, at_rest(len(room)))) < 0.01


@pytest.mark.parametrize(
    ("lens", "message"),
    [
        ({"intrinsics": [1, 2]}, "Bad intrinsics"),
        ({"intrinsics": [1.2, 1.6, 0.5, 0.5]}, "320 wide and 240 high"),
        ({"intrinsics": pinhole(300, 300, 160, 120).T}, "transposed"),
        ({"distortion": [-0.2]}, "give those too"),
        ({"intrinsics": [300, 300, 160, 120], "distortion": [0] * 8}, "Bad distortion"),
    ],
)
def test_a_calibration_that_cannot_be_right_is_refused(lens, message):
    with pytest.raises(ValueError, match=message):
        refine(*walk(), **lens)


def test_a_picture_of_another_shape_is_not_measured_and_spoils_nothing():
    frames, truth = walk()
    path = refine([frames[0][:, 40:280], *frames[1:]], at_rest(len(frames)))
    assert path.is_measured.tolist() == [False] + [True] * (len(frames) - 1) and np.isnan(path.intrinsics[0]).all()
    assert relative_ate(truth, path[1:]) < 0.01
