"""Poses from ViPE, the paper's engine. It needs transformers 4 and CUDA, so it runs as another program."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..datasets.readers.vipe import read_cameras
from ..geometry.trajectory import Trajectory
from ..video.sources import FrameSource
from .engine import Engine
from .quality import MAX_FOCAL_ERROR, focal_error
from .records import Rejection

MAX_PIXELS = 1280 * 720  # larger frames are shrunk to this area


def vipe(command: str, pipeline: str) -> Engine:
    if (program := shutil.which(os.path.expanduser(command))) is None:
        raise FileNotFoundError(
            f"{command}: no such program; install nvidia-vipe in an environment of its own and name its bin/vipe "
            "with --vipe-command, or use --engine colmap."
        )
    return partial(_estimate, os.path.abspath(program), pipeline)


def _estimate(
    program: str, pipeline: str, source: FrameSource, indices: np.ndarray, intrinsics: np.ndarray | None, folder: Path
) -> list[Trajectory]:
    """ViPE gets frames, not the file, so that its numbering and its idea of upright are ours."""
    height, width = source.size_hw
    share = min(1, np.sqrt(MAX_PIXELS / (height * width)))
    size_wh = 2 * max(round(width * share / 2), 1), 2 * max(round(height * share / 2), 1)  # even, for encoders
    (folder / "frames").mkdir()
    frames = source.stream(indices.tolist(), lambda _, frame: cv2.resize(frame, size_wh, interpolation=cv2.INTER_AREA))
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / "frames" / f"{number:06d}.jpg", quality=95)
    # ViPE pastes its paths into Hydra overrides, so they are plain relative names.
    command = [program, "infer", "--image-dir", "frames", "--output", "results", "--pipeline", pipeline]
    run = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if run.returncode:
        last_line = (run.stderr.strip() or run.stdout.strip()).rpartition("\n")[2]
        raise ChildProcessError(f"ViPE ended with status {run.returncode}: {last_line[-300:]}")
    if not (file := folder / "results" / "pose" / "frames.npz").is_file():
        raise ChildProcessError("ViPE wrote no pose/frames.npz")
    rows, poses, solved = read_cameras(file)
    solved = solved * [[width / size_wh[0]], [height / size_wh[1]], [1]]
    path = Trajectory(poses, solved, source.size_hw, indices[rows], source.timestamps[indices[rows]])
    if intrinsics is None:
        return [path]
    # Its command takes no calibration, so known intrinsics can only confirm the ones that it solved with.
    if (error := focal_error(path, intrinsics)) > MAX_FOCAL_ERROR:
        raise Rejection("implausible focal length", f"ViPE's is {error:.0%} off the given one")
    return [replace(path, intrinsics=np.tile(intrinsics, (len(path), 1, 1)))]
