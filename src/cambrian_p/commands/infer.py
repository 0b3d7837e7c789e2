"""`ask` and `pose`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from ..defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .options import add_model_options, load_model, positive

FORMATS = ".tum, .kitti, .json, .npz, transforms.json, or a folder for COLMAP"


def add_commands(commands: Any) -> None:
    ask = commands.add_parser("ask", help="answer questions about a video")
    pose = commands.add_parser("pose", help="estimate a video's camera path")
    for parser, model, run in ((ask, ASK_MODEL, run_ask), (pose, POSE_MODEL, run_pose)):
        parser.add_argument("video", help="a video file or a folder of frames")
        add_model_options(parser, model)
        parser.add_argument("--fit", choices=("stretch", "crop", "pad"), help="default: as the model was trained")
        parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the path, for example to path.png")
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--frames", type=positive, metavar="N", help="default: as the model was trained")
        parser.set_defaults(run=run)
    ask.add_argument("questions", nargs="+", metavar="question")
    ask.add_argument("--max-new-tokens", type=positive, default=MAX_NEW_TOKENS, metavar="K")
    ask.add_argument("--poses", type=Path, dest="out", metavar="FILE", help=f"also save the path: {FORMATS}")
    pose.add_argument("--out", type=Path, required=True, metavar="FILE", help=FORMATS)


def run_ask(args: argparse.Namespace) -> None:
    video = _check_files(args)
    poses = bool(args.out or args.plot)
    result = load_model(args).ask(video, args.questions, args.frames, args.max_new_tokens, poses, args.fit)
    summary = _save(result.trajectory, args) if poses else {}
    print(json.dumps({"answers": result.answers} | summary) if args.json else result)


def run_pose(args: argparse.Namespace) -> None:
    video = _check_files(args)
    summary = _save(load_model(args).poses(video, args.frames, args.fit), args)
    if args.json:
        print(json.dumps(summary))


def _check_files(args: argparse.Namespace) -> Any:
    """Find mistakes before the model loads, which can take minutes."""
    from ..processing.trajectory_files import format_of
    from ..processing.video import open_video

    if args.out:
        format_of(args.out)
    if args.plot and args.plot.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise ValueError(f"{args.plot}: unknown picture format; use .png, .jpg, .svg or .pdf.")
    for path in filter(None, (args.out, args.plot)):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise PermissionError(f"{path} cannot be written, as {folder} is not a writable folder; choose another.")
    return open_video(args.video)


def _save(trajectory: Any, args: argparse.Namespace) -> dict[str, Any]:
    if args.out:
        trajectory.save(args.out)
    if args.plot:
        trajectory.plot(args.plot, title=Path(args.video).name)
    files = " and ".join(str(path) for path in (args.out, args.plot) if path)
    scale = "in metres" if trajectory.is_metric else "at an arbitrary scale"
    print(f"Wrote {len(trajectory)} poses, {scale}, to {files}", file=sys.stderr)
    return {"poses": len(trajectory), "is_metric": trajectory.is_metric}
