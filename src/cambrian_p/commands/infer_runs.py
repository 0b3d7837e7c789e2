"""What `ask` and `pose` do with their arguments. It is imported only when one of them runs."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from ..inference.refining import check_lens, reconstruct_while_loading
from ..processing.files.outputs import check_new_folder, check_picture
from ..processing.files.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ..processing.geometry.calibration import read_distortion, read_intrinsics
from ..processing.geometry.formats.writing import to_tum
from ..processing.geometry.trajectory import Trajectory
from ..processing.geometry.trajectory_output import TrajectoryOutput
from ..processing.video.cuts import find_cuts
from ..processing.video.opening import open_video
from ..processing.video.sampling import chosen_indices
from ..processing.video.sources import FrameSource
from .options import load_model, numbers_or_file

if TYPE_CHECKING:
    from ..processing.reconstruction.reconstruction import Reconstruction


def run_ask(args: argparse.Namespace) -> None:
    _check_questions(args.questions)
    video, poses = _open(args), bool(args.out or args.plot)
    _check_outputs(args, video, cuts=True)
    lens = _lens(args, video, is_refined=poses and args.refine)
    model = load_model(args, args.frames)
    is_live = sys.stdout.isatty() and not args.json and not poses  # refining draws its progress over the line
    on_text = _print_first_answer if is_live else None
    with _progress_bar() as progress:
        options = args.frames, args.max_new_tokens, poses, args.fit
        result = model.ask(
            video, args.questions, *options, refine=args.refine, progress=progress, on_text=on_text, **lens
        )
    if not args.json:
        print("" if is_live else result[0], *result[1:], sep="\n", flush=True)
    for number, answer in enumerate(result, 1):
        if answer.is_cut_off:
            which = f"Answer {number}" if len(result) > 1 else "The answer"
            print(f"{which} was cut off at {args.max_new_tokens} tokens; raise --max-new-tokens.", file=sys.stderr)
    summary = {} if (path := result.trajectory) is None else _report(path, _save(path, args.out), args)
    if args.json:
        print(json.dumps({"answers": result.answers, "cut_off": [one.is_cut_off for one in result]} | summary))


def _print_first_answer(position: int, piece: str) -> None:
    """The others are written at the same time, so they are whole soon after it."""
    if position == 0:
        print(piece, end="", flush=True)


def run_pose(args: argparse.Namespace) -> None:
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
        with _progress_bar() as progress:
            reconstruction = reconstruct_while_loading(video, partial(_rough_path, args), args.cuts, progress, **lens)
        trajectory = reconstruction.trajectory(wanted)
        files = _save(trajectory, args.out)
    elif args.out:
        trajectory, files = TrajectoryOutput(args.out).save_growing(_follow_model(args, video))
    else:
        trajectory, files = Trajectory.concatenate(list(_follow_model(args, video))), []
    if not (args.out or args.plot or args.scene or args.json):
        print(to_tum(trajectory), end="")
    summary = _report(trajectory, files, args)
    if args.scene:
        summary["scene"] = _save_scene(reconstruction, args.scene, wanted)
    if args.json:
        print(json.dumps(summary))


def _rough_path(args: argparse.Namespace) -> Trajectory:
    return load_model(args).rough_path(_open(args), args.fit, args.cuts)


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """It appears on a terminal, once there has been progress for a second."""
    layout = "Refining: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None, delay=1, smoothing=0) as bar:
        yield lambda share: bar.update(min(share, 1 - 1e-9) - bar.n)


def _lens(args: argparse.Namespace, video: FrameSource, is_refined: bool) -> dict[str, Any]:
    lens = {}
    for name, read in (("intrinsics", read_intrinsics), ("distortion", read_distortion)):
        if (words := getattr(args, name)) is not None:
            given = numbers_or_file(words)
            lens[name] = read(Path(given)).ravel().tolist() if isinstance(given, str) else given
    check_lens(video, is_refined, lens.get("intrinsics"), lens.get("distortion"))
    return lens


def _save_scene(reconstruction: "Reconstruction", folder: Path, wanted: np.ndarray | None) -> dict[str, float]:
    from ..processing.reconstruction.scenes import save_scene

    scene = save_scene(reconstruction, folder, wanted)
    line = f"Wrote {scene.images} images and {scene.points:,} points to {folder}, which agree to "
    line += f"{scene.reprojection_error:.2f} pixels"
    if scene.left_out:
        line += f"; {scene.left_out} frames are left out, as the pixels do not tie them to these"
    print(line, file=sys.stderr)
    return vars(scene)


def _follow_model(args: argparse.Namespace, video: FrameSource) -> Iterator[Trajectory]:
    """The model's own path in pieces, with a progress bar."""
    options = {key: getattr(args, key) for key in ("fps", "all_frames", "fit", "stream", "cuts")}
    pieces = load_model(args).iter_poses(video, args.frames, **options)
    with tqdm(total=len(video.span), unit="frame", leave=False, disable=None) as progress:
        for piece in pieces:
            yield piece
            progress.update(piece.frame_indices[-1] + 1 - video.span.start - progress.n)


def _open(args: argparse.Namespace) -> FrameSource:
    return open_video(args.video, args.start, args.end, args.frame_rate)


def _check_questions(questions: list[str]) -> None:
    for question in questions:
        has_media_suffix = question.lower().endswith((*VIDEO_SUFFIXES, *IMAGE_SUFFIXES))
        if os.path.exists(question) or (has_media_suffix and " " not in question):
            raise ValueError(f"{question} names a file or a folder, not a question; ask about one video at a time.")


def _check_outputs(args: argparse.Namespace, video: FrameSource, cuts: bool) -> None:
    """Before the model loads, which can take minutes."""
    if args.out:
        may_be_cut = cuts and video.may_have_cuts
        TrajectoryOutput(args.out).check(args.video, lambda: 1 + len(find_cuts(video)) if may_be_cut else 1)
    if args.plot:
        check_picture(args.plot, [args.video])


def _save(trajectory: Trajectory, out: Path | None) -> list[Path]:
    return [] if out is None else TrajectoryOutput(out).save(trajectory)


def _report(trajectory: Trajectory, files: list[Path], args: argparse.Namespace) -> dict[str, Any]:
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
