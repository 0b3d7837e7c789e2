"""How far quantising moves the results of trained weights, on unseen rooms."""

import numpy as np
from timing import SMOLVLM, row

from cambrian_p import CambrianP
from cambrian_p.eval.pose_metrics import rotation_error_deg
from cambrian_p.inference.defaults import QUANTIZATIONS
from cambrian_p.processing.datasets.rooms.questions import room_questions
from cambrian_p.processing.datasets.rooms.room import Room


def results(name: str, quantize: str | None, rooms: list[Room], **options) -> list:
    model = CambrianP.from_pretrained(name, "auto" if name == "nano" else "bfloat16", quantize=quantize)
    return [model.ask(room, [q.benchmark_prompt for q in room_questions(room)], **options) for room in rooms]


for name, count, options in (("nano", 100, {"poses": True, "refine": False}), (SMOLVLM, 12, {"num_frames": 2})):
    rooms = [Room("test", seed, (120, 160)) for seed in range(count)]
    exact, *others = (results(name, one, rooms, max_new_tokens=4, **options) for one in (None, *QUANTIZATIONS))
    for quantize, rounded in zip(QUANTIZATIONS, others, strict=True):
        same = np.concatenate([np.equal(a.answers, b.answers) for a, b in zip(exact, rounded, strict=True)])
        moved = ""
        if "poses" in options:
            paths = ([one.trajectory.world_from_camera for one in side] for side in (exact, rounded))
            moved = f"rotations move by {np.mean(list(map(rotation_error_deg, *paths))):.2f} degrees"
        row(
            f"{name.split('/')[-1].split('-')[0]}, {quantize}: drift",
            f"{same.sum()} of {len(same)} answers stay",
            moved,
        )
