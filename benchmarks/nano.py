"""The embedded model's accuracy: python benchmarks/nano.py [--model M] [POSED_SEQUENCE ...]"""

import argparse

import numpy as np
from room_scores import path_errors, score_rooms, summarise_paths

from cambrian_p import CambrianP, read_posed_clip, read_video
from cambrian_p.eval.pose_metrics import no_motion, rotation_error_deg
from cambrian_p.processing.datasets.rooms.room import Room

LENGTHS = (8, 32, 128, 360)


def row(name: str, errors: dict[str, float]) -> str:
    turn = "{rotation_error_deg:.1f} / {no_motion_error_deg:.1f} = {rotation_ratio:.2f}".format(**errors)
    ate = "{ate:.3f} / {straight_line_ate:.3f} = {ate_ratio:.2f}".format(**errors)
    return f"| {name} | {errors['clips']} | {turn} | {ate} |"


def at_five_degrees(path: str) -> tuple[np.ndarray, np.ndarray, str]:
    """The frames and true poses, at the stride whose mean turn is nearest to 5 degrees."""
    clip = read_posed_clip(path)
    truth = clip.trajectory().world_from_camera
    pairs = {stride: np.stack([truth[:-stride], truth[stride:]], 1) for stride in range(1, 9)}
    turns = {stride: np.mean([rotation_error_deg(p, no_motion(p)) for p in pairs[stride]]) for stride in pairs}
    stride = min(turns, key=lambda stride: abs(turns[stride] - 5))
    frames = read_video(clip.frames, indices=clip.frame_indices[::stride]).frames
    return frames, truth[::stride], f"{clip.format}, {turns[stride]:.1f} degrees a frame"


def clips(
    model: CambrianP, walks: list[tuple[np.ndarray, np.ndarray]], length: int, step: int
) -> list[dict[str, float]]:
    errors = []
    for frames, truth in walks:
        for start in range(0, len(frames) - length + 1, step):
            poses = (
                truth[start : start + length],
                model.poses(frames[start : start + length], length, refine=False).world_from_camera,
            )
            errors.append(path_errors(*poses))
    return errors


def simpler_rooms(model: CambrianP, count: int) -> None:
    """The same rooms with one difficulty taken away, which shows how much of the rotation error it causes."""
    for name in ("the camera only turns", "one field of view"):
        errors = []
        for room in (Room("test", seed) for seed in range(count)):
            if name == "one field of view":
                room.half_view = np.tan(np.radians(50) / 2)
            else:
                room.world_from_camera[:, :3, 3] = room.world_from_camera[0, :3, 3]
            path = model.poses(room, 8, refine=False)
            truth = room.world_from_camera[path.frame_indices]
            errors.append([rotation_error_deg(truth, other) for other in (path.world_from_camera, no_motion(truth))])
        error, still = np.mean(errors, 0)
        print(f"| unseen rooms, {name} | {count} | {error:.1f} / {still:.1f} = {error / still:.2f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", nargs="*")
    parser.add_argument("--model", default="nano")
    parser.add_argument("--rooms", type=int, default=500)
    args = parser.parse_args()
    model, real = CambrianP.from_pretrained(args.model), [at_five_degrees(path) for path in args.sequences]

    scores = score_rooms(model, (Room("test", seed) for seed in range(args.rooms)))
    print(row("unseen rooms", scores["poses"]))
    simpler_rooms(model, args.rooms)
    for frames, truth, name in real:
        print(row(name, summarise_paths(clips(model, [(frames, truth)], 8, 4))))
    for kind, score in scores["questions"].items():
        print(f"| `{kind}` | {score['count']} | {score['score']:.0f} | {score['fixed_answer']:.0f} |")

    rooms = [Room("test", seed, (120, 160), seconds=LENGTHS[-1] / 5, fps=5) for seed in range(8)]
    long_walks = {"unseen rooms": [(read_video(room).frames, room.world_from_camera) for room in rooms]}
    for name, walks in (long_walks | {name: [(frames, truth)] for frames, truth, name in real}).items():
        for length in LENGTHS:
            if errors := clips(model, walks, length, max(length // 2, 32)):
                print(row(f"{name} | {length}", summarise_paths(errors)))


if __name__ == "__main__":
    main()
