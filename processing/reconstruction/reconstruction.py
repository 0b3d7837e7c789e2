"""A video's measured shots, and the trajectory that they give."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..geometry.calibration import check_intrinsics, read_intrinsics
from ..geometry.trajectory import Trajectory
from ..video.sources import FrameSource
from .engine import Progress, measure_shots
from .priors import Prior
from .shots import Shot
from .solver.lens import Lens, LensPrior
from .tracking.pictures import has_shape, is_turned, working_size

MAX_OFF_CENTRE = 0.2  # of a given principal point, over the side. More is a calibration for another size
# Between a photograph's camera and that of its copy turned to lie as the others do, by `np.rot90`.
TURNED_FROM_UPRIGHT = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])


@dataclass(frozen=True)
class Reconstruction:
    """`is_metric` says whether the model's path, which gave the shots their scale, is in metres."""

    source: FrameSource
    shots: list[Shot]
    is_metric: bool = False

    def trajectory(self, indices: np.ndarray | None = None) -> Trajectory:
        """Of the tracked frames among `indices`, or of all. Each shot is a segment, in its first camera's world."""
        parts: list[Trajectory] = []
        for shot in self.shots:
            rows = np.arange(len(shot.indices)) if indices is None else np.flatnonzero(np.isin(shot.indices, indices))
            if len(rows):
                parts.append(self.shot_trajectory(shot, rows, segment=len(parts)).starting_at(np.eye(4)))
        return Trajectory.concatenate(parts).with_files(self.source)

    def shot_trajectory(self, shot: Shot, rows: np.ndarray, segment: int = 0, guess_focal: bool = False) -> Trajectory:
        """A focal length that the motion did not show is left unknown, unless `guess_focal` is set."""
        indices, poses = shot.indices[rows], shot.world_from_camera[rows]
        intrinsics, distortion = np.full((len(rows), 3, 3), np.nan), np.zeros((len(rows), 5))
        sizes_hw = self.source.sizes_hw(indices)
        for size_hw in np.unique(sizes_hw, axis=0):
            is_of_size, lens = (sizes_hw == size_hw).all(1), shot.lens
            if is_turned(size_hw, lens.size_hw):
                poses[is_of_size], lens = poses[is_of_size] @ TURNED_FROM_UPRIGHT, lens.turned_back()
            if (shot.has_focal or guess_focal) and has_shape(size_hw, lens.size_hw):
                intrinsics[is_of_size], distortion[is_of_size] = lens.intrinsics(size_hw), lens.distortion
        is_metric = self.is_metric and all(one.has_scale for one in self.shots)
        path = Trajectory(poses, intrinsics, self.source.size_hw, indices, self.source.timestamps[indices], is_metric)
        segments = np.full(len(rows), segment)
        return replace(path, segments=segments, is_measured=shot.is_measured[rows], distortion=distortion)


def reconstruct(
    source: FrameSource, prior: Prior, known: LensPrior, cuts: bool = True, progress: Progress = lambda share: None
) -> Reconstruction:
    """Measure every frame of the span. With `cuts`, a video is split at its scene cuts."""
    indices = np.array(source.span)
    shots = measure_shots(source, indices, prior, known, cuts and source.may_have_cuts, progress)
    return Reconstruction(source, shots, prior.path.is_metric)


def lens_prior(
    source: FrameSource, intrinsics: ArrayLike | None = None, distortion: ArrayLike | None = None
) -> LensPrior:
    """From what a user knows of the camera. `refine` describes the arguments."""
    sizes_hw, counts = np.unique(source.sizes_hw(np.array(source.span)), axis=0, return_counts=True)
    height, width = sizes_hw[counts.argmax()].tolist()  # photographs may differ
    lens = Lens.usual(working_size((height, width)))
    if intrinsics is not None:
        matrix = read_intrinsics(intrinsics)
        check_intrinsics(matrix, (height, width), source.name, MAX_OFF_CENTRE)
        lens = lens.with_intrinsics(matrix, (height, width))
    if distortion is not None:
        values = np.array(distortion, float).ravel()
        if not (1 <= len(values) <= 5 and np.isfinite(values).all()):
            raise ValueError(f"Bad distortion {values.tolist()}; give OpenCV's k1 k2 p1 p2 k3, or the first of them.")
        if intrinsics is None and values.any():
            raise ValueError("Distortion holds only with the intrinsics that it was measured with; give those too.")
        lens = replace(lens, distortion=np.pad(values, (0, 5 - len(values))))
    return LensPrior.of(lens, intrinsics is not None, distortion is not None)
