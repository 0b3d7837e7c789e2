import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from test_released import INPUTS, POSED, expected, load

from cambrian_p import CambrianP, Trajectory, read_video
from cambrian_p.cli import main
from cambrian_p.processing.geometry.alignment import join_window, shared_frames
from cambrian_p.processing.geometry.pose_encoding import decode_poses
from cambrian_p.processing.geometry.transforms import inverse
from cambrian_p.processing.video.cuts import with_cuts
from cambrian_p.processing.video.opening import open_video
from samples import walk
from tiny import FIXTURES, VIDEO, frames, tokenise, user

FRAMES = frames(13)
LONG_VIDEO = FIXTURES / "videos" / "h264_bframes_long_gop.mp4"


@pytest.fixture
def facade(checkpoints, family):
    return CambrianP.from_pretrained(checkpoints[family])


def same_path(actual, wanted, tolerance=1e-5):
    np.testing.assert_allclose(actual.world_from_camera, wanted.world_from_camera, atol=tolerance, rtol=0)
    np.testing.assert_array_equal(actual.frame_indices, wanted.frame_indices)
    np.testing.assert_allclose(1 / actual.intrinsics[:, 0, 0], 1 / wanted.intrinsics[:, 0, 0], atol=tolerance)


def pushed(stream, chunks):
    return Trajectory.concatenate([stream.push(chunk) for chunk in chunks])


@pytest.mark.every_family
def test_a_stream_equals_one_forward_pass(facade):
    inputs = facade.processor(videos=FRAMES[:7], num_frames=7)
    with torch.no_grad():
        (offline,) = facade.processor.post_process_poses(facade.model(**inputs), inputs)
    same_path(pushed(facade.stream(window=8, refine=False), FRAMES[:7]), offline)
    same_path(pushed(facade.stream(window=8, refine=False), np.split(FRAMES[:7], [1, 4])), offline)


@pytest.mark.parametrize("is_metric", [False, True])
def test_past_one_window_streaming_still_equals_offline(facade, is_metric):
    facade.model.config.is_metric = is_metric
    stream, other = facade.stream(refine=False), facade.stream(refine=False)
    live = []
    for frame in FRAMES:
        live.append(stream.push(frame))
        other.push(255 - frame)
    offline = facade.poses(FRAMES, all_frames=True, refine=False)
    # A path without a scale has no unit, so 1e-5 is taken of its size.
    tolerance = 1e-5 * (1 if is_metric else max(1, np.abs(offline.positions).max()))
    same_path(Trajectory.concatenate(live), offline, tolerance)
    same_path(stream.trajectory(), offline, tolerance)
    same_path(facade.poses(FRAMES[:9], all_frames=True, stream=True, refine=False), offline[:9], tolerance)


def test_without_float32_rounding_a_path_without_a_scale_agrees_absolutely(facade):
    facade.model.language_model.set_experts_implementation("eager")  # the grouped kernel has no float64
    facade.model.double().config.is_metric = False
    same_path(pushed(facade.stream(refine=False), FRAMES), facade.poses(FRAMES, all_frames=True, refine=False))


def test_a_question_gets_the_offline_answer_and_leaves_no_trace(facade, monkeypatch):
    stream = facade.stream(fit="stretch", refine=False)
    poses = [stream.push(FRAMES[:3])]
    inputs = tokenise(facade.processor, user(FRAMES[:3], "Where?"))
    tokens = facade.model.generate(**inputs, do_sample=False, max_new_tokens=5)[0, inputs["input_ids"].shape[1] :]
    with monkeypatch.context() as patch:
        patch.setattr(facade.model, "encode", pytest.fail)
        answer = stream.ask(["Where?", "What?"], max_new_tokens=5)
    assert (answer[0], answer.frame_indices) == (
        facade.processor.decode(tokens, skip_special_tokens=True).strip(),
        [0, 1, 2],
    )

    poses.append(stream.push(FRAMES[3:11]))
    answer = stream.ask("Where?", max_new_tokens=5)
    assert list(answer) == list(
        facade.ask(facade.processor.clip(FRAMES, indices=answer.frame_indices), "Where?", None, 5)
    )
    poses.append(stream.push(FRAMES[11:]))
    same_path(
        Trajectory.concatenate(poses), pushed(facade.stream(fit="stretch", refine=False), np.split(FRAMES, [3, 11])), 0
    )


def test_a_long_stream_keeps_few_frames_evenly_spread(checkpoints):
    stream = CambrianP.from_pretrained(checkpoints["smolvlm"]).stream(window=6, refine=False)
    for count in range(23, 300, 23):
        stream.push(frames(23, count))
        indices = stream.ask("Where?", max_new_tokens=1).frame_indices
        assert (len(indices), indices[0], indices[-1]) == (6, 0, count - 1)
        assert np.diff(indices).max() < 2 * count / 5
        assert len(stream._kept) <= 12
        assert len(stream.window.prefix) < 400


@pytest.mark.parametrize("name", POSED)
def test_released_heads_stream_as_the_authors_recompute(name):
    tensors, video = expected(name)[1], read_video(INPUTS / "frames_crop").frames
    wanted = inverse(decode_poses(tensors["stream_recomputed.pose_encodings"][-1].double().numpy())[0])
    for chunks in (video, [video]):
        stream = CambrianP(*load(name)).stream(refine=False)
        np.testing.assert_allclose(pushed(stream, chunks).world_from_camera, wanted, atol=1e-4)
        np.testing.assert_allclose(stream.trajectory().world_from_camera, tensors["pose.camera_to_world"], atol=1e-4)


@given(st.integers(0, 2**31), st.sampled_from([3, 8, 16]))
def test_fifty_exact_windows_join_into_the_true_path(seed, length):
    rng, truth = np.random.default_rng(seed), walk(800, seed)
    truth[20:60] = truth[20]  # standing still
    truth[60:110, :3, 3] = truth[20, :3, 3]  # turning on the spot
    truth[130:170, :3, 3] = truth[130, :3, 3] + np.arange(40)[:, None] * [0.1, 0, 0]  # a straight line

    path, frames_in = np.full_like(truth, np.nan), list(range(length))
    path[frames_in] = truth[frames_in]
    for _ in range(50 * (1 + 3 * (length == 3))):
        shared = [frames_in[position] for position in shared_frames(path[frames_in], is_metric=False)]
        frames_in = shared + list(range(shared[-1] + 1, shared[-1] + 1 + length - len(shared)))
        own_world = np.eye(4)
        own_world[:3] = np.column_stack([Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)])
        window = own_world @ truth[frames_in]
        window[:, :3, 3] *= rng.uniform(0.2, 5)
        path[frames_in[len(shared) :]] = join_window(path[shared], window, is_metric=False)[len(shared) :]
    assert frames_in[-1] > 170
    np.testing.assert_allclose(path[: frames_in[-1] + 1], truth[: frames_in[-1] + 1], atol=1e-5, rtol=0)


def test_frames_too_far_apart_are_bridged(checkpoints):
    facade = CambrianP.from_pretrained(checkpoints["smolvlm"])
    facade.model.config.trained_spacing = 0.1
    dense = facade.poses(VIDEO, all_frames=True, refine=False)
    same_path(facade.poses(VIDEO, 3, refine=False), dense[[0, 11, 22]], 0)
    same_path(facade.ask(VIDEO, "Where?", 3, 1, poses=True, refine=False).trajectory, dense[[0, 11, 22]], 0)


def test_a_rate_follows_true_times(checkpoints):
    path = CambrianP.from_pretrained(checkpoints["smolvlm"]).poses(
        FIXTURES / "videos" / "vfr.mp4", fps=1, cuts=False, refine=False
    )
    np.testing.assert_allclose(path.timestamps, range(9), atol=0.005)


def find_cuts(source):
    return [index for index, is_cut in with_cuts(source, range(len(source)), lambda index, _: index) if is_cut]


@pytest.mark.slow
def test_real_cuts_are_found_and_marked(real_data, checkpoints, tmp_path):
    bikes, cuts = real_data / "videos/bikes_scene_cuts.mp4", [30, 76, 137, 187, 242]
    assert find_cuts(open_video(bikes)) == cuts
    assert find_cuts(open_video(real_data / "videos/indoor_walkthrough_hololens.mp4")) == []

    command = ["pose", str(bikes), "--model", str(checkpoints["smolvlm"]), "--fps", "5", "--out"]
    assert main([*command, str(tmp_path / "cut.json")]) == 0
    path = Trajectory.load(tmp_path / "cut.json")
    assert path.segments.tolist() == np.searchsorted(cuts, path.frame_indices, "right").tolist()
    assert main([*command, str(tmp_path / "cut.kitti")]) == 0
    assert len(Trajectory.load(tmp_path / "cut-2.kitti")) == (path.segments == 1).sum()
    assert main([*command, str(tmp_path / "whole.tum"), "--no-cuts"]) == 0
    assert not Trajectory.load(tmp_path / "whole.tum").segments.any()


def test_a_killed_run_leaves_a_valid_file_under_another_name(checkpoints, tmp_path):
    out, fragment = tmp_path / "walk.json", tmp_path / "walk.unfinished.json"
    command = [
        sys.executable,
        "-m",
        "cambrian_p",
        "pose",
        LONG_VIDEO,
        "--all-frames",
        "--stream",
        "--no-refine",
        "--out",
        out,
    ]
    with subprocess.Popen([*command, "--model", checkpoints["siglip_qwen"]]) as process:
        while not fragment.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not out.exists()
    indices = Trajectory.load(fragment).frame_indices.tolist()
    assert indices == list(range(len(indices)))
    assert 0 < len(indices) < 600
