"""The files that a command writes for one camera path."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from ..files.fingerprints import fingerprint
from ..files.outputs import check_output
from ..files.text import read_json, starts_with, write_text
from .formats.colmap_writing import holds_only_our_model, remove_our_model
from .formats.writing import MARKS_CUTS, TUM_TITLE, format_of
from .trajectory import Trajectory


@dataclass(frozen=True)
class TrajectoryOutput:
    """A format that cannot mark scene cuts gets a file for each segment: walk.kitti, walk-2.kitti and so on.

    Nothing in those files says that they belong together, so a hidden list beside them does.
    """

    path: Path

    @property
    def format(self) -> str:
        return format_of(self.path)

    @property
    def fragment(self) -> Path:
        """Holds the poses so far while a run goes on, and after one that did not finish."""
        suffix = self.path.suffix if self.format in MARKS_CUTS else ".json"
        return self._named.with_name(f"{self._named.stem}.unfinished{suffix}")

    @property
    def _named(self) -> Path:
        """`.` has no name to build others on."""
        return self.path if self.path.name else self.path.absolute()

    def check(self, video: str, count_segments: Callable[[], int]) -> None:
        """`count_segments` decodes the video, so it is called only if the answer matters."""
        format, listed = self.format, self._listed()
        check_output(self.path, lambda path: path in listed or was_written_here(path), [video])
        if self.path.exists() and self.path.is_dir() != (format == "colmap"):
            raise FileExistsError(f"{self.path} exists already; a COLMAP model needs a folder, so choose another name.")
        if format not in MARKS_CUTS and set(self._numbered_neighbours()) - set(listed):
            self._check_segments(count_segments())

    def save(self, trajectory: Trajectory) -> list[Path]:
        if self.format in MARKS_CUTS:
            trajectory.save(self.path)
            return [self.path]
        parts = [trajectory[trajectory.segments == segment] for segment in np.unique(trajectory.segments)]
        earlier, files = self._listed(), self._check_segments(len(parts))
        for part, file in zip(parts, files, strict=True):
            part.save(file, self.format)
        for stale in set(earlier) - set(files):
            (remove_our_model if stale.is_dir() else Path.unlink)(stale)
        if len(files) > 1 or self.format == "kitti":
            write_text(self._list_file, json.dumps([fingerprint([file]) for file in files]))
        else:
            self._list_file.unlink(missing_ok=True)
        return files

    def save_growing(self, pieces: Iterable[Trajectory]) -> tuple[Trajectory, list[Path]]:
        """Save a path that arrives in pieces. Until the last one, it is kept up to date in `fragment`."""
        check_output(self.fragment, was_written_here)
        parts: list[Trajectory] = []
        next_save = 0.0
        try:
            for part in pieces:
                parts.append(part)
                if (started := time.monotonic()) > next_save:  # saving takes at most a twentieth of the run
                    parts = [Trajectory.concatenate(parts)]
                    self._save_fragment(parts[0])
                    next_save = time.monotonic() + max(20 * (time.monotonic() - started), 0.2)
        except BaseException:
            if parts:
                self._save_fragment(Trajectory.concatenate(parts))
                print(f"The poses so far are in {self.fragment}", file=sys.stderr)
            raise
        trajectory = Trajectory.concatenate(parts)
        files = self.save(trajectory)
        self.fragment.unlink(missing_ok=True)
        return trajectory, files

    def _save_fragment(self, trajectory: Trajectory) -> None:
        trajectory.save(self.fragment, self.format if self.format in MARKS_CUTS else "json")

    def _check_segments(self, num_segments: int) -> list[Path]:
        files, listed = [self._segment_file(segment) for segment in range(num_segments)], self._listed()
        for file in files[1:]:
            if file.exists() and file not in listed:
                raise FileExistsError(
                    f"The video has scene cuts, and a segment would replace {file}; choose another name, or a format "
                    "that marks cuts: .tum, .json or .npz."
                )
        return files

    def _segment_file(self, segment: int) -> Path:
        return self._named.with_stem(f"{self._named.stem}-{segment + 1}") if segment else self.path

    def _numbered_neighbours(self) -> list[Path]:
        second = self._segment_file(1)
        prefix = second.stem.removesuffix("2")
        return [path for path in second.parent.glob(f"*{second.suffix}") if path.name.startswith(prefix)]

    @property
    def _list_file(self) -> Path:
        return self._named.with_name(f".{self._named.name}.segments")

    def _listed(self) -> list[Path]:
        """The files of the last run under this name that have not changed since."""
        digests = read_json(self._list_file) if self._list_file.is_file() else []
        files = map(self._segment_file, count())
        return [file for digest, file in zip(digests, files, strict=False) if fingerprint([file]) == digest]


def was_written_here(path: Path) -> bool:
    """Whether `write_trajectory` wrote this, going by how it starts. KITTI's format has no room to tell."""
    if path.is_dir():
        return holds_only_our_model(path)
    if starts_with(path, TUM_TITLE.encode()) or starts_with(path, b'{"format_version": 1, "world_from_camera"'):
        return True
    with path.open("rb") as file:
        head = file.read(1024)
    marks = (
        rb'\{\s+"camera_model": "OPENCV",[^[]*"is_metric": \w+,\s+"frames"',
        rb"PK.{28}format_version\.npy.*world_from_camera\.npy",
        rb'glTF.*"generator": "cambrian-p"',
    )
    return any(re.match(mark, head, re.DOTALL) for mark in marks)


class GrowingPath:
    """A path's pieces, joined now and then: a `Trajectory` for each pose takes ten times the memory."""

    JOINED_EVERY = 256

    def __init__(self) -> None:
        self._joined: list[Trajectory] = []
        self._recent: list[Trajectory] = []

    def add(self, piece: Trajectory) -> None:
        self._recent.append(piece)
        if len(self._recent) == self.JOINED_EVERY:
            self._joined.append(Trajectory.concatenate(self._recent))
            self._recent = []

    def whole(self) -> Trajectory:
        return Trajectory.concatenate(self._joined + self._recent)
