"""The eight other benchmarks, through the real lmms-eval, on a few rows in each one's layout."""

import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest
from datasets import Dataset
from PIL import Image

from cambrian_p import CambrianP
from samples import PIXELS, copy_video, put
from tiny import SMOLVLM, VIDEO, image, user

PICTURES = [Image.fromarray(pixels) for pixels in PIXELS[:2]]
LETTERED = [f"{letter}. thing {letter}" for letter in "ABCDE"]

# The tiny model really answers. Then "B" or "2.0" takes the answer's place, so that each scorer has a known result.
RUN_ALL = """
import json, sys
from cambrian_p import cli
from cambrian_p.eval.lmms import model as plugin

root, model, *names = sys.argv[1:]
answer_group, calls = plugin.answer_group, []

def scripted(facade, rows, protocol, tokens):
    calls.append({"benchmark": name, "tokens": tokens, "answers": answer_group(facade, rows, protocol, 3)})
    return ["2.0" if "metres" in str(row["messages"]) else "B" for row in rows]

def refuse(event, details):
    if event == "socket.connect":
        raise SystemExit(f"connected to {details[1]}")

plugin.answer_group = scripted
sys.addaudithook(refuse)
for name in names:
    options = ["--data", f"{root}/{name.removesuffix('-subset')}", "--out", f"{root}/{name}.json", "--model", model]
    assert cli.main(["--traceback", "eval", "qa", name, *options]) == 0
json.dump(calls, open(f"{root}/calls.json", "w"))
"""


def repository(folder, configs):
    """`configs` maps each configuration to its splits, and those to their rows."""
    described = []
    for config, splits in configs.items():
        for split, rows in splits.items():
            Dataset.from_list(rows).to_parquet(folder / config / f"{split}.parquet")
        files = [{"split": split, "path": f"{config}/{split}.parquet"} for split in splits]
        described.append({"config_name": config, "data_files": files})
    put(folder / "README.md", f"---\nconfigs: {json.dumps(described)}\n---\n")


def png(picture):
    picture.save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write_benchmarks(root, home):
    """In each, "B" is right for the first of two rows."""
    from lmms_eval.tasks.mvbench.utils import DATA_LIST

    def two(row, column, right, wrong):
        return [row | {column: right}, row | {column: wrong}]

    spar = two({"image": PICTURES, "task": "obj_spatial_relation_oo", "question": "Where?"}, "answer", "B", "A")
    spar += two({"image": PICTURES[:1], "task": "depth_prediction_oc", "question": "In metres?"}, "answer", "2", "9")
    repository(root / "sparbench", {"default": {"test": spar}})
    row = {"id": 0, "images": list(map(png, PICTURES)), "question": "Where? ", "question_type": "MSR"}
    repository(root / "mmsi-bench", {"default": {"test": two(row, "answer", "B", "A")}})
    row = {"type": "Planning", "video_list": [{"path": "a.mp4"}], "frames_list": [["x"]], "ref_images": []}
    row |= {"system_prompt": "Look.", "task_prompt": "<video>", "user_prompt": "Where?", "format_prompt": " A or B."}
    rows = [*two(row, "ground_truth", "B", "A"), row | {"ground_truth": "B", "ref_images": ["left-out.png"]}]
    repository(root / "mmsi-video", {"default": {"test": rows}})
    row = {"id": "among_1", "images": PICTURES, "input_prompt": "<image>\n<image>\nWhere?", "grounded_output": ""}
    repository(root / "mindcube", {"full": {"combined": two(row, "gt_answer", "B", "A")}})
    row = {"key": "a", "demonstration_type": "human", "question": "How?", "options": ["up", "down"], "motion_type": "x"}
    splits = ("count", "direction", "rotation", "shape_trend", "velocity_frequency", "visual_cues")
    repository(root / "tomato", {"default": dict.fromkeys(splits, two(row, "answer", 1, 0))})
    rows = two({"video": "a.mp4", "question": "What?", "candidates": ["up", "down"]}, "answer", "down", "up")
    repository(root / "mvbench", {config: {"train": rows} for config in DATA_LIST})
    rows = two({"video_idx": "a", "question": "What?", "option": LETTERED}, "answer", "1", "0")
    repository(root / "egoschema", {"Subset": {"test": rows}, "GENERATION": {"test": [rows[0] | {"answer": None}]}})
    row = {"video_name": "a", "question_id": "0", "question": "What?", "options": ["up", "down", "in"]}
    repository(root / "perception-test", {"mc_question_val": {"validation": two(row, "answer_id", "1", "0")}})

    # Videos lie in a zip, in a tar file, loose in the repository, or where lmms-eval once unpacked them.
    for name, member in (("mmsi-video", "videos/a.mp4"), ("egoschema", "videos/a.MP4")):
        with zipfile.ZipFile(root / name / "videos_01.zip", "w") as archive:
            archive.write(VIDEO, member)
    with tarfile.open(root / "tomato/videos.tar.gz", "w:gz") as archive:
        archive.add(VIDEO, "videos/human/a.mp4")
    for folder in DATA_LIST.values():
        copy_video(root / "mvbench" / ("data0613" if "clevrer" in folder else "") / folder / "a.mp4")
    copy_video(home / "perceptiontest_val/videos/a.mp4")
    (home / "mvbench_video").symlink_to(root / "mvbench")  # as lmms-eval's own command leaves it


SCORED = {"sparbench": 4, "mmsi-bench": 2, "mmsi-video": 2, "mindcube": 2, "tomato": 12, "mvbench": 40}
SCORED |= {"egoschema-subset": 2, "perception-test": 2}


@pytest.fixture(scope="module")
def root(tmp_path_factory, checkpoints):
    root = tmp_path_factory.mktemp("lmms")
    write_benchmarks(root, root / "home")
    command = [sys.executable, "-c", RUN_ALL, root, checkpoints["smolvlm"], *SCORED, "egoschema"]
    environment = os.environ | {"HF_HOME": str(root / "home"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return root


@pytest.mark.parametrize(("name", "count"), SCORED.items())
def test_each_benchmark_is_scored(root, name, count):
    results = json.loads((root / f"{name}.json").read_text())
    assert (results["overall"], results["questions"], results["versions"]["lmms-eval"]) == (50, count, "0.7.3")


def test_egoschemas_full_set_gives_a_submission_file_and_no_upload(root):
    assert json.loads((root / "egoschema.submission.json").read_text()) == {"a": 1}


def test_questions_share_their_video_and_images_keep_their_places(root, checkpoints):
    calls = {call["benchmark"]: call for call in json.loads((root / "calls.json").read_text())}
    model = CambrianP.from_pretrained(checkpoints["smolvlm"])
    prompt = "Question: How?\nOptions:\n(A) up\n(B) down\nOnly give the best option.\n"
    assert calls["tomato"]["answers"] == [model.chat(user(VIDEO, prompt), 3)] * 12
    assert calls["mindcube"]["answers"] == [
        model.chat(user(image(PICTURES[0]), "\n", image(PICTURES[1]), "\nWhere?"), 3)
    ]
    assert [calls[name]["tokens"] for name in ("tomato", "mindcube", "sparbench")] == [16, 4096, 100]


@pytest.mark.parametrize(
    ("text", "score"), [("(c) down", 1), ("Clockwise", 1), ("The answer is C.", 1), ("It is c", 1), ("", 0)]
)
def test_tomato_reads_answers_as_the_authors_do(text, score):
    from cambrian_p.eval.lmms.tasks import score_tomato

    assert score_tomato({"answer": 2}, [text]) == {"score": score}


ROOMS_TASK = """
task: room_questions
dataset_path: json
dataset_kwargs: {data_files: {test: rooms/manifest.jsonl}}
test_split: test
output_type: generate_until
doc_to_visual: !function utils.video
doc_to_text: !function utils.prompt
doc_to_target: ground_truth
generation_kwargs: {max_new_tokens: 16}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""


@pytest.mark.slow
def test_real_smolvlm_gives_the_same_answers_through_both_routes(tmp_path):
    def run(*command):
        result = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]

    run("cambrian_p", "data", "synthesize", "--out", "rooms", "--rooms", "2", "--split", "test")
    run("cambrian_p", "eval", "qa", "rooms/manifest.jsonl", "--model", SMOLVLM, "--frames", "2", "--out", "ours.json")
    put(tmp_path / "tasks/rooms.yaml", ROOMS_TASK)
    put(
        tmp_path / "tasks/utils.py",
        "video = lambda d: ['rooms/' + d['video']]\nprompt = lambda d: d['messages'][0]['content']\n",
    )
    model = ("--model", "cambrian_p", "--model_args", f"pretrained={SMOLVLM},num_frames=2")
    run(
        "lmms_eval",
        *model,
        "--tasks",
        "room_questions",
        "--include_path",
        "tasks",
        "--log_samples",
        "--output_path",
        "theirs",
        "--verbosity",
        "DEBUG",
    )

    ours = [item["prediction"] for item in json.loads((tmp_path / "ours.json").read_text())["items"]]
    samples = map(json.loads, next(tmp_path.glob("theirs/**/*samples*.jsonl")).read_text().splitlines())
    theirs = ["".join(sample["filtered_resps"]) for sample in sorted(samples, key=lambda sample: sample["doc_id"])]
    assert len(ours) > 3
    assert all(ours)
    assert theirs == ours
