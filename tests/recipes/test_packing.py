"""Packed and shared rows learn what separate rows do, and the host waits for no layer."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_training import GRADIENT_STEP, same_weights, trained
from transformers import AutoModel

import samples
from cambrian_p import CambrianPTrainer, CambrianPTrainingConfig
from cambrian_p.recipes.data.epochs import Batches, Epochs
from cambrian_p.recipes.data.mixture import dataset_settings, load_mixture
from samples import QA, put


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.fixture
def settings(checkpoints, tmp_path):
    """Rows of every kind, and more questions about two views of their video."""
    posed = {"video": "walk.mp4", "poses": "walk.tum", "is_metric": True, "intrinsics": samples.FX_FY_CX_CY}
    rows = [
        posed | {"messages": turns("How far?", "Two metres, or so.")},
        posed | {"messages": turns("What is on the left of the door?", "A bin") + QA},
        posed | {"messages": [{"role": "system", "content": "Be brief."}, *QA]},  # another trunk
        posed | {"messages": QA, "end_frame": 5},  # other frames
        {"video": "walk.mp4", "messages": turns("Why?", "No")},
    ]
    data = [str(samples.mixed_manifest(tmp_path)), str(put(tmp_path / "more.jsonl", rows))]
    common = GRADIENT_STEP | {"datasets": data, "max_steps": 1, "per_device_train_batch_size": 32, "jitter": 0}
    common |= {"output_dir": str(tmp_path / "run"), "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    return lambda family, **changes: common | {"model_name_or_path": str(checkpoints[family])} | changes


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


@pytest.mark.every_family
def test_packed_and_shared_rows_get_the_gradients_of_padded_ones(settings, family):
    common = settings(family, interleave_ratio=0.3, motion_loss_weight=1, logging_steps=1)
    padded, packed = trained(common | {"attn_implementation": "sdpa"}), trained(common)
    shared = trained(common | {"questions_per_video": 8})
    for trainer in (packed, shared):
        same_weights(trainer.model.state_dict(), padded.model.state_dict(), 2e-5)
        for name in ("text_loss", "pose_loss", "motion_loss", "rotation_error_deg"):
            assert trainer.state.log_history[0][name] == pytest.approx(padded.state.log_history[0][name], rel=1e-4)
    if not packed.pose_model.backbone.has_plain_attention:
        assert [len(first_batch(one)["input_ids"]) for one in (padded, packed, shared)] == [13] * 3
        return
    assert len(first_batch(padded)["input_ids"]) == len(first_batch(packed)["packing"]) == 13
    assert sorted(len(row) - 1 for row in first_batch(shared)["packing"])[-3:] == [0, 2, 3]


def test_packed_rows_are_refused_where_they_would_see_each_other(settings):
    recurrent = AutoModel.from_pretrained(settings("qwen3_5")["model_name_or_path"], attn_implementation="blocks")
    with pytest.raises(ValueError, match="recurrent or sliding layers"):
        recurrent(torch.ones(1, 4).long(), packing=[[2], [2]])
    model = AutoModel.from_pretrained(settings("smolvlm")["model_name_or_path"])
    with pytest.raises(ValueError, match="Packed rows would see each other"):
        model(torch.ones(1, 4).long(), packing=[[2], [2]])


def test_every_epoch_has_each_question_once_in_new_groups(tmp_path):
    rows = [{"video": f"{number % 3}.mp4", "messages": turns(str(number), "a")} for number in range(31)]
    table = load_mixture(dataset_settings([str(put(tmp_path / "m.jsonl", rows + [{"messages": QA}] * 2))]), 0).table
    epochs, seen = Epochs(table, 0, False, seed=0, questions_per_video=4), []
    for epoch in range(2):
        groups = [[row for row, *_ in epochs.group(epoch, position)] for position in range(len(epochs))]
        assert Counter(map(len, groups)) == {4: 6, 3: 1, 2: 2, 1: 2}
        assert all(len({row.get("video") for row in group}) == 1 for group in groups)
        assert len({row["origin"] for group in groups for row in group}) == 33
        seen.append({frozenset(row["origin"] for row in group) for group in groups})
    assert seen[0] != seen[1]


@given(st.integers(1, 90), st.integers(1, 3), st.integers(2, 4), st.integers(1, 5), st.booleans())
def test_balanced_ranks_keep_each_steps_rows_and_differ_by_one_row_at_most(length, size, ranks, accumulation, drop):
    sizes = np.random.default_rng(length).choice([1, 30, 1000], length)

    def steps(**options):
        dealt = [list(Batches(length, size, rank, ranks, 0, drop, accumulation, **options)) for rank in range(ranks)]
        assert all(len(batch) <= size for batches in dealt for batch in batches)
        starts = range(0, len(dealt[0]), accumulation)
        return [[[p for batch in own[s : s + accumulation] for _, p in batch] for own in dealt] for s in starts]

    for plain, balanced in zip(steps(), steps(sizes=sizes), strict=True):
        assert sorted(np.concatenate(plain)) == sorted(np.concatenate(balanced))
        assert np.ptp([sizes[rows].sum() for rows in balanced]) <= sizes.max()
    if len(steps()) > 1:
        assert steps(sizes=sizes, skip=accumulation) == steps(sizes=sizes)[1:]


def test_a_step_reads_nothing_back_from_the_layers(settings):
    """On the meta device any such read is an error. Only the tensors that lay out the batch stay on the host."""
    trainer = CambrianPTrainer(args=CambrianPTrainingConfig(**settings("siglip_qwen", questions_per_video=8)))
    on_host = ("mm_token_type_ids", "labels", "image_kinds", "image_sizes", "packing")
    batch = first_batch(trainer)
    del batch["notes"]
    model = trainer.model.train().to("meta")
    model(**{name: value if name in on_host else value.to("meta") for name, value in batch.items()}).loss.backward()
    assert model.pose_head.initial_pose.grad.is_meta


@pytest.mark.parametrize("frozen", [{"use_peft": True}, {"freeze": ["vision"]}])
def test_no_gradient_goes_through_a_frozen_tower(settings, family, frozen):
    trainer = CambrianPTrainer(
        args=CambrianPTrainingConfig(**settings(family, **frozen, activation_checkpointing=True))
    )
    tracked = []
    model = trainer.pose_model
    for layer in model.tower_layers or [model.model.embed_vision.patch_dense]:  # unified Gemma has no layers
        layer.register_forward_hook(lambda _, __, output: tracked.append(output.requires_grad))
    trainer.train()
    assert tracked and not any(tracked)
