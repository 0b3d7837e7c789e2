import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from test_eval_pose import MODEL, run
from test_training import launch

import samples
from cambrian_p import CambrianP
from cambrian_p.cli import main
from cambrian_p.eval.qa.spatial_benchmarks import by_distance, score_row
from cambrian_p.eval.results import bootstrap
from samples import copy_video, put
from tiny import FIXTURES, VIDEO, user

CASES = json.loads((FIXTURES / "scoring_cases.json").read_text())
SMALL = ("--model", MODEL, "--dtype", "float32", "--frames", "3", "--max-new-tokens", "4")
OPTIONS = ["A. sofa", "B. desk"]


def test_every_case_scores_as_the_official_scorers_do():
    for case in CASES["cases"]:
        assert score_row(case["benchmark"], case, case["prediction"])["score"] == pytest.approx(
            case["score"], abs=1e-9
        ), case


def test_scores_add_up_as_the_official_scorers_do(tmp_path, capsys):
    vsi, vsti = (
        run(
            capsys,
            "score",
            name,
            put(tmp_path / "p.jsonl", [case for case in CASES["cases"] if case["benchmark"] == name]),
        )
        for name in ("vsibench", "vstibench")
    )
    expected = CASES["aggregate"]
    assert [vsi["overall"], *vsi["parts"].values()] == pytest.approx(
        list(expected["vsibench_official"].values()), abs=1e-9
    )
    assert vsti["overall"] == pytest.approx(expected["vstibench_official"]["overall"], abs=1e-9)
    assert {"overall": vsti["overall_by_column"]} | vsti["parts"] == pytest.approx(
        expected["vstibench_five_groups_derived"]
    )
    assert vsi["interval"][0] < vsi["overall"] < vsi["interval"][1]


def test_unparsable_answers_are_counted_and_bad_rows_named(tmp_path, capsys):
    rows = [{"question_type": "object_counting", "ground_truth": 2, "prediction": text} for text in (2, "two", None)]
    rows.append({"question_type": "route_planning", "ground_truth": "A", "prediction": "(A)"})
    assert main(["eval", "score", "vsibench", str(put(tmp_path / "p.jsonl", rows))]) == 0
    assert "4 questions; 3 unparsable answers" in capsys.readouterr().out
    assert (
        main(["eval", "score", "vsibench", str(put(tmp_path / "p.jsonl", [rows[0] | {"question_type": "colour"}]))])
        == 1
    )
    assert "line 1: vsibench has no question type 'colour'" in capsys.readouterr().err


def test_the_interval_resamples_videos_not_questions():
    def width(video_of):
        items = [{"video": video_of(i), "question_type": "all", "score": i // 20 % 2} for i in range(400)]
        return np.ptp(bootstrap([items], lambda means: means["all"]))

    assert width(lambda i: i) == pytest.approx(2 * 1.96 * 0.5 / 400**0.5, rel=0.15)
    assert width(lambda i: i // 20) == pytest.approx(2 * 1.96 * 0.5 / 20**0.5, rel=0.15)


def test_distances_fall_into_bands_of_equal_ratio():
    scores = {1: 1, 9: 1, 11: 0, 99: 1, 1000: 0}
    items = [
        {"question_type": "object_rel_distance", "distance": d, "room_size": 20, "score": s} for d, s in scores.items()
    ]
    bands = by_distance(items)["object_rel_distance"]
    assert [tuple(band.values()) for band in bands.values()] == [(2, 100), (2, 50), (1, 0)]


def vsibench(folder):
    rows = [
        {"id": i, "dataset": "scannet", "scene_name": f"scene{i // 3}", "question": f"Question {'very ' * i}hard?"}
        | ({"question_type": "route_planning", "options": OPTIONS, "ground_truth": "A"} if i % 2 else {})
        for i in range(6)
    ]
    put(
        folder / "test.jsonl",
        [{"question_type": "object_counting", "options": None, "ground_truth": "6"} | row for row in rows],
    )
    copy_video(folder / "scannet/scene0.mp4")
    with zipfile.ZipFile(folder / "scannet.zip", "w") as archive:
        archive.write(FIXTURES / "videos/av1.mp4", "scannet/scene1.mp4")


def vstibench(folder):
    row = {
        "video_path": "ScanNet/videos/val/scene0.mp4",
        "question": "Which way?",
        "options": OPTIONS,
        "mc_answer": "B",
    }
    kinds = {"camera_movement_direction": "desk", "camera_displacement": "1.5"}
    put(folder / "test.json", [row | {"question_type": kind, "ground_truth": truth} for kind, truth in kinds.items()])
    copy_video(folder / row["video_path"])


def revsi(folder):
    row = {"scene_id": "scene0", "num_frames": "all", "question": "How many?", "options": None, "ground_truth": "6"}
    rows = [row | {"question_type": f"object_counting_{kind}"} for kind in ("single", "multiple")]
    copy_video(folder / "all_frame/scene0.mp4")
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), folder / "all_frame/test-00000.parquet")
    put(
        folder / "README.md",
        "---\nconfigs:\n- config_name: all_frame\n  data_files: [{split: test, path: all_frame/test-*}]\n---\n",
    )


@pytest.fixture(autouse=True)
def hf_home(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "home/datasets")


@pytest.mark.parametrize(
    ("write", "ending"),
    [
        (vsibench, "hard?\nPlease answer the question using a single word or phrase."),
        (vstibench, "\nOptions:\nA. sofa\nB. desk\nAnswer with the option's letter from the given choices directly."),
        (revsi, "How many?\nAnswer the question using a single integer or decimal number."),
    ],
)
def test_spatial_benchmarks_give_the_answers_of_separate_runs(tmp_path, capsys, write, ending):
    write(tmp_path / "data")
    run(capsys, "qa", write.__name__, "--data", tmp_path / "data", *SMALL, "--out", tmp_path / "out.json")
    results, model = json.loads((tmp_path / "out.json").read_text()), CambrianP.from_pretrained(MODEL, "float32")
    assert results["protocol"]["fit"] == "pad"
    assert results["items"][0]["prompt"].startswith("These are frames of a video.\n")
    assert results["items"][0]["prompt"].endswith(ending)
    for item in results["items"]:
        clip = model.processor.clip(FIXTURES / "videos/av1.mp4" if "scene1" in item["video"] else VIDEO, 3, fit="pad")
        assert item["prediction"] == model.chat(user(clip, item["prompt"]), 4)


def test_a_run_resumes_spreads_over_processes_and_compares(tmp_path, capsys, monkeypatch):
    vsibench(tmp_path / "data")
    command = ("qa", "vsibench", "--data", tmp_path / "data", *SMALL, "--out")
    run(capsys, *command, tmp_path / "whole.json")
    run(capsys, *command, tmp_path / "resumed.json", "--limit", 3)
    log = tmp_path / "resumed.log/process-0.jsonl"
    put(log, log.read_text() + '\n{"question": "cut o')
    asked, ask = [], CambrianP.chat_together
    monkeypatch.setattr(CambrianP, "chat_together", lambda *args: asked.append(args[1]) or ask(*args))
    run(capsys, *command, tmp_path / "resumed.json")
    assert list(map(len, asked)) == [3]

    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    launch("ddp", "-m", "cambrian_p", "eval", *command, tmp_path / "two.json")
    assert len(list((tmp_path / "two.log").glob("process-*"))) == 2
    whole, *others = (
        json.loads((tmp_path / f"{name}.json").read_text())["items"] for name in ("whole", "resumed", "two")
    )
    assert others == [whole, whole]

    assert main(["eval", *map(str, command), str(tmp_path / "whole.json"), "--no-camera-tokens"]) == 1
    assert "other settings" in capsys.readouterr().err
    run(capsys, *command, tmp_path / "plain.json", "--no-camera-tokens")
    assert run(capsys, "compare", tmp_path / "whole.json", tmp_path / "plain.json")["differences"] == ["camera_tokens"]


def test_a_manifest_of_any_rows_is_a_benchmark(tmp_path, capsys):
    manifest = samples.mixed_manifest(tmp_path)
    assert run(capsys, "qa", manifest, *SMALL, "--out", tmp_path / "out.json")["questions"] == 4
    truths = {"Left.": ("left", "right"), "B": ("b.", "C"), "10": ("10.2", "ten")}
    for truth, predictions in truths.items():
        assert [score_row("manifest", {"ground_truth": truth}, text)["score"] for text in predictions] == [1, 0]
