"""`ask` and `pose`."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .options import add_model_options, load_model, numbers_or_file, positive, seconds

if TYPE_CHECKING:
    import numpy as np

    from ..processing.frames import FrameSource
    from ..processing.reconstruction.reconstruction import Reconstruction
    from ..processing.trajectory import Trajectory

FORMATS = ".tum, .kitti, .json, .npz, .glb, transforms.json, or a folder for COLMAP"


def add_commands(commands: Any) -> None:
    ask = commands.add_parser("ask", help="answer questions about a video")
    pose = commands.add_parser("pose", help="estimate a video's camera path")
    for parser, model, run in ((ask, ASK_MODEL, run_ask), (pose, POSE_MODEL, run_pose)):
        parser.add_argument("video", help="a video file or a folder of frames")
        add_model_options(parser, model)
        parser.add_argument("--fit", choices=("stretch", "crop", "pad"), help="default: as the model was trained")
        parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the path, for example to path.png")
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--no-refine", dest="refine", action="store_false", help="give the model's own path")
        parser.add_argument(
            "--intrinsics", nargs="+", metavar="K", help="fx fy cx cy in pixels, or a text file, if known"
        )
        parser.add_argument("--distortion", nargs="+", metavar="D", help="OpenCV's k1 k2 p1 p2 k3, if known")
        parser.add_argument("--start", type=seconds, metavar="T", help="leave out what comes before: 90 or 1:30")
        parser.add_argument("--end", type=seconds, metavar="T", help="leave out what comes after")
        parser.add_argument("--frame-rate", type=float, metavar="R", help="frames a second of a folder of frames")
        parser.set_defaults(run=run)
    sampling = pose.add_mutually_exclusive_group()
    ask.add_argument("--frames", type=positive, metavar="N", help="evenly spread (default: as in training)")
    sampling.add_argument("--frames", type=positive, metavar="N", help="this many poses, evenly spread")
    sampling.add_argument("--fps", type=float, metavar="R", help="this many poses a second")
    sampling.add_argument(
        "--all-frames", action="store_true", help="a pose for every frame (the default when refining)"
    )
    pose.add_argument("--no-cuts", dest="cuts", action="store_false", help="do not look for scene cuts")
    pose.add_argument("--stream", action="store_true", help="give each pose from the frames up to its own, unrefined")
    ask.add_argument("questions", nargs="+", metavar="question")
    ask.add_argument("--max-new-tokens", type=positive, default=MAX_NEW_TOKENS, metavar="K")
    ask.add_argument("--poses", type=Path, dest="out", metavar="FILE", help=f"also save the path: {FORMATS}")
    pose.add_argument("--out", type=Path, metavar="FILE", help=f"{FORMATS} (default: print TUM lines)")
    pose.add_argument("--scene", type=Path, metavar="DIR", help="write images, cameras and points for other tools")


def run_ask(args: argparse.Namespace) -> None:
    _check_questions(args.questions)
    video, poses = _open(args), bool(args.out or args.plot)
    _check_outputs(args, video, cuts=True)
    lens = _lens(args, video, is_refined=poses and args.refine)
    model = load_model(args, args.frames)
    with _progress_bar() as progress:
        options = args.frames, args.max_new_tokens, poses, args.fit
        result = model.ask(video, args.questions, *options, refine=args.refine, progress=progress, **lens)
    if not args.json:
        print(*result, sep="\n", flush=True)
    summary = _report(result.trajectory, _save(result.trajectory, args.out), args) if poses else {}
    if args.json:
        print(json.dumps({"answers": result.answers} | summary))


def run_pose(args: argparse.Namespace) -> None:
    from ..processing.outputs import check_new_folder
    from ..processing.sampling import chosen_indices
    from ..processing.trajectory_files import to_tum

    args.refine = args.refine and not args.stream
    video = _open(args)
    _check_outputs(args, video, args.cuts)
    lens = _lens(args, video, args.refine)
    wanted = chosen_indices(video, args.frames, args.fps, args.all_frames)
    if args.scene:
        if not args.refine:
            raise ValueError("A scene's points come from refining; leave out --no-refine and --stream.")
        check_new_folder(args.scene)
        for file in filter(None, (args.out, args.plot)):
            if file.resolve().is_relative_to(args.scene.resolve()):
                raise ValueError(f"{file} is inside {args.scene}, which is written whole; put it beside that folder.")

    if args.refine:
        reconstruction = _reconstruct(args, video, lens)
        trajectory = reconstruction.trajectory(wanted)
        files = _save(trajectory, args.out)
    else:
        trajectory, files = _follow_model(args, video)
    if not (args.out or args.plot or args.scene or args.json):
        print(to_tum(trajectory), end="")
    summary = _report(trajectory, files, args)
    if args.scene:
        summary["scene"] = _save_scene(reconstruction, args.scene, wanted)
    if args.json:
        print(json.dumps(summary))


def _reconstruct(args: argparse.Namespace, video: "FrameSource", lens: dict[str, list[float]]) -> "Reconstruction":
    from ..background import in_background
    from ..processing.reconstruction.priors import Prior
    from ..processing.reconstruction.reconstruction import lens_prior, reconstruct

    known = lens_prior(video, **lens)
    if "transformers" in sys.modules:  # there is no import to wait for
        path = _rough_path(args)
        with _progress_bar() as progress:
            return reconstruct(video, Prior.of(path), known, args.cuts, progress)

    with in_background(partial(_rough_path, args)) as model, _progress_bar() as progress:

        def report(share: float) -> None:
            model.check()
            progress(share)

        return reconstruct(video, Prior(model.result), known, args.cuts, report)


def _rough_path(args: argparse.Namespace) -> "Trajectory":
    return load_model(args).rough_path(_open(args), args.fit, args.cuts)


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """It appears on a terminal, once there has been progress for a second."""
    from tqdm import tqdm

    layout = "Refining: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None, delay=1, smoothing=0) as bar:
        yield lambda share: bar.update(min(share, 1 - 1e-9) - bar.n)


def _lens(args: argparse.Namespace, video: "FrameSource", is_refined: bool) -> dict[str, list[float]]:
    from ..lens import check_lens
    from ..processing.calibration import read_distortion, read_intrinsics

    lens = {}
    for name, read in (("intrinsics", read_intrinsics), ("distortion", read_distortion)):
        if (words := getattr(args, name)) is not None:
            given = numbers_or_file(words)
            lens[name] = read(Path(given)).ravel().tolist() if isinstance(given, str) else given
    check_lens(video, is_refined, lens.get("intrinsics"), lens.get("distortion"))
    return lens


def _save_scene(reconstruction: "Reconstruction", folder: Path, wanted: "np.ndarray | None") -> dict[str, float]:
    from ..processing.reconstruction.scenes import save_scene

    scene = save_scene(reconstruction, folder, wanted)
    line = f"Wrote {scene.images} images and {scene.points:,} points to {folder}, which agree to "
    line += f"{scene.reprojection_error:.2f} pixels"
    if scene.left_out:
        line += f"; {scene.left_out} frames are left out, as the pixels do not tie them to these"
    print(line, file=sys.stderr)
    return vars(scene)


def _follow_model(args: argparse.Namespace, video: "FrameSource") -> tuple["Trajectory", list[Path]]:
    """The model's own path. As it grows it is saved under another name, which a run that fails leaves behind."""
    from tqdm import tqdm

    from ..processing.trajectory import Trajectory
    from ..processing.trajectory_output import TrajectoryOutput

    output = args.out and TrajectoryOutput(args.out)
    if output:
        output.check_fragment()
    options = {key: getattr(args, key) for key in ("fps", "all_frames", "fit", "stream", "cuts")}
    pieces = load_model(args).iter_poses(video, args.frames, **options)
    parts: list[Trajectory] = []
    due = 0.0
    try:
        with tqdm(total=len(video.span), unit="frame", leave=False, disable=None) as progress:
            for part in pieces:
                parts.append(part)
                progress.update(part.frame_indices[-1] + 1 - video.span.start - progress.n)
                if output and (started := time.monotonic()) > due:  # saving takes a twentieth of the run
                    parts = [Trajectory.concatenate(parts)]
                    output.save_fragment(parts[0])
                    due = time.monotonic() + max(20 * (time.monotonic() - started), 0.2)
    except BaseException:
        if output and parts:
            output.save_fragment(Trajectory.concatenate(parts))
            print(f"The poses so far are in {output.fragment}", file=sys.stderr)
        raise
    trajectory = Trajectory.concatenate(parts)
    files = _save(trajectory, args.out)
    if output:
        output.fragment.unlink(missing_ok=True)
    return trajectory, files


def _open(args: argparse.Namespace) -> "FrameSource":
    from ..processing.video import open_video

    return open_video(args.video, args.start, args.end, args.frame_rate)


def _check_questions(questions: list[str]) -> None:
    from ..processing.images import IMAGE_SUFFIXES
    from ..processing.video import VIDEO_SUFFIXES

    for question in questions:
        has_media_suffix = question.lower().endswith((*VIDEO_SUFFIXES, *IMAGE_SUFFIXES))
        if os.path.exists(question) or (has_media_suffix and " " not in question):
            raise ValueError(f"{question} names a file or a folder, not a question; ask about one video at a time.")


def _check_outputs(args: argparse.Namespace, video: "FrameSource", cuts: bool) -> None:
    """Before the model loads, which can take minutes."""
    from ..processing.cuts import find_cuts
    from ..processing.outputs import check_picture
    from ..processing.trajectory_output import TrajectoryOutput

    if args.out:
        may_be_cut = cuts and video.may_have_cuts
        TrajectoryOutput(args.out).check(args.video, lambda: 1 + len(find_cuts(video)) if may_be_cut else 1)
    if args.plot:
        check_picture(args.plot, [args.video])


def _save(trajectory: Any, out: Path | None) -> list[Path]:
    from ..processing.trajectory_output import TrajectoryOutput

    return [] if out is None else TrajectoryOutput(out).save(trajectory)


def _report(trajectory: Any, files: list[Path], args: argparse.Namespace) -> dict[str, Any]:
    if args.plot:
        trajectory.plot(args.plot, title=Path(args.video).name)
    segments = len(set(trajectory.segments))
    what = f"{len(trajectory)} poses" + (f" in {segments} segments between scene cuts" if segments > 1 else "")
    scale = "in metres" if trajectory.is_metric else "at an arbitrary scale"
    summary = {"poses": len(trajectory), "segments": segments, "is_metric": trajectory.is_metric}
    targets = ", ".join(map(str, filter(None, [*files, args.plot])))
    line = f"Wrote {what}, {scale}, to {targets}" if targets else f"Found {what}, {scale}"
    if args.refine:
        summary["measured"] = int(trajectory.is_measured.sum())
        line += f"; {summary['measured']} of {len(trajectory)} are measured from the pixels"
    print(line, file=sys.stderr)
    return summary
