"""Each frame's pose as it arrives: from the pixels where they give one, and from the model's motion where not."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..mapping.fusing import misfits
from ..mapping.solving import TRIAL_KEYFRAMES, USUAL_LENS_BONUS
from ..solver.lens import Lens, LensPrior
from ..tracking.flow import lucas_kanade
from ..tracking.pictures import Picture
from ..tracking.tracker import TrackedFrame, Tracker
from .sliding_map import SlidingMap

# Frames this many seconds apart are tracked in full. Those between them only follow some of their tracks.
TRACKING_INTERVAL = 0.085
USUAL_STEP, MAX_SPEED_UP = 0.1, 12  # the seconds between tracked frames that this gives at common frame rates
START_KEYFRAMES = 4  # until the map has these, its depths are rough, and every frame is tracked
NUM_CORNERS, NUM_FOLLOWED = 400, 120


class Follower:
    """One shot. Its world is the first camera's, and its unit about the depth of what that camera sees.

    `model_motion()` is the model's `previous_from_this` between the last two frames, in that unit. It is called only
    where the pixels fail.
    """

    def __init__(self, lens_prior: LensPrior, model_motion: Callable[[], np.ndarray]) -> None:
        # With little parallax a wrong lens can fit too, so the first keyframes are tried with several.
        self._maps = [SlidingMap(lens_prior, lens) for lens in lens_prior.starts()]
        self._model_motion, self._tracker = model_motion, Tracker(self._expected_turn, NUM_CORNERS)
        self.pose, self._tracked_pose = np.eye(4), np.eye(4)
        self._tracked_time = -np.inf
        self._followed: tuple[Picture, TrackedFrame] | None = None  # the last tracked frame, with its best tracks

    @property
    def lens(self) -> Lens | None:
        """None until the motion has shown the focal length."""
        return self._maps[0].lens if self._maps[0].has_focal else None

    def push(self, picture: Picture, time: float) -> bool:
        """Moves `pose` to this frame, and returns whether the pixels gave it."""
        elapsed, is_starting = time - self._tracked_time, self._maps[0].num_tied < START_KEYFRAMES
        if elapsed < TRACKING_INTERVAL and not is_starting and (pose := self._follow(picture, elapsed)) is not None:
            self.pose = pose
            return True
        previous, current = self._tracker.push(picture)
        self._tracked_time = time
        if previous is None:
            return len(current.track_ids) > 0
        # The rolling shutter's model needs velocities in one unit, though some steps are shorter than others.
        speed_up = np.clip(USUAL_STEP / max(elapsed, 1e-3), 1, MAX_SPEED_UP)
        previous, current = (replace(one, velocity=speed_up * one.velocity) for one in (previous, current))
        if previous.picture is not None:  # only now is it known to be a keyframe
            for map in self._maps:
                map.add(replace(previous, picture=None), self._tracked_pose)
            self._choose_map()
            self.pose = self._maps[0].map.world_from_camera[-1]
        located = self._maps[0].locate(current, self.pose)
        self.pose = self._tracked_pose = self.pose @ self._model_motion() if located is None else located
        self._followed = None if located is None else (picture, self._maps[0].best_tracks(current, NUM_FOLLOWED))
        return located is not None

    def _follow(self, picture: Picture, elapsed: float) -> np.ndarray | None:
        """The pose of a frame that comes so many seconds after the last tracked one."""
        if self._followed is None:
            return None
        (before, tracks), share = self._followed, elapsed / USUAL_STEP
        xy, is_found = lucas_kanade(before.grey, picture.grey, tracks.xy, tracks.xy + share * tracks.velocity, levels=2)
        moved = replace(tracks, xy=xy, velocity=(xy - tracks.xy) / max(share, 0.1))
        return self._maps[0].locate(moved.select(is_found), self.pose, min_share=0.6)

    def _choose_map(self) -> None:
        if len(self._maps) > 1 and min(map.num_tied for map in self._maps) >= TRIAL_KEYFRAMES:
            costs = np.array([misfits(one.map).mean() for one in self._maps])
            costs[0] -= USUAL_LENS_BONUS
            self._maps = [self._maps[int(costs.argmin())]]

    def _expected_turn(self, number: int) -> np.ndarray:
        matrix = self._maps[0].lens.matrix
        return matrix @ self._model_motion()[:3, :3].T @ np.linalg.inv(matrix)
