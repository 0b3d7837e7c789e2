"""A watched video's conversation equals a fresh pass over the same turns, and can be streamed and cancelled."""

import io
import json
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event

import pytest
import torch

from cambrian_p import CambrianP, cancellable
from cambrian_p.cli import main
from cambrian_p.inference.answers import AnswerWriter
from footage import walk
from tiny import VIDEO, frames, tokenise, user

FRAMES = frames(3)


@pytest.fixture(scope="module")
def model(checkpoints):
    return CambrianP.from_pretrained(checkpoints["qwen3_vl"])


def test_each_reply_is_that_of_generate_on_the_whole_conversation(checkpoints, family, monkeypatch):
    both = CambrianP.from_pretrained(checkpoints[family])
    messages, replies = ["Where?", "How many chairs?", "And then?"], []
    turns = [{"role": "system", "content": "Be brief."}]
    for message in messages:
        turns.append({"role": "user", "content": message} if replies else user(FRAMES, message)[0])
        inputs = tokenise(both.processor, turns)
        tokens = both.model.generate(**inputs, do_sample=False, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :]
        replies.append(both.processor.decode(tokens, skip_special_tokens=True).strip())
        turns.append({"role": "assistant", "content": replies[-1]})

    video = both.watch(FRAMES, system="Be brief.")
    alone = video.ask(messages[0], 4)
    monkeypatch.setattr(both.model, "encode", pytest.fail)
    assert [video.chat(message, 4) for message in messages] == replies
    assert video.ask(messages[0], 4) == alone == replies[:1] and len(video.history) == 6


def test_pieces_add_up_to_each_answer(model):
    pieces = [[], []]
    answers = model.ask(FRAMES, ["Where?", "What?"], max_new_tokens=12, on_text=lambda n, text: pieces[n].append(text))
    assert ["".join(own) for own in pieces] == answers and len(pieces[0]) > 1


def test_a_character_is_not_streamed_in_halves(model):
    tokenizer, pieces, text = model.processor.tokenizer, [], "a 椅子 é"
    writer = AnswerWriter(tokenizer, pieces.append)
    for token in tokenizer.encode(f" {text}\n", add_special_tokens=False):
        writer.add(token)
    assert "".join(pieces) == writer.finish(99) == text and len(writer.tokens) > len(text) + 2


def test_only_an_answer_that_reached_the_limit_is_cut_off(model):
    video = model.watch(FRAMES)
    first = int(video.window.prefill(prompt := video.prompts("Where?", 3)[0]).next_logits(prompt).argmax())
    assert video.ask("Where?", 3)[0].is_cut_off and not video.ask("Where?", 3, eos_token_id=first)[0].is_cut_off


def test_a_sampled_conversation_follows_the_seed(model):
    def reply(seed):
        torch.manual_seed(seed)
        return model.watch(FRAMES).chat("Where?", 8, do_sample=True, temperature=5.0)

    assert reply(0) == reply(0) != reply(1)


def test_a_cancelled_turn_leaves_no_trace_and_other_threads_go_on(model):
    video, stop, pieces = model.watch(FRAMES), Event(), []
    expected = model.watch(FRAMES).chat("Where?", 12)
    with cancellable(stop), ThreadPoolExecutor(1) as other:
        with pytest.raises(CancelledError):
            video.chat("Where?", 12, on_text=lambda piece: (pieces.append(piece), stop.set()))
        assert len(pieces) == 1 and not video.history
        assert other.submit(video.ask, "Where?", 12).result() == [expected]
        with pytest.raises(CancelledError):
            model.poses(FRAMES, refine=False)
    assert video.chat("Where?", 12) == expected


def test_refining_can_be_cancelled():
    stop, shares = Event(), []
    with cancellable(stop), pytest.raises(CancelledError):
        CambrianP.from_pretrained("nano").poses(walk()[0], progress=lambda share: (shares.append(share), stop.set()))
    assert len(shares) == 1 and shares[0] < 0.5


def test_the_command_streams_to_a_terminal_what_it_prints_to_a_pipe(checkpoints, capsys, monkeypatch):
    words = ["ask", str(VIDEO), "Where?", "What?", "--model", str(checkpoints["qwen3_vl"]), "--max-new-tokens", "9"]
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cut_off"] == [True, True]
    assert main(words) == 0
    piped, flushed, terminal = capsys.readouterr(), [], io.StringIO()
    assert "Answer 2 was cut off at 9 tokens" in piped.err

    terminal.isatty, terminal.flush = lambda: True, lambda: flushed.append(terminal.getvalue())
    monkeypatch.setattr("sys.stdout", terminal)
    assert main(words) == 0
    assert terminal.getvalue() == piped.out and len(set(flushed)) > 2
