"""The camera that a shot was filmed with: one pinhole, OpenCV's distortion, and a rolling shutter."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ...geometry.transforms import pinhole

USUAL_FOCAL = 0.8  # over the longer side: a view of 64 degrees
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3)

# What an adjustment can change, by its place in a step: the focal length's logarithm, the principal point over the
# longer side, three radial terms, and the shutter's readout time across and down the picture.
FOCAL, CENTRE, RADIAL, READOUT = slice(0, 1), slice(1, 3), slice(3, 6), slice(6, 8)
NUM_PARAMETERS = 8


@dataclass(frozen=True)
class Lens:
    """
    Args:
        focal_xy, centre_xy: In pixels. The first pixel's centre is (0, 0), as in OpenCV.
        distortion: OpenCV's k1, k2, p1, p2 and k3.
        readout_xy: The time, in frames, that a rolling shutter takes to cross the picture in each direction.
    """

    size_hw: tuple[int, int]
    focal_xy: np.ndarray
    centre_xy: np.ndarray
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    readout_xy: np.ndarray = field(default_factory=lambda: np.zeros(2))

    @classmethod
    def usual(cls, size_hw: tuple[int, int]) -> "Lens":
        return cls(size_hw, np.full(2, USUAL_FOCAL * max(size_hw)), (np.array(size_hw[::-1]) - 1) / 2)

    @property
    def focal(self) -> float:
        return float(self.focal_xy.mean())

    @property
    def matrix(self) -> np.ndarray:
        return pinhole(*self.focal_xy, *self.centre_xy)

    def intrinsics(self, size_hw: tuple[int, int]) -> np.ndarray:
        """For frames of another size, with the first pixel's centre at (0.5, 0.5), as trajectories have it."""
        scale_xy = np.divide(size_hw, self.size_hw)[::-1]
        return pinhole(*self.focal_xy * scale_xy, *(self.centre_xy + 0.5) * scale_xy)

    def with_intrinsics(self, intrinsics: np.ndarray, size_hw: tuple[int, int]) -> "Lens":
        """The inverse of `intrinsics`."""
        scale_xy = np.divide(self.size_hw, size_hw)[::-1]
        focal_xy, centre_xy = intrinsics.diagonal()[:2] * scale_xy, intrinsics[:2, 2] * scale_xy - 0.5
        return replace(self, focal_xy=focal_xy, centre_xy=centre_xy)

    def turned_back(self) -> "Lens":
        """The lens of pictures that `np.rot90` turns into this lens's."""
        (cx, cy), (k1, k2, p1, p2, k3) = self.centre_xy, self.distortion
        centre_xy, distortion = np.array([self.size_hw[0] - 1 - cy, cx]), np.array([k1, k2, p2, -p1, k3])
        return Lens(self.size_hw[::-1], self.focal_xy[::-1], centre_xy, distortion, self.readout_xy[::-1] * [-1, 1])

    def without_k3(self) -> "Lens":
        """The lens with k3 = 0 whose rays are closest to this one's."""
        k1, k2, p1, p2, k3 = self.distortion
        if not k3:
            return self
        grid = np.stack(np.meshgrid(*(np.linspace(0, side, 20) for side in self.size_hw[::-1])), -1).reshape(-1, 2)
        powers = np.linalg.norm(self.rays(grid)[:, :2], axis=1, keepdims=True) ** np.array([1, 3, 5, 7])
        scale, *radial = np.linalg.lstsq(powers[:, :3], powers @ [1, k1, k2, k3])[0]
        return replace(self, focal_xy=scale * self.focal_xy, distortion=np.array([*radial, p1, p2, 0]) / scale)

    def rays(self, xy: np.ndarray) -> np.ndarray:
        """The direction of each pixel in the camera's axes, `(pixels, 3)`, with z = 1."""
        if not len(xy):
            return np.zeros((0, 3))
        flat = cv2.undistortPoints(xy.astype(float)[:, None], self.matrix, self.distortion, criteria=_STOP)[:, 0]
        return np.column_stack([flat, np.ones(len(flat))])

    def delays(self, xy: np.ndarray) -> np.ndarray:
        """How long after the frame's time each pixel was exposed, in frames."""
        return (xy / self.size_hw[::-1] - 0.5) @ self.readout_xy

    def parameters(self) -> np.ndarray:
        """The second radial term is counted from the square of the first, which is about where real lenses have it.

        With that k2 the distortion never folds back on itself, however strong it is.
        """
        k1, k2, _, _, k3 = self.distortion
        radial = k1, k2 - k1**2, k3
        return np.array([np.log(self.focal), *self.centre_xy / max(self.size_hw), *radial, *self.readout_xy])

    def moved(self, step: np.ndarray) -> "Lens":
        k1, k2_offset, k3 = (self.parameters() + step)[RADIAL]
        focal_xy, centre_xy = self.focal_xy * np.exp(step[FOCAL]), self.centre_xy + step[CENTRE] * max(self.size_hw)
        distortion = np.array([k1, k2_offset + k1**2, *self.distortion[2:4], k3])
        return Lens(self.size_hw, focal_xy, centre_xy, distortion, self.readout_xy + step[READOUT])


@dataclass(frozen=True)
class LensPrior:
    """A Gaussian prior on the lens. A parameter whose `sigmas` entry is 0 is known, and stays."""

    lens: Lens
    sigmas: np.ndarray

    @classmethod
    def of(cls, lens: Lens, has_intrinsics: bool = False, has_distortion: bool = False) -> "LensPrior":
        # Errors along a track are not independent, so the fit is overconfident. These are about a tenth
        # of the true spread among cameras, to make up for that.
        sigmas = np.array([0.05, 0.001, 0.001, 0.02, 0.005, 0.002, 0.02, 0.02])
        if has_intrinsics:
            sigmas[FOCAL] = sigmas[CENTRE] = 0
        if has_distortion:
            sigmas[RADIAL] = 0
        return cls(lens, sigmas)

    def starts(self) -> list[Lens]:
        """The usual lens, and an action camera's unless the distortion is known."""
        step = np.zeros(NUM_PARAMETERS)
        step[FOCAL], step[RADIAL.start] = np.log(0.85), -0.25
        return [self.lens, self.lens.moved(step * (self.sigmas > 0))] if self.sigmas[RADIAL].any() else [self.lens]

    @property
    def has_intrinsics(self) -> bool:
        return not self.sigmas[FOCAL].any()
