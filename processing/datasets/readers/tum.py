"""TUM RGB-D."""

from functools import partial
from pathlib import Path

import numpy as np

from ...files.tables import split_fields
from ...files.text import read_text, text_lines
from ...geometry.trajectory import Trajectory
from ...geometry.transforms import inverse, nearest, pinhole
from ..record import PosedClip, posed_clip
from .common import Reader, depth_reader, stored_frames

MAX_GAP = 0.02  # seconds
CAMERAS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}


def find(path: Path) -> Reader | None:
    return partial(read, path) if (path / "rgb.txt").is_file() and (path / "groundtruth.txt").is_file() else None


def _listed(path: Path) -> tuple[np.ndarray, list[Path]]:
    rows = (fields for line in text_lines(path) if (fields := split_fields(line)) and fields[0][0].isdigit())
    entries = sorted((float(fields[0]), path.parent / fields[1]) for fields in rows)
    return np.array([time for time, _ in entries]), [file for _, file in entries]


def associate(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pairs of positions `(pairs, 2)`, closest first and each used once, as the benchmark's own tool matches them."""
    order = np.argsort(others, kind="stable")
    starts, ends = (np.searchsorted(others[order], times + shift) for shift in (-MAX_GAP, MAX_GAP))
    close = [(abs(time - others[j]), i, j) for i, time in enumerate(times) for j in order[starts[i] : ends[i]]]
    pairs: dict[int, int] = {}
    used = set()
    for gap, first, second in sorted(close):
        if gap < MAX_GAP and first not in pairs and second not in used:
            pairs[first] = second
            used.add(second)
    return np.array(sorted(pairs.items()), int).reshape(-1, 2)


def read(folder: Path) -> PosedClip:
    times, files = _listed(folder / "rgb.txt")
    truth = Trajectory.load(folder / "groundtruth.txt")
    indices, rows = associate(times, truth.timestamps).T
    if not len(indices):
        raise ValueError(f"{folder}: no image has a pose within {MAX_GAP} s; check rgb.txt against groundtruth.txt.")
    names = folder.resolve().name + read_text(folder / "rgb.txt")[:200]  # its header names the recording
    camera = next((pinhole(*values) for name, values in CAMERAS.items() if name in names), None)
    depth_times, depth_files = _listed(folder / "depth.txt") if (folder / "depth.txt").is_file() else (times[:0], [])

    def depth_file(index: int) -> Path | None:
        if not depth_files:
            return None
        (row,), (gap,) = nearest(times[[index]], depth_times)
        return depth_files[row] if gap < MAX_GAP else None

    poses = inverse(truth.world_from_camera[rows])
    frames = stored_frames(files, folder, times)
    return posed_clip("tum", frames, poses, camera, True, indices, depth_reader(depth_file, 5000))
