"""From a row to a prompt: which frames it uses, with which targets and augmentation (paper, Section 3.3)."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...processing.augmentation import Augmentation
from ...processing.clips import Clip, PoseTargets
from ...processing.datasets.manifest import Row, conversation_of, videos_of
from ...processing.datasets.pose_sampling import TABLE_14, DynamicSampling, covisibility_walk
from ...processing.datasets.record import PosedClip, mean_point_distance
from ...processing.datasets.rows import clip_bounds, open_frames, open_posed
from ...processing.datasets.undistorting import undistorted
from ...processing.geometry.transforms import nearest
from ...processing.processing_cambrian_p import CambrianPProcessor
from ...processing.prompts import Prompt
from ...processing.video.sampling import jitter_indices, uniform_indices
from .generated import with_room_question

FORMAT_SAMPLING = TABLE_14 | {"vipe": DynamicSampling(1.0, 1.0, 10, 100)}


@dataclass(frozen=True)
class Examples:
    """The settings are the recipe keys of the same names."""

    processor: CambrianPProcessor
    use_poses: bool = True
    jitter: float = 0.005
    augmentation: Augmentation | None = field(default_factory=Augmentation)
    pose_num_frames: int | None = None
    normalize_by_depth: bool = False
    camera_tokens_without_poses: bool = True
    depth_targets: bool = False
    motion_targets: bool = False

    def prompt(self, row: Row, pose_only: bool, rng: np.random.Generator) -> Prompt:
        """`pose_only` drops the row's text. It decodes no video, so it is quick."""
        posed = undistorted(open_posed(row)) if "poses" in row else None
        if pose_only or "messages" not in row:
            assert posed is not None
            content = [{"type": "video", "video": self._pose_clip(row, posed, rng)}]
            prompt = self.processor.prompt([{"role": "user", "content": content}])
            return prompt.cut(prompt.media_end)

        clips = [self._question_clip(video, posed, rng) for video in videos_of(row)]
        return self.processor.prompt(conversation_of(with_room_question(row, posed, rng), clips))

    def _question_clip(self, row: Row, posed: PosedClip | None, rng: np.random.Generator) -> Clip:
        source = open_frames(row) if posed is None else posed.frames
        first, last = clip_bounds(row, source)
        length = last - first + 1
        indices = first + jitter_indices(uniform_indices(length, self.processor.num_frames), length, self.jitter, rng)
        if "current_observation_frame" in row:
            indices[-1] = min(row["current_observation_frame"], len(source) - 1)
        targets = None
        if posed is not None:
            # Replace a frame that has no pose by a neighbour that has one, if that barely changes the spacing.
            rows, gaps = nearest(indices, posed.frame_indices)
            moved = posed.frame_indices[rows]
            known = (gaps < max(length / len(indices) / 2, 1)) & (moved >= first) & (moved <= last)
            indices = np.where(known, moved, indices)
            if self.use_poses and known[0] and not row.get("ignore_poses"):  # poses are relative to the first frame
                targets = self._targets(posed, rows, known)
        cameras = self.use_poses and (targets is not None or self.camera_tokens_without_poses)
        return replace(self.processor.clip(source, indices=indices, camera_tokens=cameras), targets=targets)

    def _pose_clip(self, row: Row, posed: PosedClip, rng: np.random.Generator) -> Clip:
        first, last = clip_bounds(row, posed.frames)
        posed = posed.select((posed.frame_indices >= first) & (posed.frame_indices <= last))
        if not len(posed):
            raise ValueError(f"{posed.frames.name} has no pose between frames {first} and {last}; correct the bounds.")
        count = self.pose_num_frames or self.processor.num_frames
        if posed.covisibility and not row.get("sampling"):
            overlap = np.load(posed.covisibility[0], mmap_mode="r", allow_pickle=False)
            rows = covisibility_walk(overlap, posed.frame_indices, count, posed.covisibility[1], rng)
        else:
            sampling = replace(FORMAT_SAMPLING.get(posed.format, DynamicSampling()), **row.get("sampling") or {})
            rows = sampling.draw(len(posed), count, rng)
        fit = self.processor.pose_fit
        clip = self.processor.clip(posed.frames, indices=posed.frame_indices[rows], fit=fit, camera_tokens=True)
        targets = self._targets(posed, rows, np.ones(len(rows), bool))
        return replace(clip, targets=targets, augmentation=self.augmentation, seed=int(rng.integers(2**63)))

    def _targets(self, posed: PosedClip, rows: np.ndarray, known: np.ndarray) -> PoseTargets:
        poses = np.where(known[:, None, None], posed.camera_from_world[rows], np.nan)
        is_scan = posed.format in TABLE_14
        if self.normalize_by_depth and (is_scan or not posed.is_metric):
            unit = _depth_unit(posed.select(rows[known]), drop_farthest=is_scan)
            if unit:
                poses[:, :3, 3] /= unit
            elif is_scan:
                raise ValueError(f"{posed.frames.name} has no depth maps; add them, or set normalize_by_depth: false.")
        return PoseTargets(poses, posed.intrinsics[rows], posed.is_metric, posed.depth)


def _depth_unit(posed: PosedClip, drop_farthest: bool) -> float:
    depths = [posed.depth(index) if posed.depth else None for index in posed.frame_indices]
    maps = [np.zeros((1, 1)) if depth is None else depth for depth in depths]
    if drop_farthest:
        maps = [np.where(depth > np.percentile(depth, 99), 0, depth) for depth in maps]
    shrink = np.array([[*np.divide(depth.shape, posed.frames.size_hw)[::-1], 1] for depth in maps])
    return mean_point_distance(posed.camera_from_world, shrink[..., None] * posed.intrinsics, maps)
