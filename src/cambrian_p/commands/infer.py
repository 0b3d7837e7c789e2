"""`ask` and `pose`."""

import argparse
import json
import os
import sys
import time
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
        parser.set_defaults(run=run)
    sampling = pose.add_mutually_exclusive_group()
    for group in (ask, sampling):
        group.add_argument("--frames", type=positive, metavar="N", help="evenly spread (default: as in training)")
    sampling.add_argument("--fps", type=float, metavar="R", help="this many poses a second")
    sampling.add_argument("--all-frames", action="store_true", help="a pose for every frame")
    pose.add_argument("--no-cuts", dest="cuts", action="store_false", help="do not look for scene cuts")
    pose.add_argument("--stream", action="store_true", help="give each pose from the frames up to its own")
    ask.add_argument("questions", nargs="+", metavar="question")
    ask.add_argument("--max-new-tokens", type=positive, default=MAX_NEW_TOKENS, metavar="K")
    ask.add_argument("--poses", type=Path, dest="out", metavar="FILE", help=f"also save the path: {FORMATS}")
    pose.add_argument("--out", type=Path, required=True, metavar="FILE", help=FORMATS)


def run_ask(args: argparse.Namespace) -> None:
    video = _check_files(args)
    poses = bool(args.out or args.plot)
    result = load_model(args).ask(video, args.questions, args.frames, args.max_new_tokens, poses, args.fit)
    if not args.json:
        print(*result, sep="\n", flush=True)
    summary = _report(result.trajectory, _save(result.trajectory, args.out), args) if poses else {}
    if args.json:
        print(json.dumps({"answers": result.answers} | summary))


def run_pose(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from ..processing.trajectory import Trajectory

    video = _check_files(args)
    options = {key: getattr(args, key) for key in ("fps", "all_frames", "fit", "stream", "cuts")}
    pieces = load_model(args).iter_poses(video, args.frames, **options)
    parts: list[Trajectory] = []
    due = 0.0
    try:
        with tqdm(total=len(video), unit="frame", leave=False, disable=None) as progress:
            for part in pieces:
                parts.append(part)
                progress.update(part.frame_indices[-1] + 1 - progress.n)
                if (started := time.monotonic()) > due:
                    # Each save replaces the file whole, so it is valid at all times. They take a twentieth of the run.
                    parts = [Trajectory.concatenate(parts)]
                    _save(parts[0], args.out)
                    due = time.monotonic() + max(20 * (time.monotonic() - started), 0.2)
    finally:
        files = _save(Trajectory.concatenate(parts), args.out) if parts else []
    summary = _report(Trajectory.concatenate(parts), files, args)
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


def _save(trajectory: Any, out: Path | None) -> list[Path]:
    """A format that cannot mark scene cuts gets a file for each segment: walk.kitti, walk-2.kitti and so on."""
    from ..processing.trajectory_files import MARKS_CUTS, format_of

    if out is None:
        return []
    format, segments = format_of(out), trajectory.segments
    parts = [trajectory] if format in MARKS_CUTS else [trajectory[segments == one] for one in sorted(set(segments))]
    files = [out, *(out.with_stem(f"{out.stem}-{number + 1}") for number in range(1, len(parts)))]
    for part, file in zip(parts, files, strict=True):
        part.save(file, format)
    return files


def _report(trajectory: Any, files: list[Path], args: argparse.Namespace) -> dict[str, Any]:
    if args.plot:
        trajectory.plot(args.plot, title=Path(args.video).name)
    segments = len(set(trajectory.segments))
    what = f"{len(trajectory)} poses" + (f" in {segments} segments between scene cuts" if segments > 1 else "")
    scale = "in metres" if trajectory.is_metric else "at an arbitrary scale"
    print(f"Wrote {what}, {scale}, to {', '.join(map(str, filter(None, [*files, args.plot])))}", file=sys.stderr)
    return {"poses": len(trajectory), "segments": segments, "is_metric": trajectory.is_metric}
