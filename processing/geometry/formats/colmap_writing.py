"""Writing cameras as a COLMAP text model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...files.text import starts_with, write_text
from ..transforms import to_quaternions

NUMBERED = "image ids are frame indices plus 1"  # our own models say so, since a file's name need not
_TEXT_FILES = ("cameras.txt", "images.txt", "points3D.txt")
_OUR_FIRST_LINE = b"# is_metric: "


@dataclass(frozen=True)
class Camera:
    size_hw: np.ndarray
    intrinsics: np.ndarray
    distortion: np.ndarray  # k1, k2, p1, p2, k3

    def as_text(self) -> str:
        """In the simplest model that holds it."""
        model, values = "PINHOLE", self.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        if self.distortion[4]:
            model, values = "FULL_OPENCV", [*values, *self.distortion.tolist(), 0, 0, 0]
        elif self.distortion.any():
            model, values = "OPENCV", [*values, *self.distortion[:4].tolist()]
        return " ".join(map(str, [model, *self.size_hw[::-1].tolist(), *values]))


def holds_only_our_model(folder: Path) -> bool:
    """Whether writing a model here would destroy, hide or contradict nothing that another program wrote."""
    others = ("cameras.bin", "images.bin", "points3D.bin", "rigs.txt", "frames.txt")
    files = [folder / name for name in (*_TEXT_FILES, *others) if (folder / name).exists()]
    return not folder.is_file() and all(starts_with(file, _OUR_FIRST_LINE) for file in files)


def remove_our_model(folder: Path) -> None:
    for name in _TEXT_FILES:
        (folder / name).unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def write_colmap(
    folder: Path,
    indices: np.ndarray,
    names: list[str],
    camera_from_world: np.ndarray,
    cameras: list[Camera],
    comment: str,
) -> None:
    """A text model without points. Equal cameras are shared, and an image's id is its frame's index plus 1."""
    if not holds_only_our_model(folder):
        raise FileExistsError(f"{folder} holds a COLMAP model that cambrian-p did not write; name another folder.")
    camera_ids: dict[str, int] = {}
    images = []
    poses = np.hstack([to_quaternions(camera_from_world)[:, [3, 0, 1, 2]], camera_from_world[:, :3, 3]])
    for index, name, pose, camera in zip(indices.tolist(), names, poses.tolist(), cameras, strict=True):
        camera_id = camera_ids.setdefault(camera.as_text(), len(camera_ids) + 1)
        images += [" ".join(map(str, [index + 1, *pose, camera_id, name])), ""]
    camera_lines = [f"# {NUMBERED}", *(f"{number} {text}" for text, number in camera_ids.items())]
    for name, lines in zip(_TEXT_FILES, (camera_lines, images, []), strict=True):
        write_text(folder / name, "\n".join([f"# {comment}", *lines]) + "\n")
