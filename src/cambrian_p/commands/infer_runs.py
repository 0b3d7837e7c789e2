"""What `ask` and `pose` do with their arguments. It is imported only when one of them runs."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from ..inference.refining.offline import check_lens, reconstruct_while_loading
from ..processing.files.outputs import check_new_folder, check_picture
from ..processing.files.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ..processing.geometry.calibration import read_distortion, read_intrinsics
from ..processing.geometry.formats.writing import to_tum
from ..processing.geometry.trajectory import Trajectory
from ..processing.geometry.trajectory_output import GrowingPath, TrajectoryOutput
from ..processing.video.cuts import find_cuts
from ..processing.video.live import LiveFrame, LiveVideo, is_live
from ..processing.video.opening import open_video
from ..processing.video.sampling import chosen_indices
from ..processing.video.sources import FrameSource
from .options import load_model, numbers_or_file

if TYPE_CHECKING:
    from ..processing.reconstruction.reconstruction import Reconstruction

STANDARD_OUTPUT = Path("-")


def run_ask(args: argparse.Namespace) -> None:
    _check_questions(args.questions)
    if args.out == STANDARD_OUTPUT:
        raise ValueError("The answers go to standard output; give --poses a file's name.")
    video, poses = _open(args), bool(args.out or args.plot)
    _check_outputs(args, video, cuts=True)
    lens = _lens(args, video, is_refined=poses and args.refine)
    model = load_model(args, args.frames)
    is_watched = sys.stdout.isatty() and not args.json and not poses  # refining draws its progress over the line
    on_text = _print_first_answer if is_watched else None
    with _progress_bar() as progress:
        options = args.frames, args.max_new_tokens, poses, args.fit
        result = model.ask(
            video, args.questions, *options, refine=args.refine, progress=progress, on_text=on_text, **lens
        )
    if not args.json:
        print("" if is_watched else result[0], *result[1:], sep="\n", flush=True)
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
    is_printed = args.out == STANDARD_OUTPUT or not (args.out or args.plot or args.scene or args.json)
    if is_printed and args.json:
        raise ValueError("--out - and --json would both write to standard output; leave one out.")
    args.out = None if is_printed else args.out
    if is_live(args.video):
        return _run_live(args, is_printed)
    video = _open(args)
    _check_outputs(args, video, args.cuts)
    lens = _lens(args, video, args.refine)
    wanted = chosen_indices(video, args.frames, args.fps, args.all_frames)
    if args.scene:
        if not args.refine or args.stream:
            raise ValueError("A scene's points come from refining; leave out --no-refine and --stream.")
        check_new_folder(args.scene)
        for file in filter(None, (args.out, args.plot)):
            if file.resolve().is_relative_to(args.scene.resolve()):
                raise ValueError(f"{file} is inside {args.scene}, which is written whole; put it beside that folder.")

    if args.refine and not args.stream:
        with _progress_bar() as progress:
            reconstruction = reconstruct_while_loading(video, partial(_rough_path, args), args.cuts, progress, **lens)
        trajectory = reconstruction.trajectory(wanted)
        files = _save(trajectory, args.out)
        if is_printed:
            print(to_tum(trajectory), end="")
    else:
        trajectory, files = _collect(_follow(args, video, wanted, lens), args.out, is_printed)
    summary = _report(trajectory, files, args)
    if args.scene:
        summary["scene"] = _save_scene(reconstruction, args.scene, wanted)
    if args.json:
        print(json.dumps(summary))


def _run_live(args: argparse.Namespace, is_printed: bool) -> None:
    unusable = [name for name in ("frames", "start", "end", "frame_rate", "scene") if vars(args)[name] is not None]
    if unusable:
        raise ValueError(f"--{unusable[0].replace('_', '-')} needs a file, and this source is live; leave it out.")
    if args.fps is not None and not args.fps > 0:
        raise ValueError(f"--fps must be above 0; got {args.fps}.")
    if args.out:
        TrajectoryOutput(args.out).check(args.video, lambda: 1)
    if args.plot:
        check_picture(args.plot)
    lens, video = _lens(args, None, args.refine), LiveVideo(args.video)
    args.video, model = video.name, load_model(args)
    with _ending_on_interrupt(video):
        pieces = _live_poses(model.stream(args.fit, refine=args.refine, **lens).add, video, args.fps, args.refine)
        trajectory, files = _collect(pieces, args.out, is_printed)
    summary = _report(trajectory, files, args) | {"dropped": video.num_dropped}
    if video.num_dropped or video.num_damaged:
        print(f"Dropped {video.num_dropped:,} frames to keep up; {video.num_damaged:,} were damaged", file=sys.stderr)
    if args.json:
        print(json.dumps(summary))
    if video.error:
        raise ValueError(f"{video.error}; the poses up to then are kept.")


def _live_poses(
    add: Callable[[LiveFrame], Trajectory], video: LiveVideo, fps: float | None, tracks_all: bool
) -> Iterator[Trajectory]:
    """With `fps`, only so many a second. Refining needs the frames between them too."""
    last_step, has_warned = None, False
    for frame in video.frames():
        step = frame.frame_index if fps is None else int(frame.timestamp * fps + 1e-6)
        if step != last_step:
            yield add(frame)
        elif tracks_all:
            add(frame)
        last_step = step
        if video.num_dropped and not has_warned:
            has_warned = True
            print(f"The model is slower than {video.name}, so frames are being dropped.", file=sys.stderr)
    if last_step is None:
        raise ValueError(f"{video.error or f'{video.name} gave no frame'}; check the source and its format.")


@contextmanager
def _ending_on_interrupt(video: LiveVideo) -> Iterator[None]:
    """Ctrl+C is how a camera ends, so the run finishes as it does at the end of a file."""
    earlier = {number: signal.signal(number, lambda *_: video.stop()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        video.stop()
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _collect(pieces: Iterable[Trajectory], out: Path | None, is_printed: bool) -> tuple[Trajectory, list[Path]]:
    """A path that arrives in pieces, which are saved or printed as they come."""
    if out:
        return TrajectoryOutput(out).save_growing(pieces)
    path, previous = GrowingPath(), None
    for piece in pieces:
        if is_printed:
            print(to_tum(piece, after=previous), end="", flush=True)
        path.add(piece)
        previous = piece
    return path.whole(), []


def _rough_path(args: argparse.Namespace) -> Trajectory:
    return load_model(args).rough_path(_open(args), args.fit, args.cuts)


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """It appears on a terminal, once there has been progress for a second."""
    layout = "Refining: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None, delay=1, smoothing=0) as bar:
        yield lambda share: bar.update(min(share, 1 - 1e-9) - bar.n)


def _lens(args: argparse.Namespace, video: FrameSource | None, is_refined: bool) -> dict[str, Any]:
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


def _follow(
    args: argparse.Namespace, video: FrameSource, wanted: np.ndarray | None, lens: dict[str, Any]
) -> Iterator[Trajectory]:
    """A refined stream's path, or the model's own, in pieces and with a progress bar."""
    model = load_model(args)
    options = {key: getattr(args, key) for key in ("fps", "all_frames", "fit", "stream", "cuts")}
    if args.refine:
        stream = model.refined_stream(args.fit, lens.get("intrinsics"), lens.get("distortion"))
        pieces = stream.follow(video, args.cuts, wanted)
    else:
        pieces = model.iter_poses(video, args.frames, **options)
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
