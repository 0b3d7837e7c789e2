"""Folders for other people: they stand alone, give our results, and say nothing of the machine that made them."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, pipeline

import samples
from cambrian_p import CambrianP, Trajectory, export_model
from cambrian_p.cli import main
from environments import environment, run
from hub import TOKEN, stand_in_hub
from samples import put
from tiny import RELEASED, STOCK_FAMILIES, VIDEO, as_stock, frames, image, tokenise, user

AUTHORS = RELEASED / "checkpoints" / "p-64-bidirectional"
TURN = "Which way did the camera turn?"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def lora_run(backbones, tmp_path_factory):
    root = tmp_path_factory.mktemp("private-place")
    base = shutil.copytree(backbones["qwen2_5_vl"], root / "my-base")
    put(base / "README.md", "---\nlicense: mit\n---\n")
    recipe = {"model_name_or_path": str(base), "datasets": [{"path": str(samples.mixed_manifest(root))}]}
    recipe |= {"output_dir": str(root / "run"), "hub_token": TOKEN, "use_peft": True, "use_cpu": True, "frame_size": 32}
    recipe |= {
        "num_frames": 3,
        "max_steps": 2,
        "save_steps": 2,
        "learning_rate": 0.01,
        "per_device_train_batch_size": 9,
    }
    assert main(["--traceback", "train", str(put(root / "mine.yaml", json.dumps(recipe)))]) == 0
    return root / "run"


@pytest.mark.parametrize("part", ["", "checkpoint-2"])
def test_a_lora_run_is_merged_and_described_without_its_paths(lora_run, tmp_path, part):
    before, out = contents(lora_run.parent), tmp_path / "merged"
    assert main(["export", str(lora_run / part), "--out", str(out)]) == 0
    assert contents(lora_run.parent) == before
    assert not list(out.glob("adapter*"))
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1

    merged, adapted, base = (AutoModel.from_pretrained(path) for path in (out, lora_run, lora_run.parent / "my-base"))
    torch.testing.assert_close(merged.state_dict(), adapted.state_dict(), atol=0, rtol=0)
    assert not torch.equal(*(model.language_model.layers[0].mlp.up_proj.weight for model in (merged, base)))

    card = ModelCard.load(out / "README.md")
    assert card.data.license == "mit"
    for fact in ("| Base model | `my-base` |", "learning_rate: 0.01", "OpenCV axes", "| Scale | Metres |"):
        assert fact in card.text
    for name, content in contents(out).items():
        assert not re.search(f"private-place|{TOKEN}|{Path(__file__).parents[2]}".encode(), content), name


def test_an_export_of_an_export_is_the_same(lora_run, tmp_path):
    export_model(lora_run, tmp_path / "a/model")
    export_model(tmp_path / "a/model", tmp_path / "b/model")
    first, second = (contents(tmp_path / name / "model") for name in "ab")
    for name in ("README.md", "recipe.yaml", "config.json", "model.safetensors", "processor_config.json"):
        assert first[Path(name)] == second[Path(name)], name


def test_the_card_follows_the_model(backbones, tmp_path):
    for name, source in {"authors": AUTHORS, "stock": backbones["smolvlm"], "small": "nano"}.items():
        assert main(["export", str(source), "--out", str(tmp_path / name), "--dtype", "bfloat16"]) == 0
    authors, stock, nano = (ModelCard.load(tmp_path / name / "README.md") for name in ("authors", "stock", "small"))
    assert "Arbitrary: not metres" in authors.text
    assert "| Licence | Not recorded" in authors.text
    assert "output_poses" not in stock.text
    assert (nano.data.license, "trained from nothing" in nano.text) == ("apache-2.0", True)
    assert AutoModel.from_pretrained(tmp_path / "small").dtype == torch.bfloat16
    export_model("nano", tmp_path / "mine", license="cc-by-4.0")
    assert ModelCard.load(tmp_path / "mine/README.md").data.license == "cc-by-4.0"


@pytest.mark.parametrize("family", STOCK_FAMILIES)
@pytest.mark.every_family
def test_the_backbone_alone_is_a_stock_model_with_our_logits(checkpoints, family, tmp_path, tmp_path_factory):
    ours, source = CambrianP.from_pretrained(checkpoints[family]), tmp_path_factory.mktemp("source")
    if not ours.processor.layout.has_fixed_size:
        ours.processor.frame_size = 32  # as a recipe may set it
    ours.save_pretrained(source)
    assert main(["export", str(source), "--out", str(tmp_path), "--backbone-only"]) == 0
    stock, report = AutoModelForImageTextToText.from_pretrained(tmp_path, output_loading_info=True)
    stock_processor = AutoProcessor.from_pretrained(tmp_path)
    assert not any(report.values())
    assert {type(one).__module__.partition(".")[0] for one in (stock, stock_processor)} == {"transformers"}
    assert stock.config.architectures == [type(stock).__name__]
    ours_or_private = re.compile(f"ambrian|{tmp_path.parent}".encode())
    assert [name for name, text in contents(tmp_path).items() if ours_or_private.search(text)] == [Path("README.md")]

    still = user(image(frames(1, size_hw=(40, 40))[0]), "Where?")
    pairs = [(tokenise(stock_processor, still), tokenise(ours.processor, still))]
    if family != "llava_onevision":  # whose stock model takes a video's pixels under another name
        pairs.append((video := tokenise(ours.processor, user(VIDEO, "Where?"), camera_tokens=False), video))
    for theirs, inputs in pairs:
        torch.testing.assert_close(stock(**as_stock(theirs)).logits, ours.model(**inputs).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("source", "out", "options", "message"),
    [
        ("model", "model/inner", [], "which export leaves as it is"),
        ("model", "model", [], "which export leaves as it is"),
        ("model", "full", [], "full exists already"),
        ("model", "new", ["--backbone-only"], "cannot stand alone"),
        ("full", "new", [], "full has no config.json"),
        ("no/such/folder", "new", [], "is not a folder here"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, monkeypatch, capsys, source, out, options, message):
    shutil.copytree(AUTHORS, tmp_path / "model")
    put(tmp_path / "full/notes.txt", "mine")
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    assert main(["export", source, "--out", out, *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(tmp_path) == before


def test_an_export_that_fails_halfway_leaves_no_folder(tmp_path, monkeypatch):
    def fail(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(ModelCard, "save", fail)
    assert main(["export", "nano", "--out", str(tmp_path / "new")]) == 1
    assert not any(tmp_path.iterdir())


def test_the_pipeline_answers_a_batch_as_ask_does(checkpoints, family):
    questions = ["Where?", "How far away is it?"]
    answer = pipeline("image-text-to-text", str(checkpoints[family]))
    options = {"generate_kwargs": {"do_sample": False}, "max_new_tokens": 4, "return_full_text": False}
    replies = answer([user(VIDEO, text) for text in questions], batch_size=2, **options)
    expected = CambrianP.from_pretrained(checkpoints[family]).ask(VIDEO, questions, max_new_tokens=4)
    assert [reply["generated_text"].strip() for (reply,) in replies] == expected


UPLOADS = """
import os, sys
from cambrian_p import CambrianP
from cambrian_p.cli import main

lora_run, other, authors = sys.argv[1:]
assert main(["export", lora_run, "--out", "merged", "--push-to-hub", "me/exported"]) == 0
assert main(["export", "me/exported", "--out", "again"]) == 0

model = CambrianP.from_pretrained(other, token=os.environ["HF_TOKEN"])
for part in (model.model, model.processor):
    part.push_to_hub("me/pushed")
model = CambrianP.from_pretrained(authors, "float32")
for part in (model.model, model.processor):
    part.save_pretrained("saved", push_to_hub=True, repo_id="me/saved")

del os.environ["HF_TOKEN"]
assert main(["export", "nano", "--out", "refused", "--push-to-hub", "me/refused"]) == 1
"""

STRANGER = """
import importlib.util, sys
from transformers import AutoModel, AutoProcessor, pipeline

assert importlib.util.find_spec("cambrian_p") is None
exec(sys.argv[1])
for name in ("exported", "pushed", "saved"):
    model = AutoModel.from_pretrained(f"me/{name}", trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(f"me/{name}", trust_remote_code=True)
    inputs = processor(text="Where?", videos="walk.mov", num_frames=3)
    output = model.generate(**inputs, max_new_tokens=1, output_poses=True)
    processor.post_process_poses(output, inputs)[0].save(f"{name}.json")
content = [{"type": "video", "path": "walk.mov"}, {"type": "text", "text": sys.argv[2]}]
answer = pipeline("image-text-to-text", "refused", trust_remote_code=True)
print(answer([{"role": "user", "content": content}], return_full_text=False)[0]["generated_text"])
"""


def test_uploads_run_where_only_the_cards_packages_are_installed(lora_run, checkpoints, tmp_path):
    sources = {"exported": lora_run, "pushed": checkpoints["smolvlm"], "saved": AUTHORS}
    shutil.copy(VIDEO, tmp_path / "walk.mov")
    with stand_in_hub(tmp_path / "home") as hub:
        options = {"cwd": tmp_path, "env": os.environ | hub.variables}
        hub.files["me/exported"] = {"adapter_config.json": b"{}", "notes.txt": b"mine"}
        uploads = run(sys.executable, "-c", UPLOADS, *sources.values(), **options)
        assert uploads.stdout.split() == [f"{hub.url}/me/exported"]
        assert "refused is whole, but was not uploaded" in uploads.stderr
        assert hub.is_private["me/exported"]
        assert hub.files["me/exported"].keys() == {"notes.txt", *os.listdir(tmp_path / "merged")}
        for files in hub.files.values():
            assert not re.search(f"{TOKEN}|{tmp_path.parent}|{RELEASED}".encode(), b"".join(files.values()))

        install, snippet = re.findall(
            r"```(?:bash|python)\n(.*?)```", (tmp_path / "refused/README.md").read_text(), re.S
        )
        python = environment(tmp_path / "stranger", shlex.split(install)[2:])
        printed = run(python, "-c", STRANGER, snippet, TURN, **options).stdout.splitlines()

    nano = CambrianP.from_pretrained("nano")
    assert printed == nano.ask(VIDEO, [re.search('text="(.*?)"', snippet)[1], TURN])
    assert len(Trajectory.load(tmp_path / "walk.tum")) == 8
    for name, source in sources.items():
        model = CambrianP.from_pretrained(source, "float32")
        inputs = model.processor(text="Where?", videos=VIDEO, num_frames=3)
        (path,) = model.processor.post_process_poses(model.model(**inputs), inputs)
        loaded = Trajectory.load(tmp_path / f"{name}.json")
        np.testing.assert_allclose(loaded.world_from_camera, path.world_from_camera, atol=1e-5)
