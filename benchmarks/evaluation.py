"""`eval qa`'s shared pass beside asking one question at a time, at VSI-Bench's 18 questions a video."""

from timing import SMOLVLM, race, report, sample_video

from cambrian_p import CambrianP
from cambrian_p.eval.qa.answering import Protocol, answer_group
from cambrian_p.processing.datasets.rooms.questions import room_questions
from cambrian_p.processing.datasets.rooms.room import Room

model = CambrianP.from_pretrained(SMOLVLM, "bfloat16", "cpu")
protocol, video = Protocol.of(model.processor, frames=8), str(sample_video((480, 640), 20))
prompts = [question.benchmark_prompt for seed in range(20) for question in room_questions(Room("test", seed))][:18]
rows = [{"video": video, "messages": [{"role": "user", "content": [None, prompt]}]} for prompt in prompts]
together, apart = race(
    lambda: answer_group(model, rows, protocol, 16),
    lambda: [answer_group(model, [row], protocol, 16) for row in rows],
    rounds=1,
)
report("SmolVLM2: `eval qa`, 18 questions on 8 frames, bfloat16", together, "one at a time", apart)
