"""Parity with the outputs of the authors' code, on tiny checkpoints in their format."""

import functools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoProcessor

from cambrian_p import CambrianP, CambrianPForConditionalGeneration, CambrianPProcessor
from cambrian_p.processing.clips import PoseTargets
from cambrian_p.processing.datasets.record import mean_point_distance
from cambrian_p.processing.video.sampling import uniform_indices
from tiny import RELEASED, VIDEO, image, tokenise, user, video

INPUTS = RELEASED / "inputs"
POSED = ("p-64-bidirectional", "p-196-causal")
PIXELS = load_file(RELEASED / "expected" / "inputs.safetensors")
IMAGES = {"text": [], "image": ["image"], "image_large": ["image_large"], "multi_image": ["multi_0", "multi_1"]}


@functools.cache
def expected(name):
    stem = RELEASED / "expected" / name
    return json.loads(stem.with_suffix(".json").read_text()), load_file(stem.with_suffix(".safetensors"))


@functools.cache
def load(name):
    folder = RELEASED / "checkpoints" / name
    return AutoModel.from_pretrained(folder, dtype=torch.float32), AutoProcessor.from_pretrained(folder)


def close(actual, wanted, atol=1e-4, rtol=0.0):
    torch.testing.assert_close(torch.as_tensor(actual).float(), torch.as_tensor(wanted).float(), atol=atol, rtol=rtol)


def check_inputs(inputs, case):
    text = inputs["input_ids"][inputs["mm_token_type_ids"] == 0].tolist()
    assert text == [token for token in case["input_ids"] if token != -200]
    assert inputs["input_ids"].shape[1] == case["sequence_length"]
    if case["pixels"]:
        close(inputs["pixel_values"][:, :, 5::16, 3::16], PIXELS[case["pixels"] + ".slice"], atol=1e-6)
        close(inputs["pixel_values"].double().mean((2, 3)), PIXELS[case["pixels"] + ".mean"], atol=1e-6)


def question_cases():
    names = (*POSED, "s-base")
    return [(name, key) for name in names for key, case in expected(name)[0].items() if "wrapper_tokens" in case]


@pytest.mark.parametrize(("name", "key"), question_cases())
def test_questions_match(name, key):
    (model, processor), (cases, tensors) = load(name), expected(name)
    case = cases[key]
    if key in IMAGES:
        media = [image(INPUTS / f"{stem}.png") for stem in IMAGES[key]]
    else:
        _, fit, cameras = key.split("_")
        media = [video(VIDEO, indices=case["frame_indices"], fit=fit, camera_tokens=cameras == "camera")]
    conversation = user(*media, case["question"])
    assert processor.apply_chat_template(conversation, add_generation_prompt=True) == case["prompt"]
    inputs = tokenise(processor, conversation)
    check_inputs(inputs, case)

    with torch.no_grad():
        output = model(**inputs, logits_to_keep=1)
    close(output.logits[0, -1, : len(processor.tokenizer)], tensors[f"{key}.last_logits"])
    if key.endswith("camera"):
        close(output.pose_encodings[:, 0], tensors[f"{key}.pose_encodings"])
    for tokens, options in (("wrapper_tokens", {}), ("greedy_tokens", {"repetition_penalty": 1.0})):
        sequence = model.generate(**inputs, do_sample=False, max_new_tokens=12, **options)[0]
        assert sequence[case["sequence_length"] :].tolist() == case[tokens]


@pytest.mark.parametrize("name", POSED)
def test_the_facade_matches(name):
    cases, tensors = expected(name)
    facade, case = CambrianP(*load(name)), cases["video_stretch_camera"]
    assert facade.ask(VIDEO, case["question"], num_frames=5, max_new_tokens=12)[0] == case["wrapper_text"].strip()

    trajectory = facade.poses(INPUTS / "frames_crop", refine=False)
    close(trajectory.world_from_camera, tensors["pose.camera_to_world"])
    known = (tensors["pose.pose_encodings"][-1, :, 7:] > 0).all(-1)
    close(trajectory.intrinsics[known, 0, 0], tensors["pose.focal_x"][known], rtol=1e-3)
    assert np.isnan(trajectory.intrinsics[~known]).all()
    assert not trajectory.is_metric


def test_poses_alone_default_to_the_authors_crop():
    inputs = load(POSED[0])[1](videos=INPUTS / "frames")
    crops = np.stack([Image.open(path) for path in sorted((INPUTS / "frames_crop").iterdir())])
    close(inputs["pixel_values"], torch.from_numpy(crops).permute(0, 3, 1, 2) / 127.5 - 1, atol=1e-6)


@pytest.mark.parametrize("short_side", [376, 588, 614])
def test_the_crop_survives_sizes_that_round_to_383(short_side):
    frame = np.random.default_rng(0).integers(0, 256, (1, short_side, 800, 3), dtype=np.uint8)
    pixels = load(POSED[0])[1](videos=frame)["pixel_values"]
    assert pixels.shape == (1, 3, 384, 384)
    assert pixels.std(2).min() > 0.1


@pytest.mark.parametrize("key", ["train_joint", "train_metric"])
@pytest.mark.parametrize("name", POSED)
def test_training_losses_match(name, key):
    (model, processor), (cases, tensors) = load(name), expected(name)
    case = cases[key]
    poses, intrinsics, depths = (
        (tensors | PIXELS)[f"train.{field}"].double().numpy() for field in ("world_to_camera", "intrinsics", "depths")
    )
    poses = np.concatenate([poses[:, :3], np.broadcast_to([0, 0, 0, 1.0], (len(poses), 1, 4))], 1)
    if case["scale_by_points"]:
        poses[:, :3, 3] /= mean_point_distance(poses, intrinsics, depths)
    # The fixture's intrinsics are those of its 12x16 depth maps; ours span the frame's central square.
    side = min(Image.open(INPUTS / "frames" / "00.png").size)
    targets = PoseTargets(poses, intrinsics * np.array([[side / 16], [side / 12], [1]]), is_metric=True)
    turns = [turn["value"].removeprefix("<image>\n") for turn in case["conversation"]]
    conversation = user(replace(processor.clip(INPUTS / "frames"), targets=targets), turns[0])
    conversation += [
        {"role": role, "content": text} for role, text in zip(("assistant", "user") * 2, turns[1:], strict=False)
    ]
    inputs = tokenise(processor, conversation, add_generation_prompt=False, return_labels=True)
    check_inputs(inputs, case)
    close(inputs["pose_labels"][0], tensors[f"{key}.target_encoding"].reshape(-1, 9))

    # They also supervise turn markers, so the text loss is compared on their labels.
    labels = [label for token, label in zip(case["input_ids"], case["labels"], strict=True) if token != -200]
    inputs["labels"][inputs["mm_token_type_ids"] == 0] = torch.tensor(labels)
    with torch.no_grad():
        output = model(**inputs)
    ours = {"translation": "translation_loss", "rotation": "rotation_loss", "fov": "fov_loss", "camera": "pose_loss"}
    for theirs, field in (ours | {"ntp": "text_loss", "total": "loss"}).items():
        close(output[field], case[theirs])


def test_benchmark_sampling_matches():
    recorded = json.loads((RELEASED / "expected" / "inputs.json").read_text())
    for count, indices in recorded["frame_indices"].items():
        assert uniform_indices(recorded["video"]["total_frames"], int(count), repeat=True).tolist() == indices


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASED / "checkpoints" / POSED[0], tmp_path / "copy")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: {k: v for k, v in tensors.items() if "rec_head" not in k}, r"lacks tensors.*rec_head"),
        (lambda tensors: {k: v for k, v in tensors.items() if "lm_head" not in k}, r"lacks tensors: lm_head"),
        (lambda tensors: tensors | {"model.extra.weight": torch.zeros(1)}, r"unexpected tensors: model\.extra"),
    ],
)
def test_wrong_tensors_are_an_error(copy, edit, message):
    tensors = {key: value.clone() for key, value in load_file(copy / "model.safetensors").items()}
    save_file(edit(tensors), copy / "model.safetensors")
    with pytest.raises(ValueError, match=message):
        AutoModel.from_pretrained(copy)


@pytest.mark.parametrize(
    "change", [{"enable_depth": True}, {"camera_tokens_place": "prepend_to_frame"}, {"mm_spatial_pool_mode": "average"}]
)
def test_unimplemented_settings_are_an_error(copy, change):
    edit_config(copy, **change)
    with pytest.raises(ValueError, match=next(iter(change))):
        AutoModel.from_pretrained(copy)


def test_saving_a_released_checkpoint_keeps_it_whole(tmp_path):
    model, processor = load(POSED[1])
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    again = AutoModelForImageTextToText.from_pretrained(tmp_path)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert again.generation_config.repetition_penalty == 1.05
    assert AutoProcessor.from_pretrained(tmp_path).to_dict() == processor.to_dict()


def test_loading_options_reach_a_released_checkpoint():
    model = AutoModel.from_pretrained(
        RELEASED / "checkpoints" / POSED[0], attn_implementation="eager", device_map="auto"
    )
    assert model.dtype == torch.bfloat16
    assert model.language_model.config._attn_implementation == "eager"


def test_the_7b_shape_has_the_published_tensors(copy):
    (copy / "model.safetensors").unlink()
    sizes = {"hidden_size": 3584, "intermediate_size": 18944, "vocab_size": 151672, "mm_hidden_size": 1152}
    edit_config(copy, **sizes, num_hidden_layers=28, num_attention_heads=28, num_key_value_heads=4, rec_embed_dim=2048)
    with torch.device("meta"):
        tensors = AutoModel.from_config(AutoConfig.from_pretrained(copy)).state_dict()

    def count(*prefixes):
        chosen = [tensor.numel() for name, tensor in tensors.items() if name.startswith(prefixes)]
        return len(chosen), sum(chosen)

    assert count("") == (837, 8_251_062_834)
    assert count("model.vision_tower") == (421, 397_747_744)
    assert count("pose_head", "camera_tokens") == (72, 223_523_858)


def test_cambrian_s_gives_no_poses_until_a_head_is_trained():
    folder = RELEASED / "checkpoints" / "s-base"
    model = CambrianPForConditionalGeneration.from_backbone(folder)
    inputs = CambrianPProcessor.from_backbone(folder)(videos=VIDEO, num_frames=2)
    assert model(**inputs).poses is None
    for untrained in (model, load("s-base")[0]):
        with pytest.raises(ValueError, match="no trained pose head"):
            untrained.generate(**inputs, output_poses=True)


@pytest.mark.released
def test_the_real_checkpoint_answers_and_follows_a_walk(real_data):
    from cambrian_p.eval.pose_metrics import compare_poses

    facade = CambrianP.from_pretrained("nyu-visionx/Cambrian-P-7B")
    assert "apple" in facade.ask(real_data / "videos/apple_handheld.mp4", "What fruit is this?", 8)[0].lower()
    trajectory = facade.poses(real_data / "videos/indoor_walkthrough_hololens.mp4", num_frames=64, refine=False)
    truth = np.loadtxt(real_data / "hololens/000/poses.txt").reshape(-1, 4, 4)[trajectory.frame_indices]
    assert compare_poses(truth, trajectory.world_from_camera).ate < 0.5 * np.linalg.norm(truth[:, :3, 3].std(0))
