"""The questions that a real camera's path answers beyond doubt. It may tilt, wander, and have no known scale."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial.transform import Rotation

from ...geometry.trajectory import Trajectory
from ...geometry.transforms import inverse, nearest
from ...video.sampling import uniform_indices
from .camera import DISPLACEMENT, MOVEMENT, TURN, Question, camera_answers, camera_question, headings_deg

MIN_METRES = 0.25  # less is lost in an answer with one decimal
MIN_SHARE_OF_USUAL_SPEED = 0.25  # without metres, this tells moving from standing
MIN_DIRECTNESS = 0.8  # the net change over all the change on the way: lower means there and back, or round a bend
MAX_TURN_WHILE_MOVING_DEG = 45  # after more, "forward" has two meanings
MAX_TURN_DEG = 150  # nearer to a half turn, the two ends alone do not show its side
MAX_GAP_SHARE = 0.25  # of the time between two moments, without any pose
STEP_SECONDS = 0.2  # paths are measured in such steps, since jitter between frames would lengthen them
PAIRS_TRIED = 64
MAX_OF_ONE_ANSWER = 2  # of one kind, in one clip


def clip_questions(path: Trajectory, num_frames: int, min_speed: float, rng: np.random.Generator) -> Iterator[Question]:
    """About the whole of `path`, and about some pairs of the `num_frames` frames that a model sees of it."""
    level = level_poses(path.world_from_camera)

    def answers(first: int, last: int) -> dict[str, str]:
        return clear_answers(level[first : last + 1], path.timestamps[first : last + 1], path.is_metric, min_speed)

    yield from (camera_question(kind, answer) for kind, answer in answers(0, len(path) - 1).items())

    frames = path.frame_indices
    length = frames[-1] - frames[0] + 1
    if length < num_frames:  # a model would see some frames twice
        return
    rows, gaps = nearest(frames[0] + uniform_indices(length, num_frames), frames)
    posed = np.flatnonzero(gaps <= max(length / num_frames / 2, np.median(np.diff(frames)) / 2))
    pairs = [(i, j) for i, j in combinations(posed, 2) if num_frames / 8 <= j - i < num_frames - 1]
    asked: Counter[tuple[str, str]] = Counter()
    for i, j in rng.permutation(pairs)[:PAIRS_TRIED]:
        for kind, answer in answers(rows[i], rows[j]).items():
            key = kind, "" if kind == DISPLACEMENT else answer
            asked[key] += 1
            if asked[key] <= MAX_OF_ONE_ANSWER:
                yield camera_question(kind, answer, f"between frame {i + 1} and frame {j + 1} of {num_frames}")


def clear_answers(level: np.ndarray, times: np.ndarray, is_metric: bool, min_speed: float) -> dict[str, str]:
    """Those of `camera_answers` that hold both about the world's vertical and as the first camera sees it."""
    seconds = times[-1] - times[0]
    if len(level) < 2 or np.diff(times).max() > max(MAX_GAP_SHARE * seconds, STEP_SECONDS):
        return {}
    poses = level[_steps(times)]
    from_first = inverse(poses[:1]) @ poses
    min_shift = MIN_METRES if is_metric else min_speed * seconds
    answers = dict(camera_answers(poses, min_shift).items() & camera_answers(from_first, min_shift).items())

    shift, headings = from_first[-1, :3, 3], headings_deg(poses)
    distance, turn = np.linalg.norm(shift), abs(headings[-1] - headings[0])
    is_direct = distance >= MIN_DIRECTNESS * np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).sum()
    is_sideways = abs(shift[1]) < distance / 2  # as opposed to up or down
    is_clear = {
        MOVEMENT: is_direct and is_sideways and np.ptp(headings) < MAX_TURN_WHILE_MOVING_DEG,
        TURN: MIN_DIRECTNESS * np.ptp(headings) <= turn < MAX_TURN_DEG,
        DISPLACEMENT: is_metric and is_direct and distance > MIN_METRES,
    }
    return {kind: answers[kind] for kind, clear in is_clear.items() if clear and kind in answers}


def slowest_movement(path: Trajectory) -> float:
    """The least speed that counts as moving, for a whole video whose scale is unknown."""
    steps = path[_steps(path.timestamps)]
    speeds = np.linalg.norm(np.diff(steps.positions, axis=0), axis=1) / np.diff(steps.timestamps).clip(min=1e-6)
    return MIN_SHARE_OF_USUAL_SPEED * float(np.percentile(speeds, 90)) + 1e-9 if len(speeds) else np.inf


def level_poses(world_from_camera: np.ndarray) -> np.ndarray:
    """The same poses in a world whose y points down.

    People tilt a camera but seldom roll it, so down is square to all its x axes. Where it turned too little for that
    to decide, the small second term chooses the camera's own down.
    """
    rights, mean_down = world_from_camera[:, :3, 0], world_from_camera[:, :3, 1].mean(0)
    down = np.linalg.solve(rights.T @ rights / len(rights) + 0.01 * np.eye(3), mean_down)
    rotation, _ = Rotation.align_vectors([0, 1, 0], down if down.any() else [0, 1, 0])
    level_from_world = np.eye(4)
    level_from_world[:3, :3] = rotation.as_matrix()
    return level_from_world @ world_from_camera


def _steps(times: np.ndarray) -> np.ndarray:
    """The positions of times about `STEP_SECONDS` apart, from the first to the last."""
    count = int((times[-1] - times[0]) / STEP_SECONDS) + 2
    return np.unique(np.linspace(0, len(times) - 1, count).round().astype(int))
