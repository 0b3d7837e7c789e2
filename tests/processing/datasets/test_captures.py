"""Phone captures, lens distortion and excerpts, as they lie on disk."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

import samples
from cambrian_p import CambrianPProcessor, Trajectory, read_posed_clip
from cambrian_p.inference.defaults import NANO
from cambrian_p.processing.datasets.manifest import parse_row
from cambrian_p.processing.datasets.readers import find_posed_clips
from cambrian_p.processing.datasets.undistorting import undistorted
from cambrian_p.recipes.data.examples import Examples
from samples import C2W, COUNT, DEPTH_MM, FX_FY_CX_CY, HEIGHT, PIXELS, QA, W2C, WIDTH, K, put, tum_rows

BARREL = [-0.3, 0.08, 0.002, -0.001]


def record3d(folder, images="rgbd", name="metadata", **more):
    for index in range(COUNT):
        put(folder / f"{images}/{index}.jpg", PIXELS[index])
    poses = tum_rows(C2W * [1, -1, -1, 1])[:, [4, 5, 6, 7, 1, 2, 3]]
    metadata = {"w": WIDTH, "h": HEIGHT, "fps": 60, "K": K.T.ravel().tolist(), "poses": poses.tolist()}
    return put(folder / name, json.dumps(metadata | more)).parent


def record3d_archive(folder):
    return shutil.move(shutil.make_archive(folder, "zip", record3d(folder / "inside")), folder.with_suffix(".r3d"))


def record3d_with_exr(folder):
    put(folder / "depth/0.exr", DEPTH_MM / 1000)
    return record3d(folder, "rgb", "metadata.json", K=[1] * 9, perFrameIntrinsicCoeffs=[FX_FY_CX_CY] * COUNT)


def stray_scanner(folder, version=2):
    """As in the app's files, the first frame has a time below zero, so that players skip it."""
    folder.mkdir(parents=True)
    with av.open(str(folder / "rgb.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=WIDTH, height=HEIGHT, options={"bf": "0"})
        for number, pixels in enumerate([PIXELS[-1], *PIXELS], -1):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    poses = [", ".join(map(str, row[1:])) for row in tum_rows(np.array([np.eye(4), *C2W])).tolist()]
    header, lens = "timestamp, frame, x, y, z, qx, qy, qz, qw", ""
    if version == 2:
        header, lens = header + ", fx, fy, cx, cy, distortion_center_x, distortion_center_y", ", 80, 82, 47, 33, , "
    lines = [header, *(f"{5000 + number / 10}, {number:06d}, {pose}{lens}" for number, pose in enumerate(poses))]
    put(folder / "odometry.csv", "\n".join(lines if version else poses))
    put(folder / "camera_matrix.csv", "\n".join(", ".join(map(str, row)) for row in (K + (version == 2)).tolist()))
    put(folder / "depth/000001.png", DEPTH_MM)
    return folder


CAPTURES = {
    "record3d": record3d,
    "record3d archive": record3d_archive,
    "record3d with depth": record3d_with_exr,
    **{f"stray with depth {n}": lambda folder, n=n: stray_scanner(folder, n) for n in range(3)},
}


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_gives_each_frame_its_own_pose_in_metres(name, tmp_path):
    path = CAPTURES[name](tmp_path / "capture")
    clip = read_posed_clip(path)
    np.testing.assert_allclose(clip.camera_from_world, W2C, atol=1e-9)
    np.testing.assert_allclose(clip.intrinsics, [K] * COUNT)
    for index, frame in zip((0, 11), clip.frames.read([0, 11], lambda _, frame: frame.astype(int)), strict=True):
        assert np.abs(frame - PIXELS).mean((1, 2, 3)).argmin() == index
    assert clip.is_metric and clip.frames.has_clock and str(path) in map(str, find_posed_clips(tmp_path))
    assert "depth" not in name or (clip.depth(0) == 2.5).all()


def test_a_damaged_capture_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"cut\.r3d is damaged"):
        read_posed_clip(put(tmp_path / "cut.r3d", b"PK"))
    with pytest.raises(ValueError, match="23 pictures for its 1 poses"):
        read_posed_clip(record3d(tmp_path / "short", poses=[[0, 0, 0, 1, 0, 0, 0]]))


def distorted_euroc(folder):
    sensor = samples.euroc(folder) / "mav0/cam0/sensor.yaml"
    put(sensor, sensor.read_text() + f"distortion_model: radial-tangential\ndistortion_coefficients: {BARREL}\n")
    return folder


def distorted_colmap(folder):
    put(samples.colmap(folder) / "sparse/0/cameras.txt", f"3 OPENCV 96 64 80 82 47 33 {' '.join(map(str, BARREL))}\n")
    return folder


def distorted_transforms(folder):
    file = samples.transforms(folder) / "transforms.json"
    return put(file, json.loads(file.read_text()) | dict(zip(("k1", "k2", "p1", "p2"), BARREL, strict=True))).parent


def distorted_own(folder):
    (samples.frame_folder(folder) / "poses.tum").unlink()
    Trajectory(C2W, [K] * COUNT, (HEIGHT, WIDTH), distortion=[[*BARREL, 0]] * COUNT).save(folder / "poses.json")
    return folder


@pytest.mark.parametrize("layout", [distorted_euroc, distorted_colmap, distorted_transforms, distorted_own])
def test_training_sees_a_point_where_the_pinhole_labels_put_it(layout, tmp_path):
    clip, point = read_posed_clip(layout(tmp_path)), np.array([0.5, 0.3, 1])
    np.testing.assert_allclose(clip.trajectory().distortion, [[*BARREL, 0]] * COUNT)
    seen = cv2.projectPoints(point, np.zeros(3), np.zeros(3), K, np.array(BARREL))[0].ravel()
    grid = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), -1)
    spot = 255 * np.exp(-np.square(grid - seen).sum(-1) / 3)
    put(clip.frame_paths[0], np.dstack([spot] * 3).astype(np.uint8))

    row = parse_row({"video": str(tmp_path), "poses": str(tmp_path), "messages": QA}, "")
    examples = Examples(CambrianPProcessor.from_pretrained(NANO, known_questions=None))
    (frame,) = (
        examples.prompt(row, False, np.random.default_rng(0)).media[0].source.read([0], lambda _, rgb: rgb[..., 0])
    )
    found, labelled = np.average(grid.reshape(-1, 2), axis=0, weights=frame.ravel()), (K @ point)[:2]
    assert np.linalg.norm(seen - labelled) > 4 and np.linalg.norm(found - labelled) < 0.3


def test_a_clip_without_distortion_keeps_its_frames(tmp_path):
    clip = read_posed_clip(samples.colmap(tmp_path))
    assert undistorted(clip) is clip


@pytest.mark.parametrize("whole_poses", [False, True])
def test_a_kitti_excerpt_may_keep_the_whole_sequences_files(whole_poses, tmp_path):
    folder, poses = samples.kitti(tmp_path), tmp_path / "poses/04.txt"
    put(folder / "times.txt", np.arange(COUNT) ** 1.1)
    for index in (*range(5), *range(12, COUNT)):
        (folder / f"image_2/{index:06d}.png").unlink()
    if not whole_poses:
        put(poses, np.loadtxt(poses)[5:12])
    clip = read_posed_clip(folder)
    np.testing.assert_allclose(clip.camera_from_world, W2C[5:12], atol=1e-9)
    np.testing.assert_allclose(clip.timestamps, np.arange(5, 12) ** 1.1)
