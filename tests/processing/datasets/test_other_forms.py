"""Other trainers' rows, in any storage, become the same row as ours."""

import base64
import datetime
import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants

from cambrian_p import CambrianPProcessor
from cambrian_p.cli import main
from cambrian_p.eval.qa.questions import manifest_questions
from cambrian_p.inference.defaults import NANO
from cambrian_p.processing.annotation.inputs import Inputs
from cambrian_p.processing.annotation.records import OutputFolder
from cambrian_p.processing.annotation.settings import AnnotationSettings
from cambrian_p.processing.annotation.stored_rows import store_rows, stored_rows
from cambrian_p.processing.datasets import media
from cambrian_p.processing.datasets.manifest import parse_row
from cambrian_p.processing.datasets.rows import open_posed
from cambrian_p.processing.datasets.storage import DataChoice, has_splits, records_at
from cambrian_p.processing.files.text import json_list_items
from cambrian_p.recipes.data.checking import check_data
from cambrian_p.recipes.data.examples import Examples
from cambrian_p.recipes.data.mixture import DatasetSettings, load_mixture
from cambrian_p.recipes.train import train
from environments import run
from hub import stand_in_hub
from samples import C2W, COUNT, PIXELS, W2C, copy_video, put, tum_rows
from tiny import VIDEO

ASKED, TOLD = "Which way did the camera turn?", "left"
TEXT, PLACE = {"type": "text", "text": ASKED}, {"type": "video"}


def user(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def told(text=TOLD):
    return {"role": "assistant", "content": text}


def llava(text):
    return [{"from": "human", "value": text}, {"from": "gpt", "value": TOLD}]


DATA_URL = "data:video/mp4;base64," + base64.b64encode(Path(VIDEO).read_bytes()).decode()
FORMS = {
    "ours": {"video": "a.mp4", "messages": [user(ASKED), told()]},
    "LLaMA-Factory": {"videos": ["a.mp4"], "images": [], "messages": [user(f"<video>{ASKED}"), told()]},
    "ShareGPT": {"videos": ["a.mp4"], "conversations": llava(f"<video>{ASKED}")},
    "Alpaca": {"videos": ["a.mp4"], "instruction": f"<video>{ASKED}", "input": "", "output": TOLD},
    "ms-swift": {"videos": ["a.mp4"], "query": f"<video>{ASKED}", "response": TOLD},
    "LLaVA-Video": {"id": 7, "video": "a.mp4", "conversations": llava(f"<image>\n{ASKED}")},
    "LLaVA, tag last": {"video": "a.mp4", "conversations": llava(f"{ASKED}\n<image>")},
    "TRL": {"videos": ["a.mp4"], "messages": [user(PLACE, TEXT), told([{"type": "text", "text": TOLD}])]},
    "TRL, prompt": {"video": "a.mp4", "prompt": [user(PLACE, TEXT)], "completion": [told()]},
    "TRL, plain prompt": {"video": "a.mp4", "prompt": ASKED, "completion": TOLD},
    "Qwen": {"messages": [user(PLACE | {"video": "a.mp4"}, TEXT), told()]},
    "transformers": {"messages": [user(PLACE | {"path": "a.mp4"}, TEXT), told()]},
    "OpenAI": {"messages": [user({"type": "video_url", "video_url": {"url": DATA_URL}}, TEXT), told()]},
    "a table": {"video_path": "a.mp4", "question": ASKED, "answer": TOLD},
    "a video folder": {"file_name": "a.mp4", "Question": ASKED, "Answer": TOLD},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    media._cache.cache_clear()
    copy_video(tmp_path / "a.mp4")
    copy_video(tmp_path / "b.mp4")
    for index in range(4):
        put(tmp_path / f"{index}.png", PIXELS[index])
    yield tmp_path
    media._cache.cache_clear()


def rows_at(path, **choice):
    records, root = records_at(Path(path), DataChoice(**choice))
    return [parse_row(record, str(root)) for _, record in records]


def assert_is_the_row(row):
    assert row["messages"] == [{"role": "user", "content": [None, ASKED]}, {"role": "assistant", "content": [TOLD]}]
    assert Path(row["video"]).read_bytes() == Path(VIDEO).read_bytes()
    assert row.keys() == {"video", "messages", "source"}


def stored(rows, name):
    if name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name)
    elif name.endswith(".parquet"):
        datasets.Dataset.from_list(rows, on_mixed_types="use_json").to_parquet(name)
    elif name == "saved":
        datasets.Dataset.from_list(rows, on_mixed_types="use_json").save_to_disk(name)
    else:
        put(Path(name), rows)
    return name


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.csv", "rows.parquet", "saved"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_in_each_storage_is_the_same_row(form, name):
    first, second = rows_at(stored([FORMS[form]] * 2, name), root=".")
    assert first == second
    assert_is_the_row(first)


@pytest.mark.parametrize("form", FORMS)
def test_annotate_writes_each_form_as_the_same_row(form, folder):
    out = OutputFolder(folder / "posed", AnnotationSettings())
    ((written, job),) = Inputs([], out).rows_of(put(folder / "m.jsonl", [FORMS[form]]))
    assert_is_the_row(parse_row(json.dumps(written), str(put(out.path / "x", "").parent)))
    assert job.video == written["video"] and not (folder / "cache").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"video;question;answer\r\na.mp4;{ASKED};{TOLD}\r\n;;\r\n",
        f"\ufeffMy questions\n\nVideo\tQuestion\tAnswer\n\na.mp4\t{ASKED}\t{TOLD}",
        f'sep=,\nVideo Path, Question, Answer,\n"a.mp4", "{ASKED}", {TOLD},\n',
    ],
    ids=range(3),
)
def test_a_spreadsheet_reads_as_a_clean_file(text, folder):
    (row,) = rows_at(put(folder / "rows.csv", text.encode()))
    assert_is_the_row(row)


def test_a_tables_text_stays_text_and_its_options_get_their_types(folder):
    text = 'video,question,answer,start_frame,end,is_metric\na.mp4,[1],007,2.0,"1,5",TRUE\na.mp4,NA,None,,,\n'
    first, second = rows_at(put(folder / "rows.csv", text))
    assert [turn["content"][-1] for turn in first["messages"] + second["messages"]] == ["[1]", "007", "NA", "None"]
    assert (first["start_frame"], first["end"], first["is_metric"]) == (2, 1.5, True)


@pytest.mark.parametrize(
    "text", ["[]", ' [ {"a": [1, "],"]} ,\n2 ]\n', "[1,]", "[1 2]", "[1", "[1] 2", "[,1]", "[[1]]"]
)
def test_a_list_read_item_by_item_is_the_list(text, folder):
    try:
        expected = json.loads(text)
    except json.JSONDecodeError:
        with pytest.raises(ValueError, match="line 1: not valid JSON"):
            list(json_list_items(put(folder / "rows.json", text)))
    else:
        assert list(json_list_items(put(folder / "rows.json", text))) == expected


def with_video_column(video, **columns):
    rows = {"video": [video], "question": [ASKED], "answer": [TOLD]} | columns
    return datasets.Dataset.from_dict(rows).cast_column("video", datasets.Video())


def test_a_video_column_needs_no_decoder_of_its_own(folder):
    dataset = with_video_column({"bytes": Path(VIDEO).read_bytes(), "path": "gone.mp4"}).class_encode_column("answer")
    dataset.to_parquet("rows.parquet")
    dataset.save_to_disk("saved")
    given = json.loads(load_mixture([DatasetSettings("mine")], 0, dataset).table[0]["row"])
    for row in (*rows_at("rows.parquet"), *rows_at("saved"), given):
        assert_is_the_row({key: value for key, value in row.items() if key not in ("origin", "sampling")})
    assert len(list((folder / "cache").rglob("*.mp4"))) == 1


def test_training_takes_train_and_evaluation_a_held_out_split():
    splits = {name: with_video_column("a.mp4", answer=[name]) for name in ("train", "validation", "test")}
    datasets.DatasetDict(splits).save_to_disk("saved")
    for choice, split in (({}, "train"), ({"is_held_out": True}, "test"), ({"split": "validation"}, "validation")):
        assert rows_at("saved", **choice)[0]["messages"][1]["content"] == [split]
    with pytest.raises(ValueError, match="no split dev; choose one of train, validation, test"):
        rows_at("saved", split="dev")


def test_a_hub_data_set_is_read_by_its_name(folder):
    datasets.Dataset.from_list([FORMS["a table"]] * 2).to_parquet("rows.parquet")
    with stand_in_hub(folder / "home") as hub:
        hub.files["me/walks"] = {"train.parquet": Path("rows.parquet").read_bytes(), "a.mp4": Path(VIDEO).read_bytes()}
        os.remove("a.mp4")
        check, variables = (sys.executable, "-m", "cambrian_p", "data", "check"), os.environ | hub.variables
        report = json.loads(run(*check, "me/walks", "--json", env=variables).stdout)
        assert (report["rows"]["QA-only video"], report["bad_rows"]) == (2, [])
        assert "no data set on the Hub" in run(*check, "me/other", env=variables, status=1).stderr


def test_tags_stand_where_they_are_written_and_only_for_media():
    turns = [user("Is <image> in <video> or <video>?"), told("<image>"), user("And <image>? Explain <image>."), told()]
    row = parse_row({"messages": turns, "videos": ["a.mp4", "b.mp4"], "images": ["0.png", "1.png"]}, "")
    contents = [["Is ", None, "in ", None, "or ", None, "?"], ["<image>"], ["And ", None, "? Explain <image>."], [TOLD]]
    assert [turn["content"] for turn in row["messages"]] == contents
    assert row["media_kinds"] == ["image", "video", "video", "image"]
    assert parse_row({"messages": turns}, "")["messages"][0]["content"] == [turns[0]["content"]]


def test_several_videos_and_lists_of_frames_reach_the_model_in_order(checkpoints):
    second = PLACE | {"video": ["0.png", "1.png", "2.png"]}
    turn = user(PLACE | {"video": "a.mp4", "video_end": 0.35}, {"type": "image", "image": "3.png"}, second, TEXT)
    processor = CambrianPProcessor.from_pretrained(checkpoints["qwen3_vl"], num_frames=4)
    row = parse_row({"messages": [turn, told()]}, "")
    first, still, last = Examples(processor, jitter=0).prompt(row, False, np.random.default_rng(0)).media
    assert (first.indices.tolist(), last.indices.tolist()) == ([0, 1, 2, 3], [0, 1, 2])
    assert (last.source.read([2], lambda _, frame: frame)[0] == PIXELS[2]).all() and not hasattr(still, "indices")


def test_only_a_completion_is_learnt(checkpoints):
    processor = CambrianPProcessor.from_pretrained(checkpoints["qwen3_vl"])
    earlier = [user("a"), told("forward"), user("b")]

    def learnt(record):
        labels = Examples(processor).prompt(parse_row(record, ""), False, np.random.default_rng(0)).labels
        return processor.tokenizer.decode(labels[labels >= 0], skip_special_tokens=True)

    assert learnt({"prompt": earlier, "completion": [told()]}) == TOLD
    assert learnt({"system": "s", "history": [["a", "forward"]], "query": "b", "response": TOLD}) == "forward" + TOLD


@pytest.mark.parametrize("answer", ["B", "(b)", "right", "B. right"])
@pytest.mark.parametrize("options", [["left", "right"], ["A. left", "B. right"], {"A": "left", "B": "right"}], ids=str)
def test_options_are_asked_and_the_answer_is_their_letter(options, answer):
    asked, truth = parse_row({"question": ASKED, "options": options, "answer": answer}, "")["messages"]
    assert f"{ASKED}\nOptions:\nA. left\nB. right\n" in asked["content"][0] and truth["content"] == ["B"]


@pytest.mark.parametrize("poses", [C2W, C2W[:, :3], C2W.reshape(-1, 16), tum_rows()], ids=lambda one: str(one.shape))
def test_inline_poses_equal_a_file(poses):
    clip = open_posed(parse_row({"video": "a.mp4", "poses": poses.tolist(), "is_metric": True}, ""))
    np.testing.assert_allclose(clip.camera_from_world, W2C, atol=1e-9)
    gappy = open_posed(parse_row({"video": "a.mp4", "poses": [None, *C2W[1:].tolist()]}, ""))
    assert clip.is_metric and gappy.frame_indices.tolist() == list(range(1, COUNT))


def test_a_change_to_inline_poses_or_a_later_video_changes_the_fingerprint(folder):
    def fingerprint(record):
        return load_mixture([DatasetSettings("mine")], 0, [record]).fingerprint()

    assert fingerprint({"video": "a.mp4", "poses": C2W.tolist()}) != fingerprint(
        {"video": "a.mp4", "poses": W2C.tolist()}
    )
    before = fingerprint(two := FORMS["LLaMA-Factory"] | {"videos": ["a.mp4", "b.mp4"]})
    put(folder / "b.mp4", b"other")
    assert fingerprint(two) != before


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"video": "a.mp4", "question": ASKED}, "has 'question' but no 'answer'; add it"),
        (FORMS["a table"] | {"options": ["x", "y"], "answer": 1}, "none of the 'options'; give its letter"),
        (FORMS["ours"] | {"video": "https://example.com/a.mp4"}, "is an address; download"),
        (FORMS["ours"] | {"video": "data:video/mp4;base64,???"}, "not valid base64"),
        ({"messages": [user(PLACE, TEXT), told()]}, "has no video for it"),
        ({"videos": ["a.mp4", "b.mp4"], "poses": "a.tum"}, "2 videos, and poses belong to one"),
        ({"video": "a.mp4", "poses": [[0, 0, 0, 0, 0, 0, 1]] * COUNT}, "'poses' have 7 numbers each"),
        ({"video": "a.mp4", "poses": C2W[:5].tolist()}, "'poses' has 5 poses for the 23 frames"),
        (FORMS["ms-swift"] | {"history": ["a"]}, "'history' must be"),
        (FORMS["LLaMA-Factory"] | {"videos": ["a.mp4", "c.mp4"]}, "c.mp4: no such video"),
    ],
    ids=range(10),
)
def test_a_bad_row_gets_its_line_and_the_fix(record, problem, folder):
    (bad,) = check_data(str(put(folder / "m.jsonl", [FORMS["ours"], record]))).bad_rows
    assert "m.jsonl, line 2: " in bad and problem in bad


def test_a_bad_line_of_a_table_hides_no_other(folder):
    put(folder / "m.csv", 'video,question,answer\na.mp4,"Two\nlines",x\na.mp4,Left, or right?,left\nc.mp4,q,a\n')
    first, second = check_data("m.csv").bad_rows
    assert "line 4: 4 cells under 3 names" in first and "line 5" in second


def test_training_and_evaluation_take_every_form_at_once(folder, capsys):
    put(folder / "rows.jsonl", [*FORMS.values(), {"video": "a.mp4", "poses": C2W.tolist()}])
    recipe = {"model_name_or_path": str(NANO), "datasets": ["rows.jsonl"], "output_dir": "run", "max_steps": 1}
    recipe |= {"per_device_train_batch_size": 32, "num_frames": 3, "max_bad_rows": 0, "dataloader_num_workers": 0}
    train(str(put(folder / "recipe.yaml", json.dumps(recipe))), [])
    assert main(["eval", "qa", stored([FORMS["OpenAI"]], "rows.parquet"), "--model", "run", "--out", "one.json"]) == 0
    assert main(["eval", "qa", "rows.jsonl", "--model", "run", "--out", "all.json"]) == 0
    items = [item for name in ("one.json", "all.json") for item in json.loads(Path(name).read_text())["items"]]
    assert len(items) == len(FORMS) + 1 and len({(item["input"], item["prediction"]) for item in items}) == 1


def test_a_true_answer_given_as_an_options_text_is_scored_as_its_letter(folder):
    record = {"video": "a.mp4", "question": ASKED, "options": ["left", "right"], "ground_truth": "right"}
    (question,) = manifest_questions(put(folder / "m.jsonl", [record]))
    assert question["ground_truth"] == "B"


def test_annotate_keeps_rows_that_it_cannot_pose_and_columns_of_any_type(folder):
    others = {"Taken": datetime.date(2026, 1, 2), "note": None}
    rows = [FORMS["LLaMA-Factory"] | others | {"videos": videos} for videos in (["0.png", "1.png"], ["a.mp4", "b.mp4"])]
    out = OutputFolder(folder / "posed", AnnotationSettings())
    out.path.mkdir()
    store_rows(Inputs([folder / stored(rows, "rows.parquet")], out))
    (frames, no_clip), (two, _) = stored_rows(out.path, {})
    assert (frames["video"], two["videos"], no_clip) == (["../0.png", "../1.png"], ["../a.mp4", "../b.mp4"], None)
    assert (two["Taken"], two["note"]) == ("2026-01-02", None)


def test_other_programs_files_and_columns_are_not_taken_for_data(folder):
    put(folder / "factory/dataset_info.json", {})
    assert not has_splits(folder / "factory") and not has_splits(Path("data/VSI-590K"))
    assert "frame_files" not in parse_row({"poses": "scene", "frames": [1, 2]}, "")
