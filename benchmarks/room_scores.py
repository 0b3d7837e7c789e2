"""A model's accuracy on generated rooms that training never sees, beside baselines that ignore the frames."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from cambrian_p.eval.pose_metrics import compare_poses, no_motion, rotation_error_deg, straight_line
from cambrian_p.eval.qa.scoring import score_choice, score_number
from cambrian_p.processing.datasets.rooms.questions import Question, room_questions
from cambrian_p.processing.datasets.rooms.room import Room


def path_errors(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    return {
        "rotation_error_deg": rotation_error_deg(truth, estimate),
        "no_motion_error_deg": rotation_error_deg(truth, no_motion(truth)),
        "ate": compare_poses(truth, estimate).ate,
        "straight_line_ate": compare_poses(truth, straight_line(truth)).ate,
    }


def summarise_paths(errors: list[dict[str, float]]) -> dict[str, float]:
    means = {name: float(np.mean([one[name] for one in errors])) for name in errors[0]}
    means["rotation_ratio"] = means["rotation_error_deg"] / means["no_motion_error_deg"]
    return means | {"ate_ratio": means["ate"] / means["straight_line_ate"], "clips": len(errors)}


def score_rooms(model, rooms: Iterable[Room], camera_tokens: bool | None = None) -> dict[str, Any]:
    """Ask a `CambrianP` each room's questions in the benchmarks' format.

    Returns:
        `poses`, if the model gives any, and `questions`: for each kind, its count, its score and that of the best
        fixed answer, from 0 to 100.
    """
    poses = model.model.config.pose_head_trained and camera_tokens is not False
    errors, asked = [], defaultdict(list)
    for room in rooms:
        questions = room_questions(room)
        prompts = [question.benchmark_prompt for question in questions]
        result = model.ask(room, prompts, max_new_tokens=6, poses=poses, camera_tokens=camera_tokens, refine=False)
        for question, answer in zip(questions, result, strict=True):
            asked[question.question_type].append((question, answer))
        if poses:
            truth = room.world_from_camera[result.trajectory.frame_indices]
            errors.append(path_errors(truth, result.trajectory.world_from_camera))
    scores = {
        kind: {
            "count": len(pairs),
            "score": _mean_score(pairs),
            "fixed_answer": max(
                _mean_score([(question, fixed) for question, _ in pairs])
                for fixed in {q.ground_truth for q, _ in pairs}
            ),
        }
        for kind, pairs in sorted(asked.items())
    }
    return {"poses": summarise_paths(errors) if errors else None, "questions": scores}


def _mean_score(pairs: list[tuple[Question, str]]) -> float:
    scores = [score_choice(a, q.ground_truth) if q.choices else score_number(a, float(q.answer)) for q, a in pairs]
    return 100 * float(np.mean(scores))
