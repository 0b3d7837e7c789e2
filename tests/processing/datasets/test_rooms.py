"""Generated rooms, and the targets and attention that training on them uses."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from cambrian_p import read_posed_clip, read_video
from cambrian_p.cli import main
from cambrian_p.modeling_cambrian_p.attention import blocks
from cambrian_p.processing.datasets.rooms.questions import known_questions, room_questions
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.known_questions import canonical_question
from cambrian_p.recipes.data.collator import Collator
from cambrian_p.recipes.data.dense_targets import SHIFT_UNIT
from cambrian_p.recipes.data.epochs import Epochs
from cambrian_p.recipes.data.examples import Examples
from cambrian_p.recipes.data.mixture import dataset_settings, load_mixture
from cambrian_p.recipes.training.from_scratch import ScratchSettings, scratch_processor


def test_a_room_follows_its_seed_and_split():
    first, again, faster, *others = (
        read_video(Room(split, seed, (48, 64), fps=fps), num_frames=8).frames
        for split, seed, fps in (
            ("train", 3, 30),
            ("train", 3, 30),
            ("train", 3, 150),
            ("train", 4, 30),
            ("test", 3, 30),
        )
    )
    np.testing.assert_array_equal(first, again)
    assert np.abs(first.astype(int) - faster).max() <= 1
    assert all(np.abs(first.astype(int) - other).mean() > 10 for other in others)


@pytest.mark.parametrize("seed", range(4))
def test_depth_and_poses_carry_one_frame_onto_another(seed):
    room = Room("test", seed, (120, 160))
    clip, (y, x) = room.posed, np.mgrid[:120, :160] + 0.5
    points = (
        np.linalg.inv(clip.intrinsics[0])
        @ np.stack([x, y, np.ones_like(x)]).reshape(3, -1)
        * room.cast(0, (120, 160))[0].ravel()
    )
    later_from_first = clip.camera_from_world[6] @ np.linalg.inv(clip.camera_from_world[0])
    u, v, z = clip.intrinsics[6] @ (later_from_first[:3, :3] @ points + later_from_first[:3, 3:])
    where = [v / z - 0.5, u / z - 0.5]
    assert (
        np.nanmedian(np.abs(map_coordinates(room.cast(6, (120, 160))[0], where, order=1, cval=np.nan) / z - 1)) < 1e-3
    )
    first, later = (room.render(index).mean(-1) for index in (0, 6))
    carried = np.abs(map_coordinates(later, where, order=1, cval=np.nan) - first.ravel())
    assert np.nanmean(carried) < 0.5 * np.abs(later - first).mean()


def test_answers_are_balanced_and_agree_with_the_camera():
    answers = Counter()
    for room in (Room("train", seed) for seed in range(1200)):
        last = np.linalg.inv(room.world_from_camera[0]) @ room.world_from_camera[-1]
        for question in room_questions(room):
            answers[question.question_type, question.ground_truth] += 1
            assert canonical_question(question.benchmark_prompt, **known_questions()) == question.benchmark_prompt
            if question.question_type == "camera_movement_direction":
                axis = {"right": [1, 0, 0], "left": [-1, 0, 0], "forward": [0, 0, 1], "backward": [0, 0, -1]}
                assert last[:3, 3] @ axis[question.answer] > 0.15
            elif question.question_type == "camera_turn_direction" and abs(last[0, 2]) > 0.3:
                assert (last[0, 2] > 0) == (question.answer == "right")
    assert len({kind for kind, _ in answers}) == 7
    for kind in {kind for kind, _ in answers} - {"camera_displacement"}:
        counts = [count for (other, _), count in answers.items() if other == kind]
        assert max(counts) < 1.4 * np.mean(counts) + 3, kind


def test_known_questions_may_be_typed_loosely_and_others_are_refused():
    assert (
        canonical_question("  how many Red crates can be seen", **known_questions())
        == "How many red crate(s) can be seen?"
    )
    for question in ("How many sofas can be seen?", "What colour is the wall?", "Which way did the camera not move?"):
        with pytest.raises(ValueError, match=r"cannot answer.*SmolVLM2"):
            canonical_question(question, **known_questions())


def test_synthesized_rooms_are_a_valid_manifest(tmp_path):
    assert main(["data", "synthesize", "--out", str(tmp_path), "--rooms", "2", "--size", "48", "64", "--depth"]) == 0
    assert main(["data", "check", str(tmp_path / "manifest.jsonl")]) == 0
    row, room = json.loads((tmp_path / "manifest.jsonl").read_text().splitlines()[0]), Room("train", 0, (48, 64))
    clip = read_posed_clip(tmp_path / row["video"], tmp_path / row["poses"])
    np.testing.assert_allclose(clip.camera_from_world, room.posed.camera_from_world, atol=1e-9)
    assert np.abs(read_video(clip.frames).frames.astype(int) - read_video(room).frames).mean() < 15
    assert len(list((tmp_path / "train-room-0-depth").iterdir())) == len(room)


def test_motion_targets_say_where_each_token_was():
    processor = scratch_processor(ScratchSettings(patch_size=32, patches=6))
    processor.num_frames, processor.fit = 8, "crop"
    table = load_mixture(dataset_settings([{"rooms": {"count": 2, "size_hw": [192, 256]}}]), 0).table
    examples = Examples(processor, depth_targets=True, motion_targets=True)
    batch = Collator(Epochs(table, 0, True, 0), examples)([(0, 0), (0, 1)])
    dense, types = batch["dense_labels"], batch["mm_token_type_ids"].flatten()
    assert types[dense["motion_tokens"]].tolist() == [[1] * 36 + [4 if frame % 8 else 3] for frame in range(16)]
    assert dense["cells"][9, -1, -1] + 2 == dense["motion_tokens"][9, -1]  # a newline, then the camera token
    assert dense["motion_labels"][[0, 8]].isnan().all()

    images, (y, x) = batch["pixel_values"].mean(1).numpy(), np.mgrid[:192, :192]
    errors = []
    for frame in (1, 4, 10, 15):
        shift = np.kron(dense["motion_labels"][frame, :36, :2].T.reshape(2, 6, 6), np.ones((32, 32))) * SHIFT_UNIT * 192
        carried = map_coordinates(images[frame - 1], [y + shift[1], x + shift[0]], order=1, cval=np.nan)
        errors.append([np.nanmean(np.abs(other - images[frame])) for other in (carried, images[frame - 1])])
    assert np.divide(*np.mean(errors, 0)) < 0.6


@pytest.mark.parametrize("is_causal", [False, True])
def test_cpu_attention_equals_sdpa(is_causal):
    torch.manual_seed(0)
    module = torch.nn.Module()
    module.is_causal, module.num_key_value_groups = is_causal, 2
    inputs = [torch.randn(2, heads, 300, 16).bfloat16().requires_grad_() for heads in (4, 2, 2)]
    results = []
    for attention, dtype in ((blocks, torch.bfloat16), (sdpa_attention_forward, torch.float32)):
        output = attention(module, *(x.to(dtype) for x in inputs), None, scaling=0.2)[0].float()
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    for ours, exact in zip(*results, strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()
