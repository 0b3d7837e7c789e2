"""Reading the cameras and images of a COLMAP model, in text or binary form."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...files.text import text_lines
from ...video.frame_folders import natural_order
from ..transforms import NUM_COEFFICIENTS, from_quaternions, pinhole

# By model id: the name, the number of parameters, and whether one focal length serves both axes.
_MODELS = (
    *(("SIMPLE_PINHOLE", 3, True), ("PINHOLE", 4, False), ("SIMPLE_RADIAL", 4, True), ("RADIAL", 5, True)),
    *(("OPENCV", 8, False), ("OPENCV_FISHEYE", 8, False), ("FULL_OPENCV", 12, False), ("FOV", 5, False)),
    *(("SIMPLE_RADIAL_FISHEYE", 4, True), ("RADIAL_FISHEYE", 5, True), ("THIN_PRISM_FISHEYE", 12, False)),
    *(("RAD_TAN_THIN_PRISM_FISHEYE", 16, False), ("SIMPLE_DIVISION", 4, True), ("DIVISION", 5, False)),
    *(("SIMPLE_FISHEYE", 3, True), ("FISHEYE", 4, False), ("EUCM", 6, False), ("EQUIRECTANGULAR", 2, False)),
)


@dataclass(frozen=True)
class ColmapModel:
    names: list[str]
    camera_from_world: np.ndarray  # (images, 4, 4)
    intrinsics: np.ndarray  # (images, 3, 3); NaN for a fisheye, which has no pinhole field of view
    size_hw: tuple[int, int]
    ids: np.ndarray
    distortion: np.ndarray  # (images, 8), in OpenCV's order; zero for the models that OpenCV does not have


def is_colmap_model(folder: Path) -> bool:
    return any(all((folder / f"{name}.{kind}").is_file() for name in ("cameras", "images")) for kind in ("bin", "txt"))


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
        names, used, _, ids = map(list, zip(*images, strict=True))
        matrices = np.array([intrinsics[camera] for camera in used])
        camera_from_world = from_quaternions(poses[:, [1, 2, 3, 0]], poses[:, 4:])
        distortion = np.array([_distortion(cameras[camera][0], cameras[camera][2]) for camera in used])
        return ColmapModel(names, camera_from_world, matrices, cameras[used[0]][1], np.array(ids), distortion)
    except (struct.error, ValueError, IndexError, KeyError) as error:
        raise ValueError(f"{folder} is an empty or damaged COLMAP model ({error}); export it again.") from error


def _intrinsics(model: str, values: list[float]) -> np.ndarray:
    single = {name: single for name, _, single in _MODELS}[model]
    if not is_pinhole(model):
        return np.full((3, 3), np.nan)
    return pinhole(*(values[:1] + values[:3] if single else values[:4]))


def _distortion(model: str, values: list[float]) -> list[float]:
    start = {"SIMPLE_RADIAL": 3, "RADIAL": 3, "OPENCV": 4, "FULL_OPENCV": 4}.get(model, len(values))
    return (values[start:] + [0.0] * NUM_COEFFICIENTS)[:NUM_COEFFICIENTS]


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
