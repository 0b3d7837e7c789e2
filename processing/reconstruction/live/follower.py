"""Each frame's pose as it arrives: from the pixels where they give one, and from the model's motion where not."""

from dataclasses import replace

import numpy as np

from ..mapping.fusing import misfits
from ..mapping.solving import TRIAL_KEYFRAMES, USUAL_LENS_BONUS
from ..solver.lens import Lens, LensPrior
from ..tracking.pictures import Picture
from ..tracking.tracker import Tracker
from .sliding_map import SlidingMap


class Follower:
    """One shot. Its world is the first camera's, and its unit about the depth of what that camera sees."""

    def __init__(self, lens_prior: LensPrior) -> None:
        # With little parallax a wrong lens can fit too, so the first keyframes are tried with several.
        self._maps = [SlidingMap(lens_prior, lens) for lens in lens_prior.starts()]
        self._tracker = Tracker(self._expected_turn)
        self._expected_step, self.pose = np.eye(4), np.eye(4)
        self._is_first = True

    @property
    def lens(self) -> Lens | None:
        """None until the motion has shown the focal length."""
        return self._maps[0].lens if self._maps[0].has_focal else None

    def push(self, picture: Picture, expected_step: np.ndarray) -> bool:
        """Moves `pose` to this frame, and returns whether the pixels gave it.

        `expected_step` is the model's `previous_from_this`, in the map's unit.
        """
        self._expected_step = expected_step
        previous, current = self._tracker.push(picture)
        if previous is not None and previous.picture is not None:  # only now is it known to be a keyframe
            for map in self._maps:
                map.add(replace(previous, picture=None), self.pose)
            self._choose_map()
            self.pose = self._maps[0].map.world_from_camera[-1]
        if self._is_first:
            self._is_first = False
            return len(current.track_ids) > 0
        located = self._maps[0].locate(current, self.pose)
        self.pose = self.pose @ expected_step if located is None else located
        return located is not None

    def _choose_map(self) -> None:
        if len(self._maps) > 1 and min(map.num_tied for map in self._maps) >= TRIAL_KEYFRAMES:
            costs = np.array([misfits(one.map).mean() for one in self._maps])
            costs[0] -= USUAL_LENS_BONUS
            self._maps = [self._maps[int(costs.argmin())]]

    def _expected_turn(self, number: int) -> np.ndarray:
        matrix = self._maps[0].lens.matrix
        return matrix @ self._expected_step[:3, :3].T @ np.linalg.inv(matrix)
