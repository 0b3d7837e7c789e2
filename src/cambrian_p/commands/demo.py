"""`demo`."""

import argparse
from dataclasses import replace
from pathlib import Path

from .options import Commands, load_model


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="run the embedded model on a generated walk-through")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seed", type=int, help="which test room (default: the first that has five kinds of question)")
    parser.set_defaults(run=run, model="nano", dtype="auto", device="cpu")


def run(args: argparse.Namespace) -> None:
    from ..eval.pose_metrics import compare_poses, rotation_error_deg
    from ..processing.datasets.rooms.export import write_video
    from ..processing.datasets.rooms.questions import room_questions
    from ..processing.datasets.rooms.room import Room
    from ..processing.files.outputs import check_output
    from ..processing.files.text import has_our_mark
    from ..processing.geometry.alignment import align
    from ..processing.geometry.trajectory_output import was_written_here

    for name in ("walk.mp4", "walk.png", "walk.tum", "unrefined.tum", "truth.tum"):
        check_output(args.out / name, was_written_here if name.endswith(".tum") else has_our_mark)
    rooms = (Room("test", seed) for seed in (range(1000) if args.seed is None else [args.seed]))
    room = next(room for room in rooms if args.seed is not None or len(room_questions(room)) >= 5)
    video, questions = args.out / "walk.mp4", room_questions(room)
    write_video(room, video)
    model = load_model(args)
    result = model.ask(video, [question.question for question in questions], poses=True, refine=False)
    print(f"nano on {room.name}, which it was not trained on\n")
    for question, answer in zip(questions, result, strict=True):
        print(f"{question.question}\n  nano: {answer}\n  true: {question.answer}")

    truth, own, refined = room.posed.trajectory(), result.trajectory, model.poses(video)
    assert own is not None
    print(f"\n{'':12}{'rotation error':>16}{'ATE after Sim(3)':>20}")
    aligned = {}
    for name, path in (("nano alone", own), ("refined", refined)):
        true_poses = truth.world_from_camera[path.frame_indices]
        poses = true_poses, path.world_from_camera
        print(f"{name:12}{rotation_error_deg(*poses):8.2f} degrees{compare_poses(*poses).ate:18.3f} m")
        aligned[name] = replace(path, world_from_camera=align(*poses)[0], is_metric=True)

    refined.save(args.out / "walk.tum")
    own.save(args.out / "unrefined.tum")
    truth.save(args.out / "truth.tum")
    frames = room.read(own.frame_indices, lambda _, frame: frame)
    aligned["refined"].plot(args.out / "walk.png", truth, "Aligned to the truth", frames, aligned["nano alone"])
    print(f"\nWrote walk.mp4, walk.tum, unrefined.tum, truth.tum and walk.png to {args.out}")
