import json
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
from evo.tools import file_interface
from PIL import Image

from cambrian_p import Trajectory
from cambrian_p.processing.clips import ClipMetadata
from samples import C2W, COUNT, K, put, tum_rows

PATH = Trajectory(C2W, [K] * COUNT, (64, 96), np.arange(COUNT) * 3, 1.3e9 + np.arange(COUNT) / 7, True)
NAMES = ("a.tum", "a.kitti", "a.json", "a.npz", "transforms.json", "colmap")
KEPT = {
    "a.tum": ("timestamps", "is_metric"),
    "a.kitti": (),
    "colmap": ("intrinsics", "size_hw", "frame_indices", "is_metric"),
}


@pytest.mark.parametrize("name", NAMES)
def test_reloaded_equals_saved(tmp_path, name):
    PATH.save(tmp_path / "new" / name)
    loaded = Trajectory.load(tmp_path / "new" / name)
    for field in (
        "world_from_camera",
        *KEPT.get(name, [key for key, value in vars(PATH).items() if value is not None]),
    ):
        np.testing.assert_allclose(getattr(loaded, field), getattr(PATH, field), atol=1e-12, rtol=0)


def test_outside_readers_agree(tmp_path):
    for name in NAMES:
        PATH.save(tmp_path / name)
    tum = file_interface.read_tum_trajectory_file(tmp_path / "a.tum")
    np.testing.assert_array_equal(tum.timestamps, PATH.timestamps)
    for poses in (tum.poses_se3, file_interface.read_kitti_poses_file(tmp_path / "a.kitti").poses_se3):
        np.testing.assert_allclose(poses, C2W, atol=1e-12)

    images = sorted(pycolmap.Reconstruction(tmp_path / "colmap").images.values(), key=lambda image: image.name)
    np.testing.assert_allclose([image.cam_from_world().inverse().matrix() for image in images], C2W[:, :3], atol=1e-12)
    np.testing.assert_allclose(images[5].camera.calibration_matrix(), K)

    looks_along = -np.array(json.loads((tmp_path / "transforms.json").read_text())["frames"][4]["transform_matrix"])[
        :3, 2
    ]
    np.testing.assert_allclose(looks_along, C2W[4, :3, 2])


@pytest.mark.parametrize("unknown", [[1], [0, 1, 2]])
def test_a_field_of_view_of_zero_means_unknown_intrinsics(tmp_path, unknown):
    encodings = torch.tensor([[0.0, 0, 0, 0, 0, 0, 1, 1, 1]] * 3)
    encodings[unknown, 8] = 0
    sizes = np.array([[64, 96]] * 3)
    trajectory = ClipMetadata(np.arange(3), np.arange(3), sizes, sizes).trajectory(encodings, False)
    for name in NAMES:
        trajectory.save(tmp_path / name)
        assert not np.isinf(Trajectory.load(tmp_path / name).intrinsics).any()
    stored = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)["intrinsics"]
    assert [frame for frame, matrix in enumerate(stored) if matrix is None] == unknown
    assert np.isfinite(pycolmap.Reconstruction(tmp_path / "colmap").images[2].camera.params).all()


def test_scene_cuts_are_kept_or_refused(tmp_path):
    cut = replace(PATH, segments=np.arange(COUNT) // 10)
    for name in ("a.tum", "a.json", "a.npz"):
        cut.save(tmp_path / name)
        np.testing.assert_array_equal(Trajectory.load(tmp_path / name).segments, cut.segments)
    with pytest.raises(ValueError, match="scene cuts"):
        cut.save(tmp_path / "a.kitti")


LINES = [" ".join(f"{value:.9f}" for value in row) for row in tum_rows()]
CLEAN = "\n".join(LINES)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ", "),
        "Walk 2\nTimestamp,TX,TY,TZ,QX,QY,QZ,QW\n" + CLEAN.replace(" ", ",") + "\n,,,,,,,",
        CLEAN.replace(" ", ";").replace(".", ","),
        "# timestamp tx ty tz qw qx qy qz\n"
        + "\n".join(" ".join(np.array(x.split())[[0, 1, 2, 3, 7, 4, 5, 6]]) for x in LINES),
    ],
    ids=range(7),
)
def test_text_is_read_as_people_save_it(tmp_path, text):
    loaded = Trajectory.load(put(tmp_path / "walk.txt", text.encode()))
    np.testing.assert_allclose(loaded.world_from_camera, C2W, atol=1e-8)
    np.testing.assert_allclose(loaded.timestamps, np.arange(COUNT) / 10)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tum", "", "no rows"),
        ("a.tum", CLEAN + "\n1 2 3", "line 24: 3 numbers"),
        ("a.tum", "0 0 oops 0 0 0 0 1\n" + CLEAN, "line 1"),
        ("a.tum", CLEAN.encode("utf-16"), "UTF-8"),
        ("a.json", '{"format_version": 2, "world_from_camera": []}', "version 2"),
        ("a.csv", CLEAN + "\n#REF!,0,0,0,0,0,0,1", "line 24"),
        ("a.tum", CLEAN + "\nnan 0 0 0 0 0 0 1", "pose 24 has no time"),
        ("a.json", "{", "not valid JSON"),
        ("a.npz", b"not an archive", "damaged"),
    ],
    ids=range(9),
)
def test_bad_files_are_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        Trajectory.load(put(tmp_path / name, content))


@pytest.mark.parametrize("path", [PATH, PATH[:1], Trajectory(np.tile(np.eye(4), (5, 1, 1)))], ids=len)
def test_plots_show_something(tmp_path, path):
    path.plot(tmp_path / "path.png", title="$not_math^$")
    assert np.asarray(Image.open(tmp_path / "path.png").convert("L")).std() > 10
