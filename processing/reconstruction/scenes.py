"""A folder that nerfstudio, gsplat and COLMAP open as it is: images, cameras, and coloured points."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..files.outputs import check_new_folder, new_folder
from ..files.text import write_text
from ..geometry.formats.writing import to_transforms
from ..geometry.trajectory import Trajectory
from ..geometry.transforms import inverse
from ..video.images import deep_pixels, open_image
from ..video.sampling import uniform_indices
from ..video.sources import FrameSource
from .mapping.map import Map, observations_of
from .point_files import Cloud, Sightlines, write_binary_colmap, write_ply
from .reconstruction import Reconstruction
from .shots import Shot
from .tracking.patches import is_corner
from .tracking.pictures import is_turned

USUAL_IMAGES = 300  # of a video, unless it has more keyframes than that
READABLE = (".jpg", ".jpeg", ".png")
MAX_ERROR = 2.0  # pixels of the source frames, for an observation to be kept
MIN_ANGLE = np.radians(1)  # between the rays to a point; with less its depth is a guess

OnFrame = Callable[[int, np.ndarray], None]  # gets an image's number in the scene, and its pixels


@dataclass(frozen=True)
class SceneSummary:
    images: int
    left_out: int  # frames that were asked for, but are unmeasured or in another world
    points: int
    reprojection_error: float  # the mean, in pixels


def save_scene(reconstruction: Reconstruction, folder: str | Path, indices: np.ndarray | None = None) -> SceneSummary:
    """Write the largest set of measured frames that share a world, into a new or empty folder.

    Args:
        indices: The frames to choose from. By default all of a folder's, and a few hundred of a video's.
    """
    folder, source = Path(folder), reconstruction.source
    check_new_folder(folder)
    shot, map, rows = _largest_world(reconstruction, indices)
    left_out = (len(source.span) if indices is None else len(indices)) - len(rows)
    if indices is None and not source.files(shot.indices[:1]):
        rows = _thinned(rows, shot.keyframes)
    shot = replace(shot, lens=shot.lens.without_k3())  # nerfstudio and gsplat read no camera model that has it
    path = reconstruction.shot_trajectory(shot, rows, guess_focal=True).with_files(source)
    if path.frame_names is None:
        path = replace(path, frame_names=np.array([f"frame_{index:06d}.jpg" for index in path.frame_indices]))
    else:  # other tools read only these two kinds of file
        names = [name if name.lower().endswith(READABLE) else f"{Path(name).stem}.png" for name in path.frame_names]
        path = replace(path, frame_names=np.array(names))
    path = replace(path, frame_sizes_hw=source.sizes_hw(path.frame_indices), frame_folder=None)
    cloud, seen = _points(shot, map, rows, path)
    # The same world as the trajectory's, which is that of the shot's first chosen camera.
    first = np.flatnonzero(np.isin(shot.indices, shot.indices if indices is None else indices))[:1]
    new_from_old = np.linalg.inv(reconstruction.shot_trajectory(shot, first).world_from_camera[0])
    path = replace(path, world_from_camera=new_from_old @ path.world_from_camera)
    cloud = replace(cloud, xyz=cloud.xyz @ new_from_old[:3, :3].T + new_from_old[:3, 3])
    if not len(cloud.xyz):
        raise ValueError(f"No point of {source.name} is seen from two of the chosen frames; choose more frames.")

    with new_folder(folder) as partial:
        cloud = replace(cloud, rgb=_colours(source, path, seen, _image_writer(source, path, partial / "images")))
        write_binary_colmap(partial / "sparse" / "0", path, cloud, seen)
        write_ply(partial / "points.ply", cloud)
        transforms = to_transforms(path, partial / "transforms.json") | {"ply_file_path": "points.ply"}
        write_text(partial / "transforms.json", json.dumps(transforms, indent=1) + "\n")
    return SceneSummary(len(path), left_out, len(cloud.xyz), float(cloud.errors.mean()))


def coloured_points(reconstruction: Reconstruction, shot: Shot) -> tuple[np.ndarray, np.ndarray]:
    """A shot's points and their colours, `(points, 3)` each, in the world of its trajectory. There may be none."""
    rows = shot.keyframes[shot.is_measured[shot.keyframes]]
    if shot.map is None or shot.map.turns_only or len(rows) < 2:
        return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    rows, source = rows[uniform_indices(len(rows), USUAL_IMAGES)], reconstruction.source
    path = reconstruction.shot_trajectory(shot, rows, guess_focal=True)
    cloud, seen = _points(shot, shot.map, rows, replace(path, frame_sizes_hw=source.sizes_hw(path.frame_indices)))
    first_from_world = inverse(reconstruction.shot_trajectory(shot, np.array([0])).world_from_camera)[0]
    return cloud.xyz @ first_from_world[:3, :3].T + first_from_world[:3, 3], _colours(source, path, seen)


def _largest_world(reconstruction: Reconstruction, indices: np.ndarray | None) -> tuple[Shot, Map, np.ndarray]:
    worlds = []
    for shot in reconstruction.shots:
        if shot.map is not None and not shot.map.turns_only:
            is_wanted = True if indices is None else np.isin(shot.indices, indices)
            groups = np.unique(shot.groups[shot.is_measured])
            worlds += [(shot, shot.map, np.flatnonzero(is_wanted & (shot.groups == group))) for group in groups]
    if not any(len(rows) > 1 for _, _, rows in worlds):
        raise ValueError(
            f"{reconstruction.source.name} gives no scene, as no two frames show depth reliably; film a still scene "
            "while moving sideways or forward."
        )
    return max(worlds, key=lambda world: len(world[2]))


def _thinned(rows: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    """Choose rows evenly by image motion, which the number of keyframes measures."""
    travel = np.interp(rows, keyframes, np.arange(len(keyframes)))
    count = max(USUAL_IMAGES, int(np.ptp(travel)) + 1)
    if len(rows) <= count:
        return rows
    return rows[np.unique(np.searchsorted(travel, np.linspace(travel[0], travel[-1], count)))]


def _points(shot: Shot, map: Map, rows: np.ndarray, path: Trajectory) -> tuple[Cloud, Sightlines]:
    """The points whose depth is known, and those of their observations that the path's cameras reproduce."""
    assert path.frame_sizes_hw is not None
    seen = map.static(observations_of([shot.frames[row] for row in rows]))
    seen = seen[is_corner(seen.edges) & (map.coordinates[seen.points, 2] > 0)]
    xyz = map.points().in_camera(np.eye(4)) / map.coordinates[:, 2:].clip(1e-12)
    xy, errors = np.zeros((len(seen), 2)), np.zeros(len(seen))
    starts = np.searchsorted(seen.cameras, np.arange(len(path) + 1))
    for image, camera_from_world in enumerate(inverse(path.world_from_camera)):
        own = slice(starts[image], starts[image + 1])
        xy[own] = _in_source_pixels(seen.xy[own], shot.lens.size_hw, path.frame_sizes_hw[image])
        in_camera = xyz[seen.points[own]] @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]
        projected = _project(in_camera, path.intrinsics[image], path.distortion[image])
        errors[own] = np.linalg.norm(projected - xy[own], axis=1)

    is_kept = errors < MAX_ERROR
    rays = xyz[seen.points] - path.positions[seen.cameras]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    ids, first_rows = np.unique(seen.points[is_kept], return_index=True)
    first_rays, angles = np.zeros_like(xyz), np.zeros(len(xyz))
    first_rays[ids] = rays[is_kept][first_rows]
    np.maximum.at(angles, seen.points[is_kept], np.linalg.norm(rays - first_rays[seen.points], axis=1)[is_kept])
    is_kept &= angles[seen.points] > MIN_ANGLE

    ids, points, counts = np.unique(seen.points[is_kept], return_inverse=True, return_counts=True)
    cloud = Cloud(xyz[ids], np.zeros((len(ids), 3), np.uint8), np.bincount(points, errors[is_kept]) / counts)
    return cloud, Sightlines(seen.cameras[is_kept], points, xy[is_kept])


def _in_source_pixels(xy: np.ndarray, tracked_hw: tuple[int, int], size_hw: np.ndarray) -> np.ndarray:
    """With the first pixel's centre at (0.5, 0.5), as COLMAP has it."""
    shares = (xy + 0.5) / tracked_hw[::-1]
    if is_turned(size_hw, tracked_hw):
        shares = np.column_stack([1 - shares[:, 1], shares[:, 0]])
    return shares * size_hw[::-1]


def _project(in_camera: np.ndarray, intrinsics: np.ndarray, distortion: np.ndarray) -> np.ndarray:
    if not len(in_camera):
        return np.zeros((0, 2))
    xy = cv2.projectPoints(in_camera, np.zeros(3), np.zeros(3), intrinsics, distortion)[0][:, 0]
    return np.where(in_camera[:, 2:] > 0, xy, np.inf)


def _colours(source: FrameSource, path: Trajectory, seen: Sightlines, on_frame: OnFrame | None = None) -> np.ndarray:
    """Each point's mean colour. `on_frame` gets the frames too, so that they are decoded once."""
    starts = np.searchsorted(seen.images, np.arange(len(path) + 1))

    def sample(index: int, frame: np.ndarray) -> np.ndarray:
        image = int(np.searchsorted(path.frame_indices, index))
        if on_frame:
            on_frame(image, frame)
        x, y = seen.xy[starts[image] : starts[image + 1]].astype(int).T
        return frame[y, x]

    colours = np.concatenate(list(source.stream(path.frame_indices.tolist(), sample)))
    totals = np.column_stack([np.bincount(seen.points, channel) for channel in colours.T])
    return (totals / np.bincount(seen.points)[:, None]).round().astype(np.uint8)


def _image_writer(source: FrameSource, path: Trajectory, folder: Path) -> OnFrame:
    assert path.frame_names is not None
    folder.mkdir(parents=True)
    names, files = path.frame_names, source.files(path.frame_indices)

    def write(image: int, frame: np.ndarray) -> None:
        if files and _is_plain(files[image], names[image]):
            shutil.copyfile(files[image], folder / names[image])
        else:
            Image.fromarray(frame).save(folder / names[image], quality=95)

    return write


def _is_plain(file: Path, name: str) -> bool:
    """Whether a copy will do. Tools differ on whether they turn a picture as its EXIF tag says."""
    with open_image(file) as image:
        is_ordinary = file.name == name and deep_pixels(image) is None
        return is_ordinary and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
