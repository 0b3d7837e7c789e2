"""Other programs' trajectory and calibration files give the right poses for the right frames, or a message."""

import shutil

import av
import numpy as np
import pandas as pd
import pycolmap
import pytest
from test_eval_pose import run

import samples
from cambrian_p import Trajectory, read_posed_clip
from cambrian_p.cli import main
from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.processing.datasets.readers import find_posed_clips
from cambrian_p.processing.geometry.transforms import OPENCV_FROM_OPENGL
from samples import C2W, COUNT, FX_FY_CX_CY, PIXELS, W2C, K, copy_video, put, tum_rows, walk

T, X, Y, Z, QX, QY, QZ, QW = np.array(tum_rows()).T
XYZW, WXYZ, EPOCH, NUMBERS = [X, Y, Z, QX, QY, QZ, QW], [X, Y, Z, QW, QX, QY, QZ], 1.5e9, np.arange(COUNT)
NANOSECONDS = [f"{1_500_000_000 * 10**9 + number * 10**8}" for number in range(COUNT)]
ZEROS, BLANK = np.zeros(COUNT), [""] * COUNT
ROWS, COLUMNS = C2W.reshape(COUNT, 16).T, C2W.swapaxes(1, 2).reshape(COUNT, 16).T


def text(header, columns, separator=" "):
    lines = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "\n".join([header, *lines] if header else lines) + "\n"


def ros(part, axes):
    return ",".join(f"field.pose.{part}.{axis}" for axis in axes)


TABLE = pd.DataFrame(dict(zip(["time", "x", "y", "z", "qw", "qx", "qy", "qz"], [T, *WXYZ], strict=True)))
READABLE = {
    "ORB-SLAM3": (text("", [[f"{time}.000000" for time in NANOSECONDS], *XYZW]), EPOCH),
    "nanoseconds from zero": (text("", [NUMBERS * 10**8, *XYZW]), 0),
    "milliseconds": (text("", [(T + EPOCH) * 1e3, *XYZW]), EPOCH),
    "nanoseconds and xyzw": (text("#timestamp [ns],x,y,z,q_x,q_y,q_z,q_w", [NANOSECONDS, *XYZW], ","), EPOCH),
    "px": (text("timestamp,px,py,pz,qw,qx,qy,qz", [T, *WXYZ], ","), 0),
    "a unit": (text("# timestamp(s) tx ty tz qw qx qy qz", [T, *WXYZ]), 0),
    "spaced units": (
        text("# time [us] x [mm] y [mm] z [mm] qw qx qy qz", [T * 1e6, *np.multiply(WXYZ[:3], 1e3), *WXYZ[3:]]),
        0,
    ),
    "a lead-in": (text("# Format: t x y z q0 q1 q2 q3\n# ------", [T, *WXYZ]), 0),
    "a comment": (text("Walk 3 # time, position, quaternion (w, x, y, z)", [T, *WXYZ]), 0),
    "a coloured header": (text("\x1b[31m# t x y z qw qx qy qz\x1b[0m", [T, *WXYZ]), 0),
    "OpenVINS": (text("# timestamp(s) tx ty tz qx qy qz qw Pr11 Pr12", [T, *XYZW, ZEROS, ZEROS]), 0),
    "VINS-Mono": (text("", [NANOSECONDS, *WXYZ, ZEROS, ZEROS, ZEROS, BLANK], ","), EPOCH),
    "EuRoC": (text("", [NANOSECONDS, *WXYZ, *[ZEROS] * 9], ","), EPOCH),
    "ROS": (
        text(
            f"%time,field.header.seq,field.header.stamp,field.header.frame_id,"
            f"{ros('position', 'xyz')},{ros('orientation', 'xyzw')}",
            [ZEROS, NUMBERS, NANOSECONDS, ["world"] * COUNT, *XYZW],
            ",",
        ),
        EPOCH,
    ),
    "ROS 2": (text("sec,nanosec,x,y,z,qx,qy,qz,qw", [NUMBERS // 10, NUMBERS % 10 * 10**8, *XYZW], ","), 0),
    "Aria": (
        text(
            "graph_uid,tracking_timestamp_us,tx_world_device,ty_world_device,tz_world_device,qx_world_device,"
            "qy_world_device,qz_world_device,qw_world_device,device_linear_velocity_x_device,gravity_x_world",
            [["a1-b2"] * COUNT, NUMBERS * 10**5, *XYZW, ZEROS, ZEROS],
            ",",
        ),
        0,
    ),
    "a spreadsheet": (
        text(
            "Time\tPosition X\tPosition Y\tPosition Z\tRotation W\tRotation X\tRotation Y\tRotation Z", [T, *WXYZ], "\t"
        ),
        0,
    ),
    "camel case": (text("Timestamp;PosX;PosY;PosZ;RotW;RotX;RotY;RotZ", [T, *WXYZ], ";").replace(".", ","), 0),
    "pandas": (TABLE.to_csv(), 0),
    "pandas with tabs": (TABLE.to_csv(sep="\t"), 0),
    "pandas with dates": (TABLE.assign(time=pd.to_datetime(list(map(int, NANOSECONDS)))).to_csv(index=False), EPOCH),
    "pandas without names": (pd.DataFrame(tum_rows()).to_csv(), 0),
    "pandas without names or index": (pd.DataFrame(tum_rows()).to_csv(index=False), 0),
    "quoted decimal commas": (text("", [[f'"{x}"'.replace(".", ",") for x in one] for one in [T, *XYZW]], ","), 0),
    "a time and a matrix": (text("", [T, *ROWS]), 0),
    "a time and three rows": (text("", [T, *ROWS[:12]]), 0),
    "a named matrix": (text("t r11 r12 r13 tx r21 r22 r23 ty r31 r32 r33 tz", [T, *ROWS[:12]]), 0),
    "by columns": (text("", COLUMNS), None),
    "three rows by columns": (text("", np.delete(COLUMNS, [3, 7, 11, 15], 0)), None),
    "stacked": (text("", C2W.reshape(-1, 4).T), None),
    "no time": (text("qw qx qy qz x y z", [QW, QX, QY, QZ, X, Y, Z]), None),
}


@pytest.mark.parametrize("name", READABLE)
def test_other_programs_tables_give_the_same_path(tmp_path, name):
    content, start = READABLE[name]
    path = Trajectory.load(put(tmp_path / "path.txt", content))
    np.testing.assert_allclose(path.world_from_camera, C2W, atol=1e-9)
    np.testing.assert_allclose(path.timestamps, NUMBERS if start is None else start + T, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text("", [NANOSECONDS, *WXYZ], ","), "qx qy qz qw .* or qw qx qy qz .* names the columns"),
        ("0 0 0 0 1 0 0 0\n" + text("", [T + 1, *WXYZ]), "qx qy qz qw .* or qw qx qy qz"),
        (text("", XYZW), "7 numbers .* names the columns"),
        (text("", [NUMBERS, T, *XYZW]), "9 numbers"),
        (text("", [T * 1e6, *XYZW]), "give their unit"),
        (text("", [T, QX, QY, QZ, QW, X, Y, Z]), "no unit quaternion"),
        (text("t x y z roll pitch yaw", [T, *XYZW[:6]]), "angles are not read"),
        (text("t gt_pos_x est_pos_x y z qx qy qz qw", [T, X, *XYZW]), "two poses"),
        (text("", 2 * ROWS[:12]), "scaled"),
        (text("t,x,y,z,qx,qy,qz,qw", [T, *XYZW[:6], BLANK], ","), "empty column"),
    ],
    ids=range(10),
)
def test_what_is_ambiguous_or_wrong_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"path.txt.*{message}"):
        Trajectory.load(put(tmp_path / "path.txt", content))


def test_a_transposed_pose_is_refused_in_json_too(tmp_path):
    with pytest.raises(ValueError, match="transposed"):
        Trajectory.load(put(tmp_path / "a.json", {"world_from_camera": C2W.swapaxes(1, 2).tolist()}))


STRAY_HEADER = "timestamp, frame, x, y, z, qx, qy, qz, qw"
STRAY = [T + 5000, [f"{number:06d}" for number in NUMBERS], *XYZW]


def test_stray_scanners_odometry_gives_poses_and_intrinsics(tmp_path):
    header = f"{STRAY_HEADER}, fx, fy, cx, cy, distortion_center_x, distortion_center_y"
    content = text(header, [*STRAY, *(ZEROS + value for value in FX_FY_CX_CY), BLANK, BLANK], ", ")
    clip = read_posed_clip(copy_video(tmp_path / "rgb.mp4"), put(tmp_path / "odometry.csv", content))
    np.testing.assert_allclose(clip.camera_from_world, W2C, atol=1e-9)
    np.testing.assert_allclose(clip.intrinsics, [K] * COUNT)


def test_a_frame_that_an_edit_list_hides_takes_its_pose_with_it(tmp_path):
    with av.open(str(tmp_path / "rgb.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=96, height=64, options={"bf": "0"})
        for number, pixels in enumerate(PIXELS):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number - 1
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    clip = read_posed_clip(tmp_path / "rgb.mp4", put(tmp_path / "odometry.csv", text(STRAY_HEADER, STRAY, ", ")))
    assert clip.frame_indices.tolist() == list(range(COUNT - 1))
    np.testing.assert_allclose(clip.camera_from_world, W2C[1:], atol=1e-9)


def colmap_run(folder, rows, name="{:03d}.jpg", camera="PINHOLE 96 64 80 82 47 33"):
    poses = np.array(tum_rows(W2C))[:, [7, 4, 5, 6, 1, 2, 3]]
    put(folder / "cameras.txt", f"1 {camera}\n")
    put(folder / "images.txt", "".join(f"{r + 1} {' '.join(map(str, poses[r]))} 1 {name.format(r)}\n\n" for r in rows))
    put(folder / "points3D.txt", "")
    return folder


@pytest.mark.parametrize(
    "model", [one for one in pycolmap.CameraModelId.__members__.values() if int(one) >= 0], ids=str
)
def test_every_camera_model_of_colmap_is_read(tmp_path, model):
    camera = pycolmap.Camera.create_from_model_id(1, model, 80.0, 96, 64)
    folder = colmap_run(tmp_path / "text", NUMBERS, camera=f"{model.name} 96 64 {' '.join(map(str, camera.params))}")
    pycolmap.Reconstruction(folder).write_binary(tmp_path)
    is_wide = "FISHEYE" in model.name or model.name in ("EUCM", "EQUIRECTANGULAR")
    for path in map(Trajectory.load, (folder, tmp_path, folder / "images.txt")):
        np.testing.assert_allclose(path.world_from_camera, C2W, atol=1e-9)
        np.testing.assert_allclose(path.intrinsics[0], np.nan if is_wide else camera.calibration_matrix())


def test_colmap_runs_are_compared_on_the_images_that_they_share(tmp_path, capsys):
    first = colmap_run(tmp_path / "a", np.delete(NUMBERS, [2, 5, 9]))
    second = colmap_run(tmp_path / "b/0", np.delete(NUMBERS, [11, 14, 20]), "{:03d}.png")
    errors = run(capsys, "trajectory", first, second.parent)
    assert (errors["poses"], errors["ate"]) == (COUNT - 6, pytest.approx(0, abs=1e-9))
    assert main(["eval", "trajectory", str(first), str(colmap_run(tmp_path / "c", NUMBERS[3:], "other{}.png"))]) == 1
    assert "share 0 images" in capsys.readouterr().err


def transforms(path, rows, first, name="frame_{:06d}.png"):
    poses = C2W @ OPENCV_FROM_OPENGL
    frames = [{"file_path": f"images/{name.format(r + first)}", "transform_matrix": poses[r].tolist()} for r in rows]
    return put(path, {"frames": frames})


@pytest.mark.parametrize("name", ["frame_{:06d}.png", "frame_{:05d}.jpg", "{}.jpg"])
@pytest.mark.parametrize(("first", "missing"), [(1, []), (0, []), (1, [0, 4]), (0, [4, COUNT - 1])])
def test_numbered_images_land_on_their_frames(tmp_path, capsys, first, missing, name):
    rows = np.delete(NUMBERS, missing)
    file = transforms(tmp_path / "transforms.json", rows, first, name)
    clip = read_posed_clip(copy_video(tmp_path / "walk.mp4"), file)
    assert clip.frame_indices.tolist() == rows.tolist()
    np.testing.assert_allclose(clip.camera_from_world, W2C[rows], atol=1e-9)
    Trajectory(C2W).save(tmp_path / "truth.json")
    assert run(capsys, "trajectory", tmp_path / "truth.json", file)["ate"] < 1e-9


@pytest.mark.parametrize(("rows", "message"), [(NUMBERS[:-1], "from 0 or from 1"), (NUMBERS[:5], "numbered otherwise")])
def test_numbers_that_could_be_of_other_frames_are_refused(tmp_path, rows, message):
    with pytest.raises(ValueError, match=f"{message}.*frame_index"):
        read_posed_clip(copy_video(tmp_path / "walk.mp4"), transforms(tmp_path / "transforms.json", rows, 1))


def test_named_images_land_on_their_files(tmp_path):
    for number, pixels in enumerate(PIXELS):
        put(tmp_path / f"images/frame_{number + 1:06d}.png", pixels)
    clip = read_posed_clip(tmp_path / "images", transforms(tmp_path / "cameras.json", NUMBERS[3:9], 1))
    assert clip.frame_indices.tolist() == NUMBERS[3:9].tolist()


@pytest.fixture
def posed(tmp_path):
    return copy_video(tmp_path / "walk.mp4"), put(tmp_path / "walk.tum", tum_rows())


@pytest.mark.parametrize(
    "content",
    [
        "# fx cx fy cy\n80 47 82 33",
        "Width,Height,CX,CY,FX,FY\n96,64,47,33,80,82",
        "%YAML:1.0\nCamera.fx: 80\nCamera.cx: 47\nCamera.fy: 82.0\nCamera.cy: 33\nCamera.k1: 0.1",
        '{"fl_x": 80, "fl_y": 82, "cx": 47, "cy": 33}',
        "80 0 47 0\n0 82 33 0\n0 0 1 0\n0 0 0 1",
    ],
    ids=range(5),
)
def test_a_calibrations_names_decide_its_order(tmp_path, posed, content):
    np.testing.assert_allclose(read_posed_clip(*posed, intrinsics=put(tmp_path / "K.txt", content)).intrinsics[0], K)


@pytest.mark.parametrize(
    ("intrinsics", "message"),
    [
        (K.T.tolist(), "transposed"),
        ([0.83, 1.28, 0.49, 0.52], "normalised"),
        ([800, 820, 470, 330], "centre at"),
        ([40, 41, 23.5, 16.5], "centre at"),
        ([80, 47, 80, 33], "look like fx cx fy cy"),
    ],
    ids=range(5),
)
def test_intrinsics_that_are_not_of_these_frames_are_refused(posed, capsys, intrinsics, message):
    with pytest.raises(ValueError, match=message):
        read_posed_clip(*posed, intrinsics=intrinsics)
    assert main(["pose", str(posed[0]), "--model", "absent", "--intrinsics", *map(str, np.ravel(intrinsics))]) == 1
    assert message in capsys.readouterr().err


def test_one_of_two_paths_beside_a_video_is_never_picked(tmp_path, posed):
    put(tmp_path / "walk.txt", "A walk through the house.")
    Trajectory(C2W, [K] * COUNT).save(tmp_path / "walk.json")
    np.testing.assert_allclose(read_posed_clip(posed[0]).intrinsics[0], K)
    Trajectory(walk(seed=1)).save(tmp_path / "walk.json")
    for path in (posed[0], tmp_path):
        with pytest.raises(ValueError, match=r"walk.json and .*walk.tum are different paths"):
            read_posed_clip(path)


def test_a_posed_video_hides_no_sequence_below_it(tmp_path, posed):
    below = [samples.scannet_raw(tmp_path / "scans/scene0"), samples.frame_folder(tmp_path / "shot")]
    assert list(find_posed_clips(tmp_path)) == [posed[0], *below]


def test_a_preview_does_not_take_the_place_of_a_folders_frames(tmp_path):
    folder = samples.frame_folder(tmp_path / "shot")
    shutil.copy(samples.VIDEO.parents[2] / "videos/h264.mkv", folder / "preview.mkv")
    assert len(read_posed_clip(folder).frame_paths) == COUNT


@pytest.mark.parametrize("layout", ["scannet_raw", "kitti", "euroc", "vipe", "wai", "colmap", "mixed_manifest"])
def test_eval_trajectory_takes_what_training_does(tmp_path, capsys, layout):
    truth = getattr(samples, layout)(tmp_path / "data")
    if layout == "mixed_manifest":
        truth = put(truth, truth.read_text().splitlines()[0]).parent
    clip = read_posed_clip(tmp_path / "data/walk.mp4" if layout == "mixed_manifest" else truth)
    clip.trajectory()[::3].save(tmp_path / "estimate.json")
    errors = run(capsys, "trajectory", truth, tmp_path / "estimate.json")
    assert (errors["poses"], errors["ate"]) == (len(clip.frame_indices[::3]), pytest.approx(0, abs=1e-9))


def test_a_file_without_numbers_is_not_taken_for_the_first_frames(tmp_path, capsys):
    whole, some = Trajectory(C2W), Trajectory(C2W)[::3]
    for name, path in (("whole.kitti", whole), ("some.json", some), ("whole.json", whole), ("some.kitti", some)):
        path.save(tmp_path / name)
    assert run(capsys, "trajectory", tmp_path / "whole.kitti", tmp_path / "some.json")["ate"] < 1e-9
    assert main(["eval", "trajectory", str(tmp_path / "whole.json"), str(tmp_path / "some.kitti")]) == 1


def test_eval_pose_takes_a_manifests_clips_once_each(tmp_path, capsys):
    samples.mixed_manifest(tmp_path)
    options = "--model", "nano", "--no-refine", "--out", tmp_path / "results.json"
    scored = run(capsys, "pose", "any", tmp_path, *options)["sequences"]
    assert {name: one["offline"]["poses"] for name, one in scored.items()} == {"walk.mp4": COUNT, "walk.mp4 (2)": 3}


@pytest.mark.parametrize("seed", range(8))
def test_a_still_estimate_has_no_negative_scale(seed):
    still = np.tile(walk(5, seed)[-1], (COUNT, 1, 1))
    still[:, :3, 3] += 1e-16 * np.random.default_rng(seed).normal(size=(COUNT, 3))
    errors = compare_poses(C2W, still)
    assert (errors.scale, errors.status) == (1, "still")
    assert errors.ate == pytest.approx(np.sqrt(C2W[:, :3, 3].var(0).sum()))
