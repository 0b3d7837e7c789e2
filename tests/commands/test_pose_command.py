"""Refining as the default of `pose`, `ask --poses` and `poses()`, and the files that they write."""

import json
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from cambrian_p import CambrianP, Trajectory, read_posed_clip, read_video
from cambrian_p.cli import main
from footage import encode, relative_ate, walk

COMMAND = Path(sys.executable).with_name("cambrian-p")


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("video") / "walk.mp4", walk()[0])


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """One is larger, one was taken on its side, and one is stored on its side with an EXIF tag that says so."""
    folder = tmp_path_factory.mktemp("photographs")
    for number, frame in enumerate(walk()[0][:20]):
        image, exif = Image.fromarray(frame), Image.Exif()
        if number == 5:
            image = image.resize((480, 360))
        if number in (9, 13):
            image = image.rotate(90, expand=True)
        if number == 13:
            exif[274] = 6
        image.save(folder / f"IMG_{number + 98}.JPG", quality=97, exif=exif)
    return folder


def pose(*arguments):
    return main(["pose", *map(str, arguments)])


def reprojection_error(folder):
    model = pycolmap.Reconstruction(folder / "sparse/0")
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()


def test_the_command_needs_only_a_video_and_equals_python(video, nano, tmp_path):
    run = subprocess.run([COMMAND, "pose", video], capture_output=True, text=True, check=True)
    assert run.stderr == "Found 31 poses, at an arbitrary scale; 31 of 31 are measured from the pixels\n"
    (tmp_path / "printed.tum").write_text(run.stdout)
    printed, path = Trajectory.load(tmp_path / "printed.tum"), nano.poses(video)
    np.testing.assert_allclose(printed.world_from_camera, path.world_from_camera, atol=1e-4)
    np.testing.assert_allclose(path.world_from_camera[0], np.eye(4), atol=1e-12)
    assert relative_ate(walk()[1], path) < 0.01


def test_a_mistake_in_the_models_process_is_one_line(video, tmp_path):
    command = [COMMAND, "pose", video, "--model", tmp_path, "--out", tmp_path / "a.tum"]
    run = subprocess.run(command, capture_output=True, text=True)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and "has no config.json" in line and not any(tmp_path.iterdir())


def test_chosen_frames_are_those_of_the_whole_path(video, nano):
    whole, some = nano.poses(video), nano.poses(video, 4)
    assert some.frame_indices.tolist() == [0, 10, 20, 30]
    np.testing.assert_allclose(some.world_from_camera, whole.world_from_camera[::10], atol=1e-9)
    asked = nano.ask(video, "Which way did the camera turn?", poses=True).trajectory
    np.testing.assert_allclose(asked.world_from_camera, whole.world_from_camera, atol=1e-9)


def test_unrefined_nano_keeps_its_unit_across_windows_and_claims_no_metres(video, nano, tmp_path):
    assert pose(video, "--no-refine", "--all-frames", "--out", tmp_path / "a.json") == 0
    path = Trajectory.load(tmp_path / "a.json")
    assert not path.is_metric and not path.is_measured.any()
    in_metres = CambrianP.from_pretrained("nano")
    in_metres.model.config.update({"is_metric": True, "has_steady_scale": False})
    expected = in_metres.poses(video, all_frames=True, refine=False)
    np.testing.assert_array_equal(path.world_from_camera, expected.world_from_camera)
    output = nano.model.generate(
        **nano.processor(text="Which way did the camera turn?", videos=video), output_poses=True, max_new_tokens=1
    )
    assert output.is_metric is False


def test_a_model_without_a_head_takes_the_path_from_nano_and_says_so(video, backbones, tmp_path):
    ask = [
        "ask",
        video,
        "Where?",
        "--model",
        backbones["smolvlm"],
        "--max-new-tokens",
        "2",
        "--poses",
        tmp_path / "p.json",
    ]
    assert main([*map(str, ask), "--no-refine"]) == 1
    run = subprocess.run([COMMAND, *ask], capture_output=True, text=True, check=True)
    assert "no pose head, so the path comes from nano, refined" in run.stderr
    assert relative_ate(walk()[1], Trajectory.load(tmp_path / "p.json")) < 0.01


def test_a_cut_starts_a_segment_but_darkness_and_repeated_frames_do_not(nano, tmp_path):
    first, second = walk(101, fps=30)[0].copy(), walk(103, fps=30)[0][np.arange(60) // 2 * 2]
    first[30:50] = 0
    path = nano.poses(encode(tmp_path / "edited.mp4", np.concatenate([first, second]), fps=30))
    assert path.segments.tolist() == [0] * len(first) + [1] * len(second)
    assert np.flatnonzero(~path.is_measured).tolist() == list(range(30, 50))
    assert "not measured" in [text.get_text() for text in path.plot().axes[0].get_legend().texts]


@pytest.mark.parametrize("name", ["a.json", "a.npz"])
def test_what_refining_knows_is_saved(photographs, nano, tmp_path, name):
    path = nano.poses(photographs)
    path = replace(path, is_measured=np.arange(len(path)) % 3 > 0)
    path.save(tmp_path / name)
    loaded = Trajectory.load(tmp_path / name)
    for field in ("is_measured", "distortion", "frame_names", "frame_sizes_hw"):
        np.testing.assert_array_equal(getattr(loaded, field), getattr(path, field))
    assert photographs.name.encode() not in (tmp_path / name).read_bytes()


def test_known_intrinsics_come_from_numbers_or_a_file(video, tmp_path):
    (tmp_path / "K.txt").write_text("301 0 160\n0 302 120\n0 0 1\n")
    for words in (["301,302,160,120"], [tmp_path / "K.txt"]):
        assert pose(video, "--out", tmp_path / "a.json", "--intrinsics", *words, "--distortion", "-0.01", "0") == 0
        path = Trajectory.load(tmp_path / "a.json")
        np.testing.assert_allclose(path.intrinsics[0], [[301, 0, 160], [0, 302, 120], [0, 0, 1]])
        np.testing.assert_allclose(path.distortion[0], [-0.01, 0, 0, 0, 0], atol=1e-12)


def test_a_scene_is_whole_and_agrees_with_its_pictures(video, tmp_path):
    scene = tmp_path / "scene"
    assert pose(video, "--scene", scene, "--out", tmp_path / "a.json") == 0
    model, path = pycolmap.Reconstruction(scene / "sparse/0"), Trajectory.load(tmp_path / "a.json")
    assert (model.num_cameras(), model.num_reg_images()) == (1, 31) and model.num_points3D() > 300
    assert reprojection_error(scene) < 0.5

    transforms = json.loads((scene / "transforms.json").read_text())
    images = sorted(model.images.values(), key=lambda image: image.name)
    assert [frame["file_path"] for frame in transforms["frames"]] == [f"images/{image.name}" for image in images]
    assert sorted(file.name for file in (scene / "images").iterdir()) == [image.name for image in images]
    assert [transforms[key] for key in ("fl_x", "fl_y", "cx", "cy", "k1", "k2", "p1", "p2")] == list(
        model.cameras[1].params
    )
    np.testing.assert_allclose([image.projection_center() for image in images], path.positions, atol=1e-9)
    np.testing.assert_allclose(
        Trajectory.load(scene / "transforms.json").world_from_camera, path.world_from_camera, atol=1e-9
    )

    pixels = np.asarray(Image.open(scene / "images" / images[7].name), int)
    assert np.abs(pixels - read_video(video, indices=[7]).frames[0]).mean() < 2
    seen = images[7].get_observation_points2D()
    colours = [pixels[int(one.xy[1]), int(one.xy[0])] - model.points3D[one.point3D_id].color for one in seen]
    assert np.median(np.abs(colours)) < 8
    cloud = pycolmap.Reconstruction()
    cloud.import_PLY(scene / transforms["ply_file_path"])
    np.testing.assert_allclose(cloud.points3D[5].xyz, model.points3D[5].xyz, rtol=1e-6)
    np.testing.assert_array_equal(cloud.points3D[5].color, model.points3D[5].color)


def test_photographs_keep_their_names_and_sizes(photographs, tmp_path):
    scene, names = tmp_path / "scene", [f"IMG_{number}.JPG" for number in range(98, 118)]
    assert pose(photographs, "--scene", scene, "--out", tmp_path / "transforms.json") == 0
    model = pycolmap.Reconstruction(scene / "sparse/0")
    assert {image.name for image in model.images.values()} == set(names) and reprojection_error(scene) < 0.6
    for image in model.images.values():
        assert Image.open(scene / "images" / image.name).size == (image.camera.width, image.camera.height)
        assert image.num_points3D > 30
    assert (scene / "images" / names[0]).read_bytes() == (photographs / names[0]).read_bytes()

    frames = json.loads((tmp_path / "transforms.json").read_text())["frames"]
    assert [(tmp_path / frame["file_path"]).resolve() for frame in frames] == [photographs / name for name in names]
    assert [(frames[row]["w"], frames[row]["h"]) for row in (0, 5, 9, 13)] == [
        (320, 240),
        (480, 360),
        (240, 320),
        (320, 240),
    ]


@pytest.mark.parametrize("name", ["transforms.json", "colmap"])
def test_an_export_of_some_photographs_reads_back_onto_the_right_ones(photographs, tmp_path, name):
    assert pose(photographs, "--no-refine", "--frames", "3", "--out", tmp_path / name) == 0
    assert read_posed_clip(photographs, tmp_path / name).frame_indices.tolist() == [0, 9, 19]
    assert "IMG_107.JPG" in (tmp_path / name / "images.txt" if name == "colmap" else tmp_path / name).read_text()


def test_a_scene_is_refused_where_it_would_destroy_or_make_up_something(video, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("precious")
    still, new = encode(tmp_path / "still.mp4", walk()[0][[0] * 5]), tmp_path / "new"
    for arguments, message in [
        ([video, "--scene", tmp_path / "mine"], "exists already"),
        ([video, "--scene", new, "--no-refine"], "come from refining"),
        ([video, "--scene", new, "--out", new / "a.tum"], "is inside"),
        ([video, "--no-refine", "--intrinsics", "300,300,160,120"], "Only a refined path"),
        ([still, "--scene", new], "no two frames show depth"),
    ]:
        assert pose(*arguments) == 1 and message in capsys.readouterr().err
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["mine", "notes.txt", "still.mp4"]


def test_a_glb_has_the_path_and_a_camera_that_looks_along_it(tmp_path):
    truth = walk()[1]
    truth.save(tmp_path / "a.glb")
    content = (tmp_path / "a.glb").read_bytes()
    magic, version, length, json_length = struct.unpack_from("<4sIII", content)
    assert (magic, version, length) == (b"glTF", 2, len(content))
    document, buffer = json.loads(content[20 : 20 + json_length]), content[28 + json_length :]

    def array(number):
        view = document["bufferViews"][document["accessors"][number]["bufferView"]]
        return np.frombuffer(buffer, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(len(truth), -1)

    (animation,), y_up = document["animations"], [1, -1, -1]
    samplers = {one["target"]["path"]: animation["samplers"][one["sampler"]] for one in animation["channels"]}
    line = array(document["meshes"][0]["primitives"][0]["attributes"]["POSITION"])
    for positions in (line, array(samplers["translation"]["output"])):
        np.testing.assert_allclose(positions, truth.positions * y_up, atol=1e-6)
    np.testing.assert_allclose(array(samplers["rotation"]["input"])[:, 0], truth.timestamps, atol=1e-6)
    looks_along = Rotation.from_quat(array(samplers["rotation"]["output"])).apply([0, 0, -1])
    np.testing.assert_allclose(looks_along, truth.world_from_camera[:, :3, 2] * y_up, atol=1e-6)
    assert np.tan(document["cameras"][0]["perspective"]["yfov"] / 2) == pytest.approx(120 / truth.intrinsics[0, 1, 1])
