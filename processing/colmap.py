"""COLMAP's models: cameras and images, as text or binary. Its 3-D points are not needed."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .files import starts_with, text_lines, write_text
from .frame_folders import natural_order
from .matrices import from_quaternions, pinhole, to_quaternions

NUMBERED = "image ids are frame indices plus 1"  # our own models say so, since a file's name need not
# By model id: the name, the number of parameters, and whether one focal length serves both axes.
_MODELS = (
    *(("SIMPLE_PINHOLE", 3, True), ("PINHOLE", 4, False), ("SIMPLE_RADIAL", 4, True), ("RADIAL", 5, True)),
    *(("OPENCV", 8, False), ("OPENCV_FISHEYE", 8, False), ("FULL_OPENCV", 12, False), ("FOV", 5, False)),
    *(("SIMPLE_RADIAL_FISHEYE", 4, True), ("RADIAL_FISHEYE", 5, True), ("THIN_PRISM_FISHEYE", 12, False)),
    *(("RAD_TAN_THIN_PRISM_FISHEYE", 16, False), ("SIMPLE_DIVISION", 4, True), ("DIVISION", 5, False)),
    *(("SIMPLE_FISHEYE", 3, True), ("FISHEYE", 4, False), ("EUCM", 6, False), ("EQUIRECTANGULAR", 2, False)),
)
_TEXT_FILES = ("cameras.txt", "images.txt", "points3D.txt")
_OUR_FIRST_LINE = b"# is_metric: "


@dataclass(frozen=True)
class ColmapModel:
    names: list[str]
    camera_from_world: np.ndarray  # (images, 4, 4)
    intrinsics: np.ndarray  # (images, 3, 3); NaN for a fisheye, which has no pinhole field of view
    size_hw: tuple[int, int]
    ids: np.ndarray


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


def is_colmap_model(folder: Path) -> bool:
    return any(
        (folder / f"cameras.{kind}").is_file() and (folder / f"images.{kind}").is_file() for kind in ("bin", "txt")
    )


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


def is_pinhole(model: str) -> bool:
    """Whether a camera model's focal length gives a pinhole's field of view. nerfstudio uses the same names."""
    return "FISHEYE" not in model and model not in ("EUCM", "EQUIRECTANGULAR")


def read_colmap(folder: Path) -> ColmapModel:
    """Images come in the natural order of their names."""
    try:
        cameras, images = (_read_binary if (folder / "images.bin").is_file() else _read_text)(folder)
        images = [images[position] for position in natural_order([name for name, *_ in images])]
        poses = np.array([pose for _, _, pose, _ in images])
        intrinsics = {camera: _intrinsics(model, values) for camera, (model, _, values) in cameras.items()}
        return ColmapModel(
            [name for name, *_ in images],
            from_quaternions(poses[:, [1, 2, 3, 0]], poses[:, 4:]),
            np.array([intrinsics[camera] for _, camera, *_ in images]),
            cameras[images[0][1]][1],
            np.array([number for *_, number in images]),
        )
    except (struct.error, ValueError, IndexError, KeyError) as error:
        raise ValueError(f"{folder} is an empty or damaged COLMAP model ({error}); export it again.") from error


def _intrinsics(model: str, values: list[float]) -> np.ndarray:
    single = {name: single for name, _, single in _MODELS}[model]
    if not is_pinhole(model):
        return np.full((3, 3), np.nan)
    return pinhole(*(values[:1] + values[:3] if single else values[:4]))


def _read_text(folder: Path) -> tuple[dict[int, Any], list[Any]]:
    cameras = {}
    for line in text_lines(folder / "cameras.txt"):
        if fields := line.partition("#")[0].split():
            cameras[int(fields[0])] = fields[1], (int(fields[3]), int(fields[2])), list(map(float, fields[4:]))
    images = []
    lines = text_lines(folder / "images.txt")
    for line in lines:
        if line.strip() and not line.startswith("#"):
            fields = line.strip().split(maxsplit=9)
            images.append((fields[9], int(fields[8]), list(map(float, fields[1:8])), int(fields[0])))
            points = next(lines, "").split()  # this line counts even if it is empty
            if len(points) % 3:
                raise ValueError(f"no line of 2-D points follows {fields[9]}")
    return cameras, images


def _read_binary(folder: Path) -> tuple[dict[int, Any], list[Any]]:
    def take(file: BinaryIO, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, file.read(struct.calcsize("<" + layout)))

    cameras, images = {}, []
    with (folder / "cameras.bin").open("rb") as file:
        for _ in range(*take(file, "Q")):
            camera, model, width, height = take(file, "iiQQ")
            cameras[camera] = _MODELS[model][0], (height, width), list(take(file, f"{_MODELS[model][1]}d"))
    with (folder / "images.bin").open("rb") as file:
        for _ in range(*take(file, "Q")):
            number, *pose, camera = take(file, "i7di")
            name = b"".join(iter(lambda: take(file, "c")[0], b"\0")).decode()
            file.seek(24 * take(file, "Q")[0], 1)
            images.append((name, camera, pose, number))
    return cameras, images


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
