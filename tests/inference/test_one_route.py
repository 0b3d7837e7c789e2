"""Every entry takes a video through the same encoder and decoder, and takes each frame through once."""

import numpy as np
import pytest

from cambrian_p import CambrianP, evaluate_qa
from cambrian_p.inference.encoding import FrameEncoder
from cambrian_p.processing.video.decoding import VideoFile
from samples import mixed_manifest
from tiny import VIDEO, frames, image, tokenise, user


@pytest.mark.parametrize("kind", ["video", "stills", "both", "text"])
def test_chat_gives_the_answer_of_generate(checkpoints, family, kind):
    both, stills = CambrianP.from_pretrained(checkpoints[family], device="cpu"), list(map(image, frames(2)))
    media = {"video": [VIDEO], "stills": [stills[0], "and", stills[1]], "both": [VIDEO, stills[0]], "text": []}[kind]
    conversation = [*user(*media, "Where?"), {"role": "assistant", "content": "Here."}, *user("And then?")]
    inputs = tokenise(both.processor, conversation)
    tokens = both.model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert both.chat(conversation, 6) == both.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()


def test_conversations_about_different_videos_are_not_answered_together(checkpoints):
    with pytest.raises(ValueError, match="differ before the end of their media"):
        CambrianP.from_pretrained(checkpoints["smolvlm"]).chat_together(
            [user(frames(2, seed), "Where?") for seed in (0, 1)]
        )


@pytest.mark.parametrize("window", [8, 3], ids=["one window", "several"])
def test_answers_with_poses_decode_and_encode_each_frame_once(checkpoints, monkeypatch, window):
    both = CambrianP.from_pretrained(checkpoints["smolvlm"], device="cpu", window=window)
    answers, path = both.ask(VIDEO, "Where?", 6, 4), both.poses(VIDEO, 6, refine=False)
    decoded, encoded, loaders, encode = [], [], VideoFile.loaders, FrameEncoder.encode
    monkeypatch.setattr(VideoFile, "loaders", lambda self, wanted: decoded.extend(wanted) or loaders(self, wanted))
    monkeypatch.setattr(FrameEncoder, "encode", lambda self, batch: encoded.extend(batch) or encode(self, batch))
    together = both.ask(VIDEO, "Where?", 6, 4, poses=True, refine=False)
    assert together == answers
    np.testing.assert_allclose(together.trajectory.world_from_camera, path.world_from_camera, atol=1e-5)
    assert len(decoded) == len(set(decoded))
    assert [frame.frame_index for frame in encoded] == answers.frame_indices


def test_the_qa_run_has_a_python_entry(checkpoints, tmp_path):
    run = evaluate_qa(mixed_manifest(tmp_path), checkpoints["smolvlm"], out=tmp_path / "out.json", max_new_tokens=2)
    assert run.path.is_file()
    assert run.figures["questions"] == len(run.figures["items"]) > 1
