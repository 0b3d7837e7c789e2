"""Every key and option has an effect or is refused, and shared objects give each caller the right answer."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from test_outputs import TRAIN, command, folder  # noqa: F401
from transformers import pipeline

import tiny
from cambrian_p import CambrianP, CambrianPProcessor, Trajectory, read_video
from cambrian_p.eval.qa.spatial_benchmarks import score_row
from cambrian_p.inference.prefix import TOKENS_AT_ONCE
from cambrian_p.processing.datasets.manifest import parse_row
from cambrian_p.processing.prompts import PieceTokenizer
from footage import encode, walk
from samples import QA, put
from tiny import VIDEO, frames, tokenise, user

TURN = "Which way did the camera turn?"
POSED = {"video": "walk.mp4", "poses": "walk.tum"}


@pytest.fixture(scope="module")
def nano():
    return CambrianP.from_pretrained("nano")


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ({"prompts": [TURN], "completion": "Here."}, "messages"),
        ({"questions": [TURN], "answers": ["Here."]}, "messages"),
        ({"mesages": QA}, "messages"),
        ({"start_time": 1}, "start"),
        ({"End Time": 1}, "end"),
        ({"intrinsic": [1, 1, 1, 1]}, "intrinsics"),
        ({"K": [1, 1, 1, 1]}, "intrinsics"),
        ({"poses_convention": "camera_from_world"}, "pose_convention"),
        ({"ismetric": True}, "is_metric"),
    ],
    ids=range(9),
)
def test_a_key_that_was_meant_to_count_is_refused(keys, meant):
    with pytest.raises(ValueError, match=f"unknown key .*'{meant}'"):
        parse_row(POSED | keys, "")


def test_an_option_inside_a_manifests_message_is_listed_as_unused():
    turn = {"role": "user", "content": [{"type": "video", "nframes": 2}, {"type": "text", "text": TURN}]}
    parse_row(POSED | {"messages": [turn, QA[1]]}, "", unused := set())
    assert unused == {"content.nframes"}


def test_metadata_is_listed_once(tmp_path, capsys):
    put(tmp_path / "m.jsonl", [POSED | {"messages": QA, "id": n, "video_id": "a", "question": "?"} for n in range(3)])
    for words in ("data check m.jsonl", f"{TRAIN} --dry-run"):
        assert command(words) == 0
        assert capsys.readouterr().out.count("not used: id, question, video_id") == 1


def test_a_list_of_one_video_or_none_is_read(tmp_path, capsys):
    turns = [{"role": "user", "content": "<video>What moves?"}, QA[1]]
    rows = [{"messages": turns, "videos": ["walk.mp4"]}, {"messages": QA, "videos": []}]
    assert parse_row(rows[0], "")["messages"][0]["content"] == [None, "What moves?"]
    assert command(f"data check {put(tmp_path / 'rows.json', rows)} --json") == 0
    counts = json.loads(capsys.readouterr().out)["rows"]
    assert (counts["QA-only video"], counts["text-only"]) == (1, 1)


def test_tags_place_the_rows_images_and_are_otherwise_text():
    turns = [{"role": "user", "content": "<image>Which?"}, QA[1], {"role": "user", "content": "<image>And?"}, QA[1]]
    placed = parse_row({"images": ["red.png", "blue.png"], "messages": turns}, "")["messages"]
    assert [turn["content"] for turn in placed[::2]] == [[None, "Which?"], [None, "And?"]]
    assert parse_row({"video": "a.mp4", "messages": turns}, "")["messages"][0]["content"] == [None, "<image>Which?"]


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({"nframes": 2}, [0, 22]),
        ({"fps": 1}, [0, 10, 20]),
        ({"fps": 5, "max_frames": 3}, [0, 11, 22]),
        ({"max_frames": 2}, [0, 22]),
        ({"video_start": 1.0, "video_end": 1.3}, [10, 11, 12, 13]),
        ({"start": 1.0, "fps": 2}, [10, 15, 20]),
        ({"end": 0.4, "num_frames": 3, "image": None}, [0, 2, 4]),
    ],
    ids=str,
)
def test_a_video_items_options_choose_its_frames(nano, options, indices):
    inputs = tokenise(nano.processor, user(tiny.video(VIDEO, **options), TURN), num_frames=8)
    assert inputs["video_metadata"][0].frame_indices.tolist() == indices


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda nano: tokenise(nano.processor, user(tiny.video(VIDEO, nframe=2))), "nframe; did you mean nframes"),
        (lambda nano: tokenise(nano.processor, user(tiny.video(VIDEO, nframes=2, fps=1))), "only one of"),
        (lambda nano: tokenise(nano.processor, user(tiny.image(frames(1)[0]) | {"max_pixels": 9})), "max_pixels"),
        (lambda nano: tokenise(nano.processor, user(VIDEO), padding="max_length"), "padding='max_length'"),
        (lambda nano: nano.ask(VIDEO, TURN, num_frame=2), "did you mean num_frames"),
        (lambda nano: nano.ask(VIDEO, TURN, stop_strings=["a"]), "stop_strings cannot"),
        (lambda nano: nano.poses(frames(9), fps=5, refine=False), "frame_rate"),
        (lambda nano: CambrianPProcessor.from_pretrained(nano.model.name_or_path, num_frame=2), "num_frames"),
    ],
    ids=range(8),
)
def test_an_option_that_would_be_ignored_is_refused(nano, call, message):
    with pytest.raises(ValueError, match=message):
        call(nano)


def test_the_command_line_names_the_nearest_option_and_takes_no_video_for_a_question(capsys):
    assert command("ask walk.mp4 other.mp4 What? --model absent") == 1
    assert "one video at a time" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        command("pose walk.mp4 --framerate 3")
    assert "did you mean --frame-rate?" in capsys.readouterr().err


@pytest.mark.parametrize("refine", [False, True])
def test_a_part_of_a_video_gives_what_that_part_alone_does(nano, tmp_path, refine):
    pixels = read_video(encode(tmp_path / "room.mp4", walk()[0])).frames
    alone = nano.poses(pixels[10:21], all_frames=True, frame_rate=10, refine=refine)
    assert (
        command(f"pose room.mp4 --start 1 --end 0:02 --all-frames --out a.json {'' if refine else '--no-refine'}") == 0
    )
    asked = nano.ask("room.mp4", TURN, 11, poses=True, refine=refine, start=1, end=2)
    for part in (Trajectory.load("a.json"), asked.trajectory):
        assert part.frame_indices.tolist() == asked.frame_indices == list(range(10, 21))
        np.testing.assert_allclose(part.timestamps, part.frame_indices / 10)
        np.testing.assert_allclose(part.world_from_camera, alone.world_from_camera, atol=1e-4)


def test_a_folder_with_its_rate_gives_the_videos_path_and_without_it_skips_no_frame(nano, tmp_path):
    for number, frame in enumerate(read_video(encode(tmp_path / "room.mp4", walk()[0])).frames):
        put(tmp_path / f"frames/{number}.png", frame)
    assert command("pose frames --frame-rate 10 --fps 1 --no-refine --out a.json") == 0
    path, expected = Trajectory.load("a.json"), nano.poses("room.mp4", fps=1, refine=False)
    assert path.frame_indices.tolist() == [0, 10, 20, 30]
    np.testing.assert_allclose(path.world_from_camera, expected.world_from_camera, atol=1e-5)
    few, every = nano.poses("frames", 4, refine=False), nano.poses("frames", all_frames=True, refine=False)
    np.testing.assert_allclose(few.world_from_camera, every.world_from_camera[::10], atol=1e-5)


@pytest.mark.parametrize("refine", [False, True])
def test_ask_finds_the_cuts_that_pose_does(checkpoints, tmp_path, refine):
    video = encode(tmp_path / "cut.mp4", np.concatenate([walk()[0][:20], walk(102)[0][:20]]))
    model = CambrianP.from_pretrained(checkpoints["smolvlm"])
    asked = model.ask(video, TURN, 4, 1, poses=True, refine=refine).trajectory
    assert asked.segments.tolist() == model.poses(video, 4, refine=refine).segments.tolist() == [0, 0, 1, 1]


def test_a_folders_name_changes_no_setting(tmp_path):
    for name in ("Cambrian-P-7B-Mix-MA", "Cambrian-P-7B-32f", "mine"):
        copy = shutil.copytree(tiny.RELEASED / "checkpoints/p-64-bidirectional", tmp_path / name)
        assert CambrianPProcessor.from_pretrained(copy).num_frames == 128


@pytest.mark.parametrize(
    ("truth", "prediction", "score"),
    [
        *(("-2", "100", 0), ("-2", "2", 0), ("-2", "-2.0", 1), ("-10", "-11.2", 0.8), ("0", "0.0", 1), (0, "0.1", 0)),
        *(("3.", "3 chairs", 1), ("2.5 m", "2.5", 1), ("2.5 m", "2.5 ft", 0), ("1,000", "1000", 1), ("3", "3:45", 0)),
        *(("B", "B. A lamp.", 1), ("B.", "B. A lamp.", 1), ("B. A lamp.", "B", 1), ("(B)", "b)", 1), ("B", "C", 0)),
        *(("B. A lamp.", "A lamp", 1), ("A lamp.", "A", 0), ("A lamp.", "A sofa.", 0), ("B", "Both", 0)),
        *((" Left.", "left", 1), ("Left", "Right", 0), ("12:30", "12:31", 0), ("2024-01-01", "2024", 0)),
    ],
)
def test_a_manifests_truth_scores_however_it_was_typed(truth, prediction, score):
    scored = score_row("manifest", {"ground_truth": truth}, prediction)
    assert scored["score"] == pytest.approx(score)
    assert not (score and scored["unparsable"])


@pytest.mark.parametrize("kind", ["watch", "stream"])
def test_threads_that_share_one_object_get_their_own_answers(checkpoints, kind):
    model = CambrianP.from_pretrained(checkpoints["qwen3_vl"])

    def make():
        if kind == "watch":
            return model.watch(frames(4))
        stream = model.stream(refine=False)
        stream.push(frames(4))
        return stream

    questions, alone, shared = [f"Where is {'a ' * number}chair?" for number in range(16)], make(), make()
    expected = [alone.ask(question, 8) for question in questions]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda question: shared.ask(question, 8), questions)) == expected
    assert shared.ask(questions[0], 8) == expected[0]


def test_threads_that_push_to_one_stream_lose_no_frame(nano):
    alone, shared, frame = nano.stream(refine=False), nano.stream(refine=False), frames(1)[0]
    alone.push([frame] * 24)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(shared.push, [frame] * 24))
    np.testing.assert_allclose(shared.trajectory().world_from_camera, alone.trajectory().world_from_camera, atol=1e-4)


def test_an_interrupted_question_leaves_a_watched_video_whole(checkpoints):
    model = CambrianP.from_pretrained(checkpoints["smolvlm"])
    watched = model.watch(frames(4))
    with (
        model.model.language_model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0),
        pytest.raises(ZeroDivisionError),
    ):
        watched.ask(TURN)
    assert watched.ask(TURN, 8) == model.ask(frames(4), TURN, max_new_tokens=8)


def test_no_pass_grows_with_the_total_length_of_the_questions(checkpoints):
    model, lengths = CambrianP.from_pretrained(checkpoints["smolvlm"]), []
    questions = [f"{number} {'x' * 400}?" for number in range(8)]
    model.model.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    together = model.ask(frames(2), questions, max_new_tokens=3)
    assert max(lengths) <= TOKENS_AT_ONCE < sum(lengths) / 3
    assert together == [model.ask(frames(2), question, max_new_tokens=3)[0] for question in questions]


@pytest.mark.parametrize(
    ("count", "message"), [(8000, r"8000 frames need over .* at most 19\d"), (10**9, "cannot fit")]
)
def test_too_many_frames_are_refused_before_they_are_laid_out(monkeypatch, capsys, count, message):
    tokenize = PieceTokenizer.__call__
    monkeypatch.setattr(PieceTokenizer, "__call__", lambda *args: len(args[1]) < 2000 and tokenize(*args))
    assert command(f"eval qa m.jsonl --model nano --frames {count}") == 1
    assert re.search(message, capsys.readouterr().err)


def test_an_adapter_without_its_head_is_one_line(capsys):
    assert command(f"{TRAIN} --output_dir run") == 0
    tensors = load_file(file := "run/adapter_model.safetensors")
    save_file({key: value for key, value in tensors.items() if "pose_head" not in key}, file)
    assert command("pose walk.mp4 --model run") == 1
    assert re.match(r"cambrian-p: run lacks tensors .*pose_head", capsys.readouterr().err.splitlines()[-1])


def test_embeddings_generate_what_their_tokens_do(checkpoints, family):
    both = CambrianP.from_pretrained(checkpoints[family])
    for options in ({"videos": VIDEO}, {}):
        inputs = both.processor(text=TURN, **options)
        settings = {
            "max_new_tokens": 5,
            "do_sample": False,
            "return_dict_in_generate": True,
            "output_poses": bool(options),
        }
        expected, ids = both.model.generate(**inputs, **settings), inputs.pop("input_ids")
        if not options:
            del inputs["mm_token_type_ids"]
        inputs["inputs_embeds"] = both.model.get_input_embeddings()(ids)
        if family == "gemma4":  # its layers look up the ids
            with pytest.raises(ValueError, match="give input_ids beside inputs_embeds"):
                both.model.generate(**inputs, **settings)
            continue
        output = both.model.generate(**inputs, **settings)
        assert output.sequences.tolist() == expected.sequences[:, ids.shape[1] :].tolist()
        torch.testing.assert_close(output.get("poses"), expected.get("poses"))


def test_a_pipeline_says_that_it_has_no_place_for_poses(nano):
    answer = pipeline("image-text-to-text", nano.model, processor=nano.processor)
    with pytest.raises(ValueError, match=r"through a pipeline; call model\.generate"):
        answer(user(tiny.video(str(VIDEO)), TURN), generate_kwargs={"output_poses": True})
