"""Finding a small patch of one frame in another, to a fraction of a pixel.

Optical flow from frame to frame drifts. Aligning each frame to the patch that a track began with does not. The method
is inverse compositional alignment (Baker and Matthews, 2004) with an affine warp, on patches of normalised contrast.
"""

from dataclasses import dataclass

import numpy as np

from ..compiled import compiled

RADIUS = 7
SIDE = 2 * RADIUS + 1
MAX_STEPS = 8
CONVERGED = 0.03  # pixels
CORNER_RATIO = 0.4  # of the weakest to the strongest direction's squared gradients, from which a patch cannot slide
WARP_DAMPING = 0.03  # a corner looks the same at any size, so the warp needs a reason to stay as it was

Float = np.float32
_OFFSETS_Y, _OFFSETS_X = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1].reshape(2, -1).astype(np.float32)


@dataclass(frozen=True)
class Templates:
    pixels: np.ndarray  # (patches, SIDE * SIDE), of zero mean and unit length
    solvers: np.ndarray  # (patches, 6, SIDE * SIDE): from a difference in pixels to the shift and warp that explain it
    structure: np.ndarray  # (patches, 2, 2): the sum of the gradients' outer products

    @classmethod
    def cut(cls, image: np.ndarray, xy: np.ndarray) -> "Templates":
        padded = np.empty((len(xy), SIDE + 2, SIDE + 2), np.float32)
        _sample_upright(image, xy.astype(np.float32), padded)
        pixels = padded[:, 1:-1, 1:-1].reshape(-1, SIDE * SIDE)
        pixels = pixels - pixels.mean(1, keepdims=True)
        contrast = np.linalg.norm(pixels, axis=1, keepdims=True) + 1e-3
        dx = (padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]).reshape(pixels.shape) / (2 * contrast)
        dy = (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]).reshape(pixels.shape) / (2 * contrast)
        jacobians = np.stack([dx, dy, dx * _OFFSETS_X, dx * _OFFSETS_Y, dy * _OFFSETS_X, dy * _OFFSETS_Y], 1)
        jacobians -= jacobians.mean(2, keepdims=True)
        hessians = jacobians @ jacobians.mT
        damping = WARP_DAMPING * RADIUS**2 * (hessians[:, 0, 0] + hessians[:, 1, 1])
        hessians += damping[:, None, None] * np.diag([0, 0, 1, 1, 1, 1]) + 1e-6 * np.eye(6)
        return cls(pixels / contrast, np.linalg.inv(hessians) @ jacobians, hessians[:, :2, :2])

    def __getitem__(self, rows: np.ndarray) -> "Templates":
        return Templates(self.pixels[rows], self.solvers[rows], self.structure[rows])

    def __add__(self, other: "Templates") -> "Templates":
        return Templates(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __setitem__(self, rows: np.ndarray, other: "Templates") -> None:
        self.pixels[rows], self.solvers[rows], self.structure[rows] = other.pixels, other.solvers, other.structure

    def edges(self, warps: np.ndarray) -> np.ndarray:
        """The direction in which each patch can slide, `(patches, 2)`. Its length is 0 for a corner, 1 for an edge.

        An error `e` counts as `e - edge * (edge @ e)`.
        """
        (xx, xy), (_, yy) = self.structure.transpose(1, 2, 0)
        difference, across = np.hypot(xx - yy, 2 * xy), np.arctan2(2 * xy, xx - yy) / 2
        weak_over_strong = ((xx + yy - difference) / (xx + yy + difference)).clip(0)
        along = np.einsum("pij,jp->pi", warps, [-np.sin(across), np.cos(across)])
        trust = np.clip((weak_over_strong / CORNER_RATIO) ** 1.5, 0.001, 1)
        return along * (np.sqrt(1 - trust) / (np.linalg.norm(along, axis=1) + 1e-9))[:, None]

    def align(self, image: np.ndarray, xy: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Improve a guess of where each patch is, `(patches, 2)`, and of how it is warped, `(patches, 2, 2)`.

        Returns both, and the normalised cross-correlation there, which is -1 outside the picture.
        """
        xy, warps = np.array(xy, np.float32, order="C"), np.array(warps, np.float32, order="C")
        correlations = np.full(len(xy), -1, np.float32)
        buffers = np.empty((SIDE, SIDE), np.float32), np.empty(6, np.float32)
        _align(self.pixels, self.solvers, image, xy, warps, correlations, *buffers)
        return xy, warps, correlations


def cornerness(edges: np.ndarray) -> np.ndarray:
    """For the result of `Templates.edges`: the share of an error along the patch's weak direction that counts."""
    return 1 - edges[:, 0] ** 2 - edges[:, 1] ** 2


def is_corner(edges: np.ndarray) -> np.ndarray:
    return cornerness(edges) > 1 / 3


@compiled
def _sample(image: np.ndarray, x: Float, y: Float, a: Float, b: Float, c: Float, d: Float, out: np.ndarray) -> None:
    """Fill `out` with the pixels around (x, y) under the warp [[a, b], [c, d]]. The picture's edge is repeated."""
    radius = np.float32(len(out) // 2)
    right, bottom = np.float32(image.shape[1] - 1.001), np.float32(image.shape[0] - 1.001)
    for row in range(len(out)):
        down = np.float32(row) - radius
        for column in range(len(out)):
            across = np.float32(column) - radius
            u = min(right, max(np.float32(0), x + a * across + b * down))
            v = min(bottom, max(np.float32(0), y + c * across + d * down))
            left, top = np.uint32(u), np.uint32(v)
            share_x, share_y, one = u - np.float32(left), v - np.float32(top), np.uint32(1)
            upper = image[top, left] + share_x * (image[top, left + one] - image[top, left])
            lower = image[top + one, left] + share_x * (image[top + one, left + one] - image[top + one, left])
            out[row, column] = upper + share_y * (lower - upper)


@compiled
def _sample_upright(image: np.ndarray, xy: np.ndarray, out: np.ndarray) -> None:
    one, zero = np.float32(1), np.float32(0)
    for patch in range(len(xy)):
        _sample(image, xy[patch, 0], xy[patch, 1], one, zero, zero, one, out[patch])


@compiled
def _align(
    templates: np.ndarray,
    solvers: np.ndarray,
    image: np.ndarray,
    xy: np.ndarray,
    warps: np.ndarray,
    correlations: np.ndarray,
    square: np.ndarray,
    step: np.ndarray,
) -> None:
    pixels, margin = square.reshape(SIDE * SIDE), RADIUS - 2
    for patch in range(len(xy)):
        position, warp, template = xy[patch], warps[patch], templates[patch]
        for _ in range(MAX_STEPS):
            x, y, a, b, c, d = position[0], position[1], warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1]
            is_inside = margin <= x < image.shape[1] - 1 - margin and margin <= y < image.shape[0] - 1 - margin
            if not (is_inside and abs(a) + abs(b) + abs(c) + abs(d) < 100):
                correlations[patch] = -1
                break
            _sample(image, x, y, a, b, c, d, square)
            mean = squares = product = np.float32(0)
            for i in range(SIDE * SIDE):
                mean += pixels[i]
            mean /= np.float32(SIDE * SIDE)
            for i in range(SIDE * SIDE):
                pixels[i] -= mean
                squares += pixels[i] * pixels[i]
                product += pixels[i] * template[i]
            gain = np.float32(1 / (squares**0.5 + 1e-3))
            correlations[patch] = product * gain
            for parameter in range(6):
                total = np.float32(0)
                for i in range(SIDE * SIDE):
                    total += solvers[patch, parameter, i] * (pixels[i] * gain - template[i])
                step[parameter] = total
            # The step moves the template, so the warp is composed with its inverse, to first order.
            position[0] -= a * step[0] + b * step[1]
            position[1] -= c * step[0] + d * step[1]
            warp[0, 0] -= a * step[2] + b * step[4]
            warp[0, 1] -= a * step[3] + b * step[5]
            warp[1, 0] -= c * step[2] + d * step[4]
            warp[1, 1] -= c * step[3] + d * step[5]
            if abs(step[0]) + abs(step[1]) < CONVERGED:
                break
