"""`poses()` with its defaults, on real sequences with true paths."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cambrian_p import CambrianP, Trajectory, read_posed_clip
from footage import relative_ate


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@pytest.mark.parametrize(
    ("video", "poses", "bound", "focal"),
    [
        pytest.param("walks/tum_fr1_xyz.mp4", "walks/tum_fr1_xyz.tum", 0.05, 517, marks=pytest.mark.slow),  # 0.0093 m
        ("walks/euroc_mh05.mp4", "walks/euroc_mh05.tum", 0.015, 458),
        ("walks/kitti_07.mp4", "walks/kitti_07.tum", 0.007, 707),
        pytest.param(
            "videos/indoor_walkthrough_hololens.mp4", "hololens/000/poses.txt", 0.02, 496, marks=pytest.mark.slow
        ),
    ],
)
def test_videos(real_data, nano, video, poses, bound, focal):
    truth, path = Trajectory.load(real_data / poses), nano.poses(real_data / video)
    assert len(path) == len(truth) and path.is_measured.all() and not path.segments.any() and not path.is_metric
    assert relative_ate(truth, path) < bound
    assert path.intrinsics[0, 0, 0] == pytest.approx(focal, rel=0.03)


@pytest.mark.parametrize(
    ("folder", "bound"), [("tartanair/indoor_sample", 0.03), ("instant_ngp/fox", 0.01), ("colmap/lund_door", 0.01)]
)
@pytest.mark.slow
def test_bare_walls_and_photographs(real_data, nano, folder, bound):
    clip = read_posed_clip(real_data / folder)
    path = nano.poses(clip.frames)
    assert path.is_measured.mean() > 0.95 and relative_ate(clip.trajectory(), path) < bound


@pytest.mark.slow
def test_fast_blurred_turns(real_data, nano):
    folder = real_data / "tum_rgbd/rgbd_dataset_freiburg1_rpy"
    truth, path = read_posed_clip(folder).trajectory(), nano.poses(folder / "rgb")
    # Over all frames alike. Counted from the first, which is badly blurred, the error is mostly that one frame's.
    offsets = Rotation.from_matrix(
        truth.world_from_camera[:, :3, :3] @ path.world_from_camera[truth.frame_indices, :3, :3].mT
    )
    assert np.degrees((offsets * offsets.mean().inv()).magnitude()).mean() < 1.4 and path.is_measured.all()


def test_a_camera_on_the_ground_stays_there(real_data, nano):
    path = nano.poses(real_data / "euroc/V1_01_easy_start/mav0/cam0/data")
    assert path.is_measured.all() and not path.positions.any() and np.isnan(path.intrinsics).all()
