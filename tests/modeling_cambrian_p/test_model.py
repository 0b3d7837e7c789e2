"""Properties that hold on every backbone family."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, pipeline

from cambrian_p import CambrianP, CambrianPForConditionalGeneration, CambrianPProcessor, read_video
from samples import QA
from tiny import SMOLVLM, STOCK_FAMILIES, VIDEO, frames, image, tokenise, user

WITH_STOCK_PROCESSOR = ("internvl", "llava_onevision", "gemma4", "gemma4_unified")
GREEDY = {"do_sample": False, "max_new_tokens": 4}
pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def pair(checkpoints, family):
    return AutoModel.from_pretrained(checkpoints[family]), AutoProcessor.from_pretrained(checkpoints[family])


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [name for name in STOCK_FAMILIES if name not in WITH_STOCK_PROCESSOR])
@pytest.mark.parametrize("media", [[frames(3)], [image(frames(1, size_hw=(70, 120))[0])], []], ids=len)
@pytest.mark.every_family
def test_without_camera_tokens_logits_equal_the_stock_models(backbones, pair, family, media):
    model, processor = pair
    inputs = tokenise(processor, [user(*media, "Where?"), user(*media, "And how far is it?")], camera_tokens=False)
    stock, real = AutoModelForImageTextToText.from_pretrained(backbones[family]), inputs["attention_mask"].bool()
    close(model(**inputs).logits[real], stock(**inputs).logits[real])


@pytest.mark.parametrize("family", WITH_STOCK_PROCESSOR)
@pytest.mark.parametrize("kind", ["video", "still", "stills", "still after video", "text"])
@pytest.mark.every_family
def test_tokens_and_logits_equal_those_of_the_stock_processor_and_model(backbones, family, kind):
    stock_processor, processor = (cls.from_pretrained(backbones[family]) for cls in (AutoProcessor, CambrianPProcessor))
    size_hw = processor.layout.frame_hw((3, 4), "stretch")  # the resizing of two libraries would differ by rounding
    videos = [frames(3, size_hw=size_hw)] * ("video" in kind)
    stills = list(frames(2, 1, size_hw))[: ("still" in kind) + ("stills" in kind)]
    turns = [
        *user(*videos, *map(image, stills), "Where?"),
        {"role": "assistant", "content": [{"type": "text", "text": "Here."}]},
    ]
    turns += user("And how far?")
    metadata = [{"total_num_frames": 3, "fps": 1, "frames_indices": [0, 1, 2]}]
    media = {"videos": videos, "video_metadata": metadata, "do_sample_frames": False} if videos else {}
    prompt = stock_processor.apply_chat_template(turns, add_generation_prompt=True)
    theirs = stock_processor(text=prompt, images=[stills] if stills else None, **media, return_tensors="pt")
    ours = tokenise(processor, turns)

    is_text = ours["mm_token_type_ids"] == 0
    assert ours["input_ids"][is_text].tolist() == theirs["input_ids"][is_text].tolist()
    stock = AutoModelForImageTextToText.from_pretrained(backbones[family])
    close(CambrianPForConditionalGeneration.from_pretrained(backbones[family])(**ours).logits, stock(**theirs).logits)


@pytest.mark.slow
def test_real_smolvlm_keeps_its_prompt_and_logits(real_data):
    video = read_video(real_data / "videos/apple_handheld.mp4", num_frames=2)
    stock_processor, processor = AutoProcessor.from_pretrained(SMOLVLM), CambrianPProcessor.from_backbone(SMOLVLM)
    metadata = {"total_num_frames": 50, "fps": 10, "duration": 5.0, "frames_indices": video.indices.tolist()}
    prompt = stock_processor.apply_chat_template(user(video.frames, "What is it?"), add_generation_prompt=True)
    stock_inputs = stock_processor(text=prompt, videos=[video.frames], video_metadata=[metadata], return_tensors="pt")
    conversation = user(real_data / "videos/apple_handheld.mp4", "What is it?")
    inputs = tokenise(processor, conversation, num_frames=2, camera_tokens=False)
    assert inputs["input_ids"].tolist() == stock_inputs["input_ids"].tolist()
    assert (inputs["pixel_values"] - stock_inputs["pixel_values"]).abs().mean() < 0.01  # it resizes twice, we once

    still = user(image(video.frames[0]), "What is it?")
    ours, theirs = (tokenise(one, still) for one in (processor, stock_processor))
    close([ours["input_ids"], ours["pixel_values"]], [theirs["input_ids"], theirs["pixel_values"]])

    model = CambrianPForConditionalGeneration.from_backbone(SMOLVLM)
    close(model(**stock_inputs).logits, AutoModelForImageTextToText.from_pretrained(SMOLVLM)(**stock_inputs).logits)
    answer = CambrianP(model, processor).ask(video.frames, "What fruit is on the counter?", camera_tokens=False)
    assert "apple" in answer[0].lower()


@pytest.mark.parametrize("count", [1, 7, 8])
def test_every_frame_gets_its_own_pose(pair, count):
    model, processor = pair
    inputs = processor(videos=VIDEO, num_frames=count)
    (trajectory,) = processor.post_process_poses(model(**inputs), inputs)
    assert len(np.unique(trajectory.positions, axis=0)) == count
    np.testing.assert_allclose(trajectory.timestamps, trajectory.frame_indices / 10)
    assert trajectory.size_hw == (64, 96)


@pytest.mark.parametrize("causal", [False, True])
def test_each_item_of_a_batch_equals_its_solo_run(pair, causal):
    model, processor = pair
    model.pose_head.causal = causal
    conversations = [
        user(frames(3), "Where is the sofa?"),
        user("Only words."),
        user(frames(2, 1), frames(1, 2, (64, 40)), image(frames(1)[0]), "And here?"),
    ]
    inputs = tokenise(processor, conversations)
    batch = model.generate(**inputs, **GREEDY, output_poses=True)
    poses = []
    for row, conversation in zip(batch.sequences, conversations, strict=True):
        solo = tokenise(processor, conversation)
        tokens = model.generate(**solo, **GREEDY)[0, solo["input_ids"].shape[1] :]
        assert row[inputs["input_ids"].shape[1] :][: len(tokens)].tolist() == tokens.tolist()
        poses += model(**solo).poses or ()
    close(list(batch.poses), poses)
    assert [len(trajectory) for trajectory in processor.post_process_poses(batch, inputs)] == [3, 2, 1]


@pytest.mark.parametrize(
    "decoding",
    [
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3},
        {"use_cache": False},
        {"cache_implementation": "static"},
    ],
    ids=str,
)
def test_poses_do_not_depend_on_the_decoding(pair, decoding):
    model, processor = pair
    inputs = tokenise(processor, [user(frames(3), "Where?"), user(frames(2, 1), "How far away is it?")])
    model.generate(**tokenise(processor, user(frames(4, 9), "An earlier call")), **GREEDY, output_poses=True)
    output = model.generate(**inputs, **GREEDY | decoding, output_poses=True)
    close(output.poses, model(**inputs).poses)
    if "do_sample" not in decoding:
        plain = model.generate(**inputs, **GREEDY, num_beams=decoding.get("num_beams", 1))
        assert torch.equal(output.sequences, plain)


@pytest.mark.every_family
def test_questions_that_share_a_video_get_their_solo_answers(pair):
    model, processor = pair
    questions = ["Where?", "What is on the table in this room?", "How many <image> chairs?"]
    result = CambrianP(model, processor).ask(VIDEO, questions, max_new_tokens=6, poses=True, refine=False)
    for question, answer in zip(questions, result, strict=True):
        inputs = tokenise(processor, user(VIDEO, question))
        output = model.generate(**inputs, do_sample=False, max_new_tokens=6, output_poses=True)
        assert (
            answer
            == processor.decode(output.sequences[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
        )
    expected = processor.post_process_poses(output, inputs)[0]
    np.testing.assert_allclose(result.trajectory.world_from_camera, expected.world_from_camera, atol=1e-5)


def test_a_stock_model_answers_but_gives_no_poses(backbones, family):
    facade = CambrianP.from_pretrained(backbones[family])
    assert len(facade.ask(VIDEO, ["Where?", "What?"], num_frames=2, max_new_tokens=2)) == 2
    with pytest.raises(ValueError, match="no trained pose head"):
        facade.poses(VIDEO, refine=False)


@pytest.mark.every_family
def test_what_people_write_stays_text(pair):
    _, processor = pair
    question = "Is <image> or <video> a <|image_pad|><|video_pad|><|im_end|><end_of_utterance> \ue0000\ue000 {{ tag }}?"
    plain, odd = (processor(text=text, videos=frames(2)) for text in ("Is it?", question))
    special = torch.tensor([i for i, token in processor.tokenizer.added_tokens_decoder.items() if token.special])
    assert torch.isin(odd["input_ids"], special).sum() == torch.isin(plain["input_ids"], special).sum()
    assert question in processor.decode(odd["input_ids"][0])


def test_rendering_then_calling_equals_tokenising(pair):
    _, processor = pair
    conversation = user(frames(2), "Where?")
    text = processor.apply_chat_template(conversation, add_generation_prompt=True)
    assert torch.equal(
        processor(text=[text], videos=[frames(2)])["input_ids"], tokenise(processor, conversation)["input_ids"]
    )


def test_the_text_loss_covers_assistant_turns_only(pair, family):
    model, processor = pair
    conversation = [{"role": "system", "content": "Be brief."}, *user(frames(2), "Where?"), QA[1], *QA]
    inputs = tokenise(processor, conversation, add_generation_prompt=False, return_labels=True)
    labels = inputs.pop("labels")
    endings = {"smolvlm": " Left.<end_of_utterance>"} | dict.fromkeys(("gemma4", "gemma4_unified"), "Left.<turn|>")
    turn = endings.get(family, "Left.<|im_end|>")
    assert processor.decode(labels[labels >= 0]) == 2 * turn
    output = model(**inputs, labels=labels)
    assert len(output.logits) == (labels >= 0).sum()
    close(output.loss, torch.nn.functional.cross_entropy(model(**inputs).logits[0, :-1], labels[0, 1:]))


def test_too_many_frames_are_refused_with_how_many_fit(pair):
    _, processor = pair
    processor.max_length = len(processor.prompt(user(frames(9), "Where?"), num_frames=9)) + 3
    with pytest.raises(ValueError, match=r"at most [89] frames fit"):
        tokenise(processor, user(frames(40), "Where?"), num_frames=40, add_generation_prompt=False)


def test_a_misspelt_option_is_an_error(pair):
    with pytest.raises(ValueError, match="Unknown option num_frame;"):
        tokenise(pair[1], user(VIDEO, "Where?"), num_frame=8)


def test_attention_implementations_and_offloading_agree(pair, checkpoints, family, tmp_path):
    model, processor = pair
    inputs = tokenise(processor, user(frames(2), "Where?"))
    expected = model(**inputs)
    placement = {name: "cpu" for name, _ in model.named_children()} | {"pose_head": "disk"}
    for options in ({"attn_implementation": "eager"}, {"device_map": placement, "offload_folder": tmp_path}):
        output = AutoModel.from_pretrained(checkpoints[family], **options)(**inputs)
        close((output.logits, output.poses), (expected.logits, expected.poses))


@pytest.mark.gpu
def test_flash_attention_agrees_with_sdpa(checkpoints, family):
    pytest.importorskip("flash_attn")
    sdpa, flash = (
        CambrianP.from_pretrained(checkpoints[family], "bfloat16", attn_implementation=name).poses(VIDEO, refine=False)
        for name in ("sdpa", "flash_attention_2")
    )
    np.testing.assert_allclose(flash.world_from_camera, sdpa.world_from_camera, atol=0.05)


def test_the_pipeline_answers_about_a_video(checkpoints):
    answer = pipeline("image-text-to-text", str(checkpoints["qwen3_vl"]))(text=user(VIDEO, "Where?"), max_new_tokens=3)
    expected = CambrianP.from_pretrained(checkpoints["qwen3_vl"]).ask(VIDEO, "Where?", max_new_tokens=3)[0]
    assert answer[0]["generated_text"][-1]["content"].strip() == expected


WITHOUT_THE_PACKAGE = """
import sys
sys.modules["cambrian_p"] = None
from transformers import AutoModel, AutoProcessor

video, out, *folders = sys.argv[1:]
for number, folder in enumerate(folders):
    model, processor = (auto.from_pretrained(folder, trust_remote_code=True) for auto in (AutoModel, AutoProcessor))
    inputs = processor(text="Where?", videos=video)
    output = model.generate(**inputs, max_new_tokens=2, output_poses=True)
    processor.post_process_poses(output, inputs)[0].save(f"{out}/{number}.npz")
model.save_pretrained(f"{out}/again")
AutoModel.from_pretrained(f"{out}/again", trust_remote_code=True)
"""


@pytest.mark.slow
def test_checkpoints_load_where_the_package_is_not_installed(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    subprocess.run([sys.executable, "-c", WITHOUT_THE_PACKAGE, VIDEO, tmp_path, *checkpoints.values()], check=True)
    for number, folder in enumerate(checkpoints.values()):
        expected = CambrianP.from_pretrained(folder).poses(VIDEO, fit="stretch", refine=False).world_from_camera
        np.testing.assert_allclose(np.load(tmp_path / f"{number}.npz")["world_from_camera"], expected, atol=1e-5)


def test_qwens_head_for_speculative_decoding_is_not_an_unexpected_tensor(backbones, tmp_path):
    file = shutil.copytree(backbones["qwen3_5"], tmp_path / "model") / "model.safetensors"
    tensors = load_file(file)
    save_file(tensors | {"mtp.fc.weight": torch.ones(2)}, file, {"format": "pt"})
    assert CambrianPForConditionalGeneration.from_backbone(file.parent).config.family == "qwen3_5"
