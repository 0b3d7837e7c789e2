"""Faults that users of neighbouring projects reported, where no other test covers them. Each test names its report."""

import json
import re
import weakref

import numpy as np
import pycolmap
import pytest
import torch
from test_eval_qa import SMALL, vsibench
from test_video import EXPECTED, VIDEOS, encode, shown_index

import samples
import tiny
from cambrian_p import CambrianP, CambrianPTrainer, Trajectory, read_posed_clip, read_video
from cambrian_p.cli import main
from cambrian_p.modeling_cambrian_p.backbones.layout import Layout
from cambrian_p.processing.datasets.manifest import parse_row
from cambrian_p.processing.video.opening import open_video
from cambrian_p.recipes.data.examples import Examples
from cambrian_p.recipes.settings import read_recipe
from cambrian_p.recipes.train import load_recipe
from samples import C2W, QA, put, tum_rows, walk
from tiny import VIDEO, frames, tokenise, user

LONG_VIDEO = VIDEOS / "h264_bframes_long_gop.mp4"


@pytest.fixture
def model(checkpoints):
    return CambrianP.from_pretrained(checkpoints["smolvlm"])


def example(processor, row, **settings):
    return Examples(processor, **settings).prompt(parse_row(row, ""), False, np.random.default_rng(0))


def test_the_no_pose_control_is_one_switch_on_the_same_data(model, tmp_path):
    """cambrian-mllm/cambrian-p#4"""
    control, full = read_recipe("no-pose-7b"), read_recipe("cambrian-p-7b")
    assert [key for key in control | full if control.get(key) != full.get(key)] == ["pose_loss_weight"]
    assert "Cambrian-S" in control["model_name_or_path"]
    row = {"video": str(VIDEO), "poses": str(put(tmp_path / "walk.tum", tum_rows())), "messages": QA}
    posed, plain = (example(model.processor, row, use_poses=use, jitter=0.2) for use in (True, False))
    assert posed.media[0].indices.tolist() == plain.media[0].indices.tolist()
    assert posed.labels[posed.labels >= 0].tolist() == plain.labels[plain.labels >= 0].tolist()


def test_inference_runs_no_head_that_only_training_uses(backbones, tmp_path):
    """cambrian-mllm/cambrian-s#13"""
    tiny.save_with_head(backbones["smolvlm"], tmp_path, has_depth_head=True, has_motion_probe=True)
    model = CambrianP.from_pretrained(tmp_path)
    for head in (model.model.depth_head, model.model.motion_probe):
        head.forward = lambda *args: pytest.fail("a training head ran")
    inputs = model.processor(text="Where?", videos=VIDEO)
    plain, posed = (model.model.generate(**inputs, max_new_tokens=4, output_poses=flag) for flag in (False, True))
    assert torch.equal(plain, posed.sequences)
    assert not [key for key in model.model(**inputs) if "loss" in key]


def test_labels_start_at_the_first_sampled_frame_in_any_world(model, tmp_path):
    """facebookresearch/vggt#252"""
    losses = []
    for name, poses in (("a.tum", C2W), ("b.tum", walk(5, seed=3)[-1] @ C2W)):
        row = {"video": str(VIDEO), "poses": str(put(tmp_path / name, tum_rows(poses))), "is_metric": True}
        prompt = example(model.processor, row | {"messages": QA, "start_frame": 17})
        batch = model.processor.batch([prompt])
        assert prompt.media[0].indices[0] == 17
        torch.testing.assert_close(batch["pose_labels"][0, 0, :7], torch.tensor([0.0, 0, 0, 0, 0, 0, 1]))
        losses.append(model.model(**batch).pose_loss)
    torch.testing.assert_close(*losses)


def test_a_stream_of_2000_frames_gives_the_model_no_more_to_do_late_than_early(model):
    """wzzheng/StreamVGGT#8"""
    lengths, stream, chunk = [], model.stream(window=50, refine=False), frames(100)
    model.model.register_forward_hook(lambda *call: lengths.append(call[-1].cache.get_seq_length()))
    for _ in range(20):
        stream.push(chunk)
    assert len(stream.trajectory()) == 2000
    assert max(lengths[-10:]) < 1.05 * max(lengths[:10])  # later times have more digits


def test_a_window_past_the_context_is_refused(model):
    """wzzheng/StreamVGGT#8"""
    with pytest.raises(ValueError, match=r"context holds 4096; at most \d+ frames fit"):
        model.stream(window=2000, refine=False).push(frames(200))


def test_poses_come_before_the_rest_is_decoded_and_whole_frames_are_not_kept(model, monkeypatch):
    """CUT3R/CUT3R#79, dmlc/decord#208"""
    decoded, held, fit = [], [], Layout.fit

    def watched_fit(self, frame, *args):
        decoded.append(weakref.ref(frame))
        held.append(sum(one() is not None for one in decoded))
        return fit(self, frame, *args)

    monkeypatch.setattr(Layout, "fit", watched_fit)
    next(model.iter_poses(LONG_VIDEO, all_frames=True, cuts=False))
    assert 0 < len(decoded) < 100
    decoded.clear()
    model.processor.pixels(model.processor.clip(LONG_VIDEO, 128))
    assert len(decoded) == 128
    assert max(held) < 32


@pytest.mark.parametrize("name", ["1080p", "phone_hdr_portrait.mov", "phone_rotate_180.mp4", "phone_rotate_270.mp4"])
def test_colmap_gets_the_cameras_of_the_upright_source_frames(model, tmp_path, name):
    """nv-tlabs/vipe#3, meta-pytorch/torchcodec#1084"""
    video = VIDEOS / name
    if name == "1080p":
        video = encode(tmp_path / "full-hd.mp4", frames(3, size_hw=(9, 16)).repeat(120, 1).repeat(120, 2))
    facts = EXPECTED.get(name, {"height": 1080, "width": 1920})
    path = model.poses(video, 3, cuts=False, refine=False)
    upright = model.poses(read_video(video, 3).frames, refine=False)
    path.save(tmp_path / "colmap")
    camera = pycolmap.Reconstruction(tmp_path / "colmap").cameras[1]
    assert (camera.height, camera.width) == (facts["height"], facts["width"])
    assert (camera.principal_point_y, camera.principal_point_x) == (camera.height / 2, camera.width / 2)
    # A stretched frame's field of view spans all of it. The first frame is at time 0 either way.
    fov_hw = model.model(**model.processor(videos=video, num_frames=3)).poses[0][0, 7:].detach().numpy()
    focal_hw = np.array([camera.height, camera.width]) / 2 / np.tan(fov_hw / 2)
    np.testing.assert_allclose([camera.focal_length_y, camera.focal_length_x], focal_hw, rtol=1e-4)
    np.testing.assert_allclose(path.world_from_camera[0], upright.world_from_camera[0], atol=1e-5)


def test_two_evaluations_agree_and_say_how_they_were_run(tmp_path, monkeypatch, capsys):
    """LaVi-Lab/VG-LLM#66, EvolvingLMMs-Lab/EASI#20"""
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "home"))
    vsibench(tmp_path / "data")
    for name in "ab":
        options = "--data", str(tmp_path / "data"), "--out", str(tmp_path / f"{name}.json")
        assert main(["eval", "qa", "vsibench", *SMALL, *options]) == 0
        assert "3 frames as a video, fit pad, with camera tokens" in capsys.readouterr().out
    first, second = (json.loads((tmp_path / f"{name}.json").read_text()) for name in "ab")
    assert first == second
    assert torch.__version__.startswith(first["versions"]["torch"])
    assert first["model"]["revision"].startswith("sha256:")
    assert (first["protocol"]["frames"], len(first["interval"])) == (3, 2)
    assert all("hard?" in item["prompt"] for item in first["items"])


def test_the_debiased_questions_can_be_chosen(tmp_path, monkeypatch, capsys):
    """vision-x-nyu/thinking-in-space#40"""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    vsibench(data := tmp_path / "data")
    put(data / "kept.jsonl", "".join((data / "test.jsonl").read_text().splitlines(keepends=True)[:2]))
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": file}]}
        for name, file in (("full", "test.jsonl"), ("debiased", "kept.jsonl"))
    ]
    options = "--data", str(data), "--config", "debiased", "--out", str(tmp_path / "out.json")
    assert main(["eval", "qa", "vsibench", *SMALL, *options]) == 1  # the full set must not pass for it
    assert "no questions for the config debiased" in capsys.readouterr().err
    put(data / "README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    assert main(["eval", "qa", "vsibench", *SMALL, *options]) == 0
    results = json.loads((tmp_path / "out.json").read_text())
    assert (results["config"], [item["id"] for item in results["items"]]) == ("debiased", [0, 1])


def trainer_for(model, rows, folder):
    recipe = {"model_name_or_path": model.model.name_or_path, "datasets": [str(put(folder / "rows.jsonl", rows))]}
    recipe |= {"num_frames": 8, "max_steps": 1, "per_device_train_batch_size": len(rows), "interleave_ratio": 0}
    recipe |= {"output_dir": str(folder / "run"), "save_strategy": "no", "use_cpu": True}
    return CambrianPTrainer(args=load_recipe(str(put(folder / "recipe.yaml", json.dumps(recipe))), [])[0])


def test_eight_frames_are_eight_by_every_route(model, tmp_path, capsys):
    """EvolvingLMMs-Lab/lmms-eval#1242"""
    assert len(model.ask(VIDEO, "Where?", num_frames=8, max_new_tokens=1).frame_indices) == 8
    out = tmp_path / "walk.tum"
    assert main(["pose", str(VIDEO), "--model", model.model.name_or_path, "--frames", "8", "--out", str(out)]) == 0
    assert len(Trajectory.load(out)) == 8
    trainer = trainer_for(model, [{"video": str(VIDEO), "poses": str(out), "messages": QA}], tmp_path)
    trainer.train()
    assert trainer.model.config.trained_frames == 8


def test_a_truncated_video_in_a_training_set_is_named_and_skipped(model, tmp_path, capsys):
    """dmlc/decord#373"""
    whole = {"video": str(VIDEO), "poses": str(put(tmp_path / "walk.tum", tum_rows())), "messages": QA}
    trainer = trainer_for(model, [whole, {"video": str(VIDEOS / "truncated_faststart.mp4"), "messages": QA}], tmp_path)
    assert np.isfinite(trainer.train().training_loss)
    assert len(trainer.skipped) == 1
    assert re.search(r"line 2: .*truncated_faststart.mp4 is truncated", capsys.readouterr().err)


def test_jittered_frames_keep_their_true_times(checkpoints):
    """QwenLM/Qwen3-VL#2117"""
    model = CambrianP.from_pretrained(checkpoints["qwen3_vl"])
    inputs = tokenise(model.processor, user(LONG_VIDEO, "Where?"), num_frames=6, jitter=0.05, seed=0)
    (path,) = model.processor.post_process_poses(model.model(**inputs), inputs)
    assert path.frame_indices.tolist() != read_video(LONG_VIDEO, 6).indices.tolist()
    np.testing.assert_allclose(path.timestamps, path.frame_indices / 30, atol=1e-6)
    shown = re.findall(r"<([\d.]+) seconds>", model.processor.decode(inputs["input_ids"][0]))
    np.testing.assert_allclose(np.array(shown, float), path.frame_indices / 30, atol=0.0501)


def test_hevc_gives_the_right_frame_after_a_backward_seek():
    """meta-pytorch/torchcodec#1339"""
    source = open_video(VIDEOS / "hevc_10bit.mp4")
    assert [shown_index(read_video(source, indices=[index]).frames[0]) for index in (88, 35)] == [88, 35]


def test_poses_find_their_frames_when_the_rate_changes(tmp_path):
    """meta-pytorch/torchcodec#761"""
    wanted, times = np.arange(1, 90, 4), np.array(EXPECTED["vfr.mp4"]["timestamps"])
    clip = read_posed_clip(VIDEOS / "vfr.mp4", put(tmp_path / "walk.tum", tum_rows(times=times[wanted])))
    assert [shown_index(frame) for frame in read_video(clip.frames, indices=clip.frame_indices).frames] == list(wanted)
    np.testing.assert_allclose(clip.camera_from_world, samples.W2C, atol=1e-9)
