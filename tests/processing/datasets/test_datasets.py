from functools import partial

import cv2
import numpy as np
import pytest

import samples
from cambrian_p import Trajectory, read_posed_clip, read_video
from cambrian_p.processing.datasets.readers import find_posed_clips
from samples import C2W, COUNT, PIXELS, W2C, K, copy_video, put, tum_rows

# Each writer, whether its scale is metric, and whether it has depth.
LAYOUTS = {
    **dict.fromkeys((samples.scannet_raw, samples.scannet_processed, samples.wai), (True, True)),
    **dict.fromkeys((samples.scannetpp_raw, samples.scannetpp_processed, samples.arkitscenes_processed), (True, True)),
    **{partial(samples.arkitscenes_raw, clockwise_turns=turns): (True, True) for turns in range(4)},
    **dict.fromkeys((samples.vipe, samples.sintel), (False, True)),
    **dict.fromkeys((samples.kitti, samples.euroc), (True, False)),
    **dict.fromkeys((samples.colmap, samples.colmap_binary, samples.transforms, samples.frame_folder), (False, False)),
}


@pytest.mark.parametrize("write", LAYOUTS)
def test_every_layout_gives_the_same_cameras(write, tmp_path):
    path = write(tmp_path / "set")
    clip, (is_metric, has_depth) = read_posed_clip(path), LAYOUTS[write]
    np.testing.assert_allclose(clip.camera_from_world, W2C, atol=1e-5)
    np.testing.assert_allclose(clip.intrinsics, [K] * COUNT)
    assert clip.is_metric is is_metric
    assert list(find_posed_clips(tmp_path)) == [path]
    frames = read_video(clip.frames, indices=clip.frame_indices[[2, 11]]).frames
    if write is not samples.vipe:  # that one holds another video
        assert np.abs(frames.mean(-1) - PIXELS[[2, 11]].mean(-1)).mean() < 20
    if has_depth:
        np.testing.assert_allclose(clip.depth(0), np.full(frames.shape[1:3], 2.5))


def test_frames_without_a_finite_pose_are_left_out(tmp_path):
    put(samples.scannet_raw(tmp_path) / "pose/10.txt", np.full((4, 4), -np.inf))
    clip = read_posed_clip(tmp_path)
    np.testing.assert_allclose(clip.camera_from_world, np.delete(W2C, 10, 0), atol=1e-9)
    assert [path.stem for path in clip.frame_paths[9:11]] == ["9", "11"]


def test_bad_wai_frames_are_left_out(tmp_path):
    clip = read_posed_clip(samples.wai(tmp_path, bad=(0, 5)))
    assert clip.frame_indices.tolist() == [i for i in range(COUNT) if i not in (0, 5)]


def test_vipe_poses_follow_their_frame_numbers(tmp_path):
    put(samples.vipe(tmp_path) / "pose/clip.npz", {"data": C2W[[3, 9, 20]], "inds": [3, 9, 20]})
    clip = read_posed_clip(tmp_path)
    assert clip.frame_indices.tolist() == [3, 9, 20]
    np.testing.assert_allclose(clip.camera_from_world, W2C[[3, 9, 20]], atol=1e-9)


def test_pickled_poses_are_refused(tmp_path):
    put(samples.vipe(tmp_path) / "pose/clip.npz", {"data": np.array([{}], object)})
    with pytest.raises(ValueError, match=r"clip\.npz.*pickled"):
        read_posed_clip(tmp_path)


@pytest.mark.parametrize(
    ("rows", "indices"),
    [
        (tum_rows(times=1e9 + np.arange(COUNT) / 30), range(COUNT)),  # one for each frame, on any clock
        (tum_rows()[::2], range(0, COUNT, 2)),  # by time
        (tum_rows(times=np.arange(COUNT))[3::2], range(3, COUNT, 2)),  # by frame number
        (
            np.concatenate(
                [tum_rows(walk, np.arange(COUNT) / 10 + shift) for walk, shift in ((C2W, 0.001), (W2C, 0.05))]
            ),
            range(COUNT),
        ),
    ],
)
def test_a_trajectory_file_is_matched_to_its_video(tmp_path, rows, indices):
    clip = read_posed_clip(copy_video(tmp_path / "walk.mp4"), put(tmp_path / "walk.tum", rows))
    assert clip.frame_indices.tolist() == list(indices)
    np.testing.assert_allclose(clip.camera_from_world, W2C[indices], atol=1e-9)
    assert np.isnan(clip.intrinsics).all()


def test_both_conventions_give_the_same_poses_when_declared(tmp_path):
    video = copy_video(tmp_path / "walk.mp4")
    inverse = read_posed_clip(
        video, put(tmp_path / "w2c.txt", W2C.reshape(-1, 16)), pose_convention="camera_from_world"
    )
    Trajectory(C2W).save(tmp_path / "walk.kitti")
    np.testing.assert_allclose(inverse.camera_from_world, read_posed_clip(video).camera_from_world, atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (C2W[:-1, :3].reshape(-1, 12), "22 poses for the 23 frames"),
        (tum_rows(times=1e9 + np.arange(COUNT))[:-1], "only 0 match by time"),
        ((C2W * 2)[:, :3].reshape(-1, 12), "scaled, mirrored or not a pose"),
        (tum_rows()[:, [0, 4, 5, 6, 7, 1, 2, 3]], "no unit quaternion"),
    ],
)
def test_a_trajectory_that_cannot_be_matched_says_why(tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        read_posed_clip(copy_video(tmp_path / "walk.mp4"), put(tmp_path / "walk.txt", rows))


def epipolar_error(clip, first, second):
    """The median distance, in pixels, from matched features to their epipolar lines; None without a baseline."""
    sift = cv2.SIFT_create(1000)
    images = read_video(clip.frames, indices=clip.frame_indices[[first, second]]).frames
    (points_a, a), (points_b, b) = (sift.detectAndCompute(cv2.cvtColor(i, cv2.COLOR_RGB2GRAY), None) for i in images)
    matches = [best for best, other in cv2.BFMatcher().knnMatch(a, b, k=2) if best.distance < 0.7 * other.distance]
    if len(matches) < 15:
        return None
    in_a = np.array([[*points_a[match.queryIdx].pt, 1] for match in matches])
    in_b = np.array([[*points_b[match.trainIdx].pt, 1] for match in matches])
    b_from_a = clip.camera_from_world[second] @ np.linalg.inv(clip.camera_from_world[first])
    essential = np.cross(b_from_a[:3, 3], b_from_a[:3, :3], axisb=0, axisc=0)
    lines = in_a @ (np.linalg.inv(clip.intrinsics[second]).T @ essential @ np.linalg.inv(clip.intrinsics[first])).T
    return np.median(np.abs((lines * in_b).sum(1)) / np.linalg.norm(lines[:, :2], axis=1))


@pytest.mark.parametrize(
    ("path", "count", "is_metric", "expected", "gap"),  # `expected` is the error that the data's README gives
    [
        ("hololens/000", 373, True, 0.85, 1),
        ("tum_rgbd/rgbd_dataset_freiburg1_rpy", 179, True, 3.3, 1),
        ("tartanair/indoor_sample", 189, True, 0.35, 2),
        ("kitti_odometry/excerpt_turn", 51, True, 0.34, 1),
        ("instant_ngp/fox", 50, False, 0.29, 1),
        ("colmap/lund_door", 12, False, 0.17, 4),
        ("3dmatch_style/sun3d_studyroom", 5, True, 3.7, 1),
        ("3dmatch_style/shelf_bin", 15, True, 6.1, 1),
    ],
)
def test_real_poses_agree_with_matched_features(real_data, path, count, is_metric, expected, gap):
    clip = read_posed_clip(real_data / path)
    assert (len(clip), clip.is_metric) == (count, is_metric)
    if "sun3d" in path:  # its last two frames are 4 and 14 seconds later, and share little with the rest
        count = 3
    starts = np.unique(np.linspace(0, count - 1 - gap, 3 if "colmap" in path else 8).astype(int))
    errors = [error for start in starts if (error := epipolar_error(clip, start, start + gap)) is not None]
    assert np.median(errors) < 1.5 * expected + 0.3


def test_the_real_still_and_single_frame_sequences_open(real_data):
    still = read_posed_clip(real_data / "euroc/V1_01_easy_start")
    assert len(still) == 6
    assert np.ptp(still.trajectory().positions, axis=0).max() < 0.005
    single = read_posed_clip(real_data / "sintel")
    assert single.depth(0).shape == single.frames.size_hw == (436, 1024)
