"""Inference on pretend GPUs: where a model goes, that every split gives one device's results, and what is refused."""

import json
import logging
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest
import torch
from test_training import trained
from transformers import AutoModel, AutoProcessor

import samples
import tiny
from cambrian_p import CambrianP, CambrianPForConditionalGeneration, CambrianPTrainingConfig
from cambrian_p.cli import main
from cambrian_p.eval.qa.answering import Protocol, answer_group
from cambrian_p.inference import memory
from cambrian_p.inference.screening import Screener
from cambrian_p.inference.sizes import Sizes, Transformer
from cambrian_p.modeling_cambrian_p.checkpoints.configs import load_config
from pretend import gpus, pretending
from samples import put
from tiny import VIDEO, frames

QUESTIONS = ["Where is it?", "How many chairs are there?"]
SEVEN_B = Sizes(Transformer(3584, 18944, 512, 28, True), Transformer(1152, 4304, 1152, 26, False), 73, 729, 588)


def every_entry(both):
    """Answers, and poses or scores."""
    model, processor, video = both.model, both.processor, frames(6)
    asked, stream = both.ask(video, QUESTIONS, 3, 3, poses=True, refine=False), both.stream(window=3, refine=False)
    pushed = stream.push(video)
    conversations = [tiny.user(video[:2], "Where?"), tiny.user(tiny.image(video[0]), "And here?")]
    inputs = tiny.tokenise(processor, conversations).to(model.device)
    generated = model.generate(**inputs, max_new_tokens=3, num_beams=2, do_sample=False, output_poses=True)
    rows = [{"video": str(VIDEO), "messages": [{"role": "user", "content": [None, text]}]} for text in QUESTIONS]
    answers = [
        *(asked.answers, stream.ask(QUESTIONS, 3).answers, both.chat(tiny.user("Hello"), 3)),
        *(generated.sequences.tolist(), answer_group(both, rows, Protocol.of(processor, 2), 3)),
    ]
    paths = [asked.trajectory, pushed, both.poses(video, all_frames=True, refine=False)]
    paths += processor.post_process_poses(generated, inputs) + processor.post_process_poses(model(**inputs), inputs)
    scores = list(Screener(both, 2)(video).values())
    return answers, np.concatenate([scores, *(path.world_from_camera.ravel() for path in paths)])


def device_map(folder, first, second):
    """The parts take turns, so that each gets its input from the other device. Tied weights cannot be parted."""
    model = AutoModel.from_pretrained(folder)
    tables = ["lm_head", f"model.{model.backbone.language}.embed_tokens"]
    places, turns = dict.fromkeys(tables, first), defaultdict(int)

    def assign(name, module):
        is_whole = type(module).__name__ in model._no_split_modules or not list(module.children())
        for own, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)) * (not is_whole):
            places[f"{name}.{own}"] = second
        if is_whole and name not in tables and [*module.parameters(), *module.buffers()]:
            turns[part := name.rpartition(".")[0]] += 1
            places[name] = (first, second)[turns[part] % 2]
        for child_name, child in module.named_children() if not is_whole else ():
            assign(f"{name}.{child_name}".lstrip("."), child)

    assign("", model)
    return places


@pytest.fixture(scope="module")
def adapters(checkpoints, tmp_path_factory):
    """Each changes its model as much as a real fine-tuning does."""
    root = tmp_path_factory.mktemp("adapters")
    values = {"datasets": [str(samples.mixed_manifest(root))], "max_steps": 2, "use_peft": True, "save_strategy": "no"}
    values |= {"learning_rate": 2e-3, "pose_learning_rate": 2e-3, "per_device_train_batch_size": 9, "num_frames": 2}
    for name, more in (("lora", {}), ("qlora", {"load_in_4bit": True})):
        own = {"model_name_or_path": str(checkpoints["qwen2_5_vl"]), "output_dir": str(root / name)}
        (trainer := trained(values | more | own)).save_model()
    return root, trainer


@pytest.fixture(scope="module", params=[*tiny.FAMILIES, "released", "lora"])
def on_one_device(request, checkpoints):
    folders = checkpoints | {"released": tiny.RELEASED / "checkpoints/p-64-bidirectional"}
    folder = request.getfixturevalue("adapters")[0] / "lora" if request.param == "lora" else folders[request.param]
    return folder, every_entry(CambrianP.from_pretrained(folder, "float32", "cpu"))


@pytest.mark.parametrize("devices", [(0, 1), (0, "cpu"), "auto"], ids=["two GPUs", "offload", "auto"])
def test_every_entry_gives_the_results_of_one_device(on_one_device, devices):
    folder, (answers, numbers) = on_one_device
    size = 4 * AutoModel.from_pretrained(folder).num_parameters()
    options = {"device_map": "auto" if devices == "auto" else device_map(folder, *devices)}
    with gpus(0.8 * size, 0.8 * size):
        both = CambrianP.from_pretrained(folder, "float32", **options)
        assert len(set(both.model.hf_device_map.values())) > 1
        found = every_entry(both)
    assert found[0] == answers
    np.testing.assert_allclose(found[1], numbers, atol=2e-4)


def test_a_macs_gpu_and_its_cpu_give_the_same_results(on_one_device, monkeypatch):
    folder, (answers, numbers) = on_one_device
    monkeypatch.setattr(memory, "get_max_memory", lambda: {"mps": 10**10})
    on_cpu = CambrianP.from_pretrained(folder, "float32", "cpu")
    with pretending():
        for tensor in (*on_cpu.model.parameters(), *on_cpu.model.buffers()):
            tensor.data = tensor.data.to("mps")
        found = every_entry(on_cpu)
    assert found[0] == answers
    np.testing.assert_allclose(found[1], numbers, atol=2e-4)


def test_the_pretence_fails_as_gpus_would():
    with gpus(1, 1):
        on_first, on_second = torch.zeros(2, device="cuda:0"), torch.zeros(2, dtype=torch.long).to(1)
        for mixing in (lambda: on_first + on_second, lambda: on_first[on_second], lambda: on_first + torch.ones(2)):
            with pytest.raises(RuntimeError, match="cuda"):
                mixing()


def test_a_model_that_fits_one_gpu_goes_on_the_roomiest(checkpoints):
    with gpus(2e9, 8e9):
        model = CambrianP.from_pretrained(checkpoints["qwen3_vl"]).model
        assert {str(weight.device) for weight in model.parameters()} == {"cuda:1"}


def placed(monkeypatch, gigabytes, frames, quantize=None):
    monkeypatch.setattr(memory, "get_max_memory", lambda: dict(enumerate(np.multiply(gigabytes, 1e9))) | {"cpu": 64e9})
    needs = memory.Needs("7B", 6.5e9 if quantize else 16.6e9, SEVEN_B, torch.bfloat16, quantize)
    return memory.place(needs, "auto", frames), needs.working(frames)


@pytest.mark.parametrize(("gigabytes", "offloads"), [([16], True), ([12], True), ([12, 12], False), ([17.5], True)])
def test_a_small_gpu_keeps_room_for_the_frames(monkeypatch, caplog, gigabytes, offloads):
    with caplog.at_level(logging.WARNING):
        placement, working = placed(monkeypatch, gigabytes, 128)
    assert working > 128 * 73 * 2 * (28 * 2 * 512 + 3 * 18944)  # the KV cache and one MLP
    assert placement.max_memory[0] == pytest.approx(gigabytes[0] * 1e9 - working)
    assert ("cpu" in placement.max_memory) == ("quantize 4bit" in caplog.text) == offloads


def test_frames_that_cannot_fit_are_refused_with_a_number_that_does(monkeypatch):
    with pytest.raises(MemoryError, match=r"for 128 frames.* about \d+ frames fit") as refusal:
        placed(monkeypatch, [8], 128, "4bit")
    fitting = int(re.search(r"about (\d+)", str(refusal.value))[1])
    assert placed(monkeypatch, [8], fitting, "4bit")[0].device_map == "cuda:0"
    with pytest.raises(MemoryError):
        placed(monkeypatch, [8], fitting + 1, "4bit")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("ask VIDEO Where? --frames 8", "about 4 should fit, so set --frames"),
        ("pose VIDEO --no-refine --all-frames --window 6", "about 3 should fit, so set --window"),
        ("eval qa MANIFEST --frames 8 --limit 1 --out OUT.json", "about 4 should fit"),
        ("train smolvlm2-cpu --datasets MANIFEST --output_dir OUT", "load_in_4bit: true, or fewer num_frames"),
    ],
    ids=["ask", "pose", "eval", "train"],
)
def test_running_out_of_memory_is_one_line_with_advice(checkpoints, tmp_path, monkeypatch, capsys, words, advice):
    def encode(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(CambrianPForConditionalGeneration, "encode", encode)
    for name, value in (("VIDEO", VIDEO), ("MANIFEST", samples.mixed_manifest(tmp_path)), ("OUT", tmp_path / "out")):
        words = words.replace(name, str(value))
    flag = "--model_name_or_path" if words.startswith("train") else "--model"
    assert main([*words.split(), flag, str(checkpoints["smolvlm"])]) == 1
    assert advice in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_a_gpu_that_only_emulates_bfloat16_gets_float16(backbones, tmp_path, capability, dtype):
    """The type is only under `text_config`, as in the real Qwen3-VL."""
    file = shutil.copytree(backbones["qwen3_vl"], tmp_path / "model") / "config.json"
    config = json.loads(file.read_text())
    del config["dtype"]
    put(file, config | {"text_config": config["text_config"] | {"dtype": "bfloat16"}})
    assert load_config(file.parent).dtype == torch.bfloat16
    with gpus(8e9, capability=capability):
        assert CambrianP.from_pretrained(file.parent).model.dtype == dtype
        args = object.__new__(CambrianPTrainingConfig)
        args._choose_precision()
    assert (args.fp16, args.bf16) == (dtype == torch.float16, dtype == torch.bfloat16)


def test_one_process_trains_on_one_gpu_of_several(tmp_path):
    args = CambrianPTrainingConfig(str(tmp_path))
    args._n_gpu = 8  # what upstream finds there, and wraps the model in nn.DataParallel for
    assert (args.n_gpu, args.train_batch_size) == (1, 1)


def test_an_adapter_survives_on_a_quantised_base(adapters, checkpoints, tmp_path):
    root, trainer = adapters
    inputs = AutoProcessor.from_pretrained(root / "qlora")(text="Where?", videos=VIDEO)

    @torch.no_grad()
    def logits(folder, **options):
        return CambrianP.from_pretrained(folder, "float32", **options).model(**inputs).logits[0, -1]

    base, quantised_base = (logits(checkpoints["qwen2_5_vl"], quantize=kind) for kind in (None, "4bit"))
    with torch.no_grad():
        live = trainer.model.eval()(**inputs)
    loaded = CambrianP.from_pretrained(root / "qlora", "float32", quantize="4bit")
    torch.testing.assert_close(loaded.model(**inputs).poses, live.poses, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits(root / "qlora", quantize="4bit"), live.logits[0, -1], atol=1e-4, rtol=0)
    effect, kept = logits(root / "lora") - base, logits(root / "lora", quantize="4bit") - quantised_base
    assert effect @ kept / (effect @ effect) > 0.6
    with pytest.raises(ValueError, match="for running only"):
        loaded.model.save_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("key", "stored"),
    [("load_rec_model", False), ("camera_tokens_place", "prepend_to_frame"), ("mm_spatial_pool_mode", "average")],
)
def test_a_stored_setting_can_be_overridden_as_the_refusal_says(tmp_path, key, stored):
    original = tiny.RELEASED / "checkpoints/p-64-bidirectional"
    file = shutil.copytree(original, folder := tmp_path / "model") / "config.json"
    config = json.loads(file.read_text())
    put(file, config | {key: stored})
    with pytest.raises(ValueError, match=f"pass {key}={config[key]!r} to from_pretrained, or --set") as refusal:
        CambrianP.from_pretrained(folder)

    override, video = {key: config[key]}, frames(2)
    expected = CambrianP.from_pretrained(original).poses(video, refine=False).world_from_camera
    through_auto = CambrianP(*(auto.from_pretrained(folder, **override) for auto in (AutoModel, AutoProcessor)))
    assert (
        main(["export", str(folder), "--out", str(tmp_path / "out"), "--set", str(refusal.value).split()[-1][:-1]]) == 0
    )
    for both in (
        through_auto,
        CambrianP.from_pretrained(folder, **override),
        CambrianP.from_pretrained(tmp_path / "out"),
    ):
        np.testing.assert_allclose(both.poses(video, refine=False).world_from_camera, expected, atol=1e-6)
    assert not CambrianP.from_pretrained(original, load_rec_model=False).model.config.has_pose_head
