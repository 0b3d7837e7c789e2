"""The model's part in a refined stream: the scale, and the motion where tracking is lost."""

from collections import deque

import numpy as np

from ...processing.geometry.trajectory import Trajectory
from ...processing.geometry.transforms import is_finite
from ...processing.video.live import LiveFrame
from ..streaming import Stream

USUAL_SPACING = 1.0  # seconds between the model's frames, if it does not say what it was trained on
MIN_TRAVEL = 0.01  # in depths of the scene, before the two paths' lengths are compared


class Guide:
    """For one shot. The model gets frames as far apart as in its training, and poses them only when that is needed.

    `scale` is the model's length of one measured unit.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream, self.scale = stream, 1.0
        self._spacing = stream.model.config.trained_spacing or USUAL_SPACING
        self._last_time, self._has_this_frame = -np.inf, False
        self._measured: deque[tuple[int, np.ndarray]] = deque(maxlen=stream.window_length)  # positions, by frame
        self._products = self._squares = 0.0

    def offer(self, frame: LiveFrame) -> None:
        self._has_this_frame = frame.timestamp - self._last_time >= 0.9 * self._spacing  # a camera's times vary
        if self._has_this_frame:
            self._last_time, self._frame_index = frame.timestamp, frame.frame_index
            self.stream.hold(frame)

    def note(self, position: np.ndarray | None) -> None:
        """Where the pixels put the last frame, if they did."""
        if position is None:
            self._measured.clear()
        elif self._has_this_frame:
            self._measured.append((self._frame_index, position.copy()))
            if self.stream.model.config.is_metric:
                self._update_scale(self.stream.window_path())

    def motion(self) -> np.ndarray:
        """`previous_from_this` in measured units. It all falls on the frames that the model gets."""
        if not self._has_this_frame:
            return np.eye(4)
        path = self.stream.window_path()
        if len(path) < 2 or not is_finite(path.world_from_camera[-2:]).all():
            return np.eye(4)
        self._update_scale(path)
        step = np.linalg.inv(path.world_from_camera[-2]) @ path.world_from_camera[-1]
        step[:3, 3] /= self.scale
        return step

    def _update_scale(self, path: Trajectory) -> None:
        """By least squares over the window's longest span, so that standing still counts for nothing."""
        by_model = dict(zip(path.frame_indices.tolist(), path.positions, strict=True))
        pairs = [(by_model[index], position) for index, position in self._measured if index in by_model]
        if len(pairs) < 2 or not np.isfinite(pairs).all():
            return
        guessed, measured = np.linalg.norm(np.subtract(pairs[-1], pairs[0]), axis=1)
        self._products, self._squares = self._products + guessed * measured, self._squares + measured**2
        if self._products > 0 and self._squares > MIN_TRAVEL**2:
            self.scale = self._products / self._squares
