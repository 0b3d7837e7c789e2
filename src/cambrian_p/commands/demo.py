"""`demo`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from .options import load_model


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("demo", help="run the embedded model on a generated walk-through")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seed", type=int, help="which test room (default: the first that has five kinds of question)")
    parser.set_defaults(run=run, model="nano", dtype="auto", device="cpu")


def run(args: argparse.Namespace) -> None:
    from ..eval.pose_metrics import align
    from ..eval.rooms import path_errors
    from ..processing.rooms.export import write_video
    from ..processing.rooms.questions import room_questions
    from ..processing.rooms.room import Room

    rooms = (Room("test", seed) for seed in (range(1000) if args.seed is None else [args.seed]))
    room = next(room for room in rooms if args.seed is not None or len(room_questions(room)) >= 5)
    video, questions = args.out / "walk.mp4", room_questions(room)
    write_video(room, video)
    result = load_model(args).ask(video, [question.question for question in questions], poses=True)

    print(f"nano on {room.name}, which it was not trained on\n")
    for question, answer in zip(questions, result, strict=True):
        print(f"{question.question}\n  nano: {answer}\n  true: {question.answer}")
    path = result.trajectory
    truth = room.posed.trajectory()
    true_poses = truth.world_from_camera[path.frame_indices]
    errors = path_errors(true_poses, path.world_from_camera)
    turned, still = errors["rotation_error_deg"], errors["no_motion_error_deg"]
    print(f"\nRotation error: {turned:.1f} degrees ('no motion': {still:.1f})")
    print(f"ATE after Sim(3): {errors['ate']:.3f} m (a straight line: {errors['straight_line_ate']:.3f})")

    path.save(args.out / "walk.tum")
    truth.save(args.out / "truth.tum")
    aligned = replace(path, world_from_camera=align(true_poses, path.world_from_camera)[0])
    frames = room.read(path.frame_indices, lambda _, frame: frame)
    aligned.plot(args.out / "walk.png", reference=truth, title="nano, aligned to the truth", frames=frames)
    print(f"\nWrote walk.mp4, walk.tum, truth.tum and walk.png to {args.out}")
