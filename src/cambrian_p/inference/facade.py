"""Model and processor together, for people who want results."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..processing.cancelling import checking_cancelled
from ..processing.clips import Clip
from ..processing.geometry.trajectory import Trajectory
from ..processing.processing_cambrian_p import CambrianPProcessor, Conversation
from ..processing.video.opening import TimeRange, VideoInput, open_video
from ..processing.video.sampling import bridge_gaps, chosen_indices, spread_frames
from ..processing.video.sources import FrameSource
from .answers import Answer, Answers
from .defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .encoding import Model, encode_media
from .loading import Device, DType, load
from .memory import FRAMES_OPTION, explaining_memory
from .prefix import VideoPrefix
from .refining.offline import check_lens
from .streaming import Stream
from .watching import WatchedVideo

if TYPE_CHECKING:
    from ..processing.reconstruction.reconstruction import Reconstruction
    from .refining.stream import RefinedStream

logger = logging.getLogger(__name__)


class CambrianP:
    def __init__(self, model: Model, processor: CambrianPProcessor) -> None:
        self.model: Model = model.eval()
        self.processor = processor

    @classmethod
    def from_pretrained(
        cls, name: str | Path = ASK_MODEL, dtype: DType = "auto", device: Device = None, **kwargs: Any
    ) -> "CambrianP":
        """Load a Cambrian-P checkpoint, a stock backbone or `nano`, on a GPU if there is one.

        Beside transformers' own arguments, it takes `quantize`, `compile`, keys of the authors' `config.json` to
        override, `num_frames` to leave room for in answers, and `window`: the most frames in one pass for poses.
        """
        return cls(*load(name, dtype, device, **kwargs))

    def save_pretrained(self, folder: str | Path) -> None:
        self.processor.save_pretrained(folder)  # first, as it has the most files that could collide with the user's
        self.model.save_pretrained(folder)

    def ask(
        self,
        video: VideoInput | Clip,
        questions: str | Sequence[str],
        num_frames: int | None = None,
        max_new_tokens: int = MAX_NEW_TOKENS,
        poses: bool = False,
        fit: str | None = None,
        camera_tokens: bool | None = None,
        refine: bool = True,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        progress: Callable[[float], object] = lambda share: None,
        **options: Any,
    ) -> Answers:
        """Answer each question on its own. The model encodes the video once.

        Args:
            poses: Also give the camera's `trajectory`, as `poses()` does. A model without a pose head leaves that to
                `nano`, unless `refine` is off. The model's own path is from the answers' pass if one window holds it.
            refine, intrinsics, distortion, progress: As for `poses()`.
            options: `start`, `end` and `frame_rate`, as for `iter_poses()`; `on_text`, as for a watched video; and
                `generate()`'s settings for choosing tokens. Without any of those, decoding is greedy.
        """
        if poses and not refine:
            self.model.require_pose_head()
        uses_head = poses and self.model.config.gives_poses
        times = {key: options.pop(key, None) for key in TimeRange.__annotations__}
        clip = self.processor.clip(video, num_frames, fit=fit, camera_tokens=uses_head or camera_tokens, **times)
        check_lens(clip.source, poses and refine, intrinsics, distortion)
        watched, path = self.watch(clip), None
        if uses_head:
            watched.prompts(questions, max_new_tokens)  # a bad question is refused before the slow work
            path = self._path_of(watched, fit, refine)
        answers = watched.ask(questions, max_new_tokens, **options)
        if poses and refine:
            if path is None:
                path = self.pose_model.rough_path(clip.source)
            measured = self.reconstruct(clip.source, fit, True, intrinsics, distortion, progress, path)
            answers.trajectory = measured.trajectory(None if num_frames is None else clip.indices)
        elif path is not None:
            answers.trajectory = path[np.isin(path.frame_indices, clip.indices)].with_files(clip.source)
        return answers

    def _path_of(self, watched: WatchedVideo, fit: str | None, is_rough: bool) -> Trajectory:
        """The model's own path for `ask`. With `is_rough` it only has to serve refining, as `rough_path` does."""
        clip = watched.clip
        indices = self._bridged(clip.source, np.unique(clip.indices))
        if len(indices) <= min(len(clip.indices), self.window_length):  # one pass gives both answers and poses
            fit = clip.fit
        elif is_rough:
            indices = self._rough_indices(clip.source)
        return watched.path(self._model_stream(fit), indices, cuts=not is_rough or self.model.config.is_metric)

    def watch(
        self,
        video: VideoInput | Clip,
        num_frames: int | None = None,
        fit: str | None = None,
        system: str | None = None,
        **times: Unpack[TimeRange],
    ) -> WatchedVideo:
        """A video to `.ask` or `.chat` about, under any `system` prompt. It is encoded once, for the first question."""
        clip = self.processor.clip(video, num_frames, fit=fit, **times)
        return WatchedVideo(self.model, self.processor, clip, system)

    def chat(self, conversation: Conversation, max_new_tokens: int = MAX_NEW_TOKENS) -> Answer:
        """The greedy reply to any conversation that the processor takes: several turns, images or plain text."""
        return self.chat_together([conversation], max_new_tokens)[0]

    def chat_together(
        self, conversations: Sequence[Conversation], max_new_tokens: int = MAX_NEW_TOKENS
    ) -> list[Answer]:
        """`chat` for conversations that differ only after their last video or image, which are encoded once."""
        first, *others = prompts = [self.processor.prompt(one, add_generation_prompt=True) for one in conversations]
        if not all(other.starts_as(first) for other in others):
            raise ValueError("These conversations differ before the end of their media; chat with each on its own.")
        self.processor.check_length(max(prompts, key=len), max_new_tokens)
        num_frames = sum(len(item.indices) if isinstance(item, Clip) else 1 for item in first.media)
        prefix = VideoPrefix(self.model, self.processor)
        with explaining_memory(self.model, self.processor, num_frames, FRAMES_OPTION):
            visuals = [one for item in first.media for one in encode_media(self.model, self.processor.layout, item)]
            if visuals:
                prefix.extend(first, visuals)
            return prefix.answer(prompts, max_new_tokens)

    def poses(
        self,
        video: VideoInput,
        num_frames: int | None = None,
        *,
        fps: float | None = None,
        all_frames: bool = False,
        fit: str | None = None,
        stream: bool = False,
        cuts: bool = True,
        refine: bool = True,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        progress: Callable[[float], object] = lambda share: None,
        **times: Unpack[TimeRange],
    ) -> Trajectory:
        """The camera's path, for a video of any length. `iter_poses` describes the other options.

        Args:
            refine: Measure the path against the pixels, and give every frame unless some are chosen. Without it, this
                is the model's own path.
            intrinsics, distortion, progress: As for `cambrian_p.refine`.
        """
        source = open_video(video, **times)
        check_lens(source, refine, intrinsics, distortion)
        if refine:
            wanted = chosen_indices(source, num_frames, fps, all_frames)
            if stream:
                pieces = self.refined_stream(fit, intrinsics, distortion).follow(source, cuts, wanted)
                return Trajectory.concatenate(list(pieces))
            return self.reconstruct(source, fit, cuts, intrinsics, distortion, progress).trajectory(wanted)
        parts = self.iter_poses(source, num_frames, fps=fps, all_frames=all_frames, fit=fit, stream=stream, cuts=cuts)
        return Trajectory.concatenate(list(parts))

    def reconstruct(
        self,
        video: VideoInput,
        fit: str | None = None,
        cuts: bool = True,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        progress: Callable[[float], object] = lambda share: None,
        path: Trajectory | None = None,
        **times: Unpack[TimeRange],
    ) -> "Reconstruction":
        """All that refining finds: its `.trajectory()`, and the points that `cambrian_p.save_scene` writes.

        `path` is the model's own, if it is at hand already. `poses` describes the other options.
        """
        # Numba takes a third of a second to import, which answers alone should not wait for.
        from ..processing.reconstruction.priors import Prior
        from ..processing.reconstruction.reconstruction import lens_prior, reconstruct

        source = open_video(video, **times)
        known = lens_prior(source, intrinsics, distortion)
        prior = Prior.of(path or self.rough_path(source, fit, cuts))
        return reconstruct(source, prior, known, cuts, checking_cancelled(progress))

    def rough_path(self, video: VideoInput, fit: str | None = None, cuts: bool = True) -> Trajectory:
        """The model's own path, on frames as far apart as it was trained on. Refining starts from it."""
        source = open_video(video)
        # Refining finds the cuts itself. Searching here decodes every frame, which pays only to keep metres right.
        cuts = cuts and self.model.config.is_metric
        parts = self._model_stream(fit).follow(source, self._rough_indices(source), live=False, cuts=cuts)
        return Trajectory.concatenate(list(parts))

    def iter_poses(
        self,
        video: VideoInput,
        num_frames: int | None = None,
        *,
        fps: float | None = None,
        all_frames: bool = False,
        fit: str | None = None,
        stream: bool = False,
        cuts: bool = True,
        **times: Unpack[TimeRange],
    ) -> Iterator[Trajectory]:
        """The model's own path in pieces, as they become known. Frames are decoded as they are needed.

        More frames than the model was trained on go in overlapping windows. Where the chosen frames are further apart
        than it was trained on, it also looks at frames between them.

        Args:
            num_frames: This many, evenly spread; or give `fps` or `all_frames`.
            stream: Give each pose from the frames up to its own. With a causal head, that changes nothing.
            cuts: Start a new segment at each scene cut. Pictures without a frame rate are not searched.
            times: `start` and `end` choose a part, in seconds from the first frame; frames keep their indices and
                times. `frame_rate` is for pictures that have no times of their own.
        """
        tracker, source = self._model_stream(fit), open_video(video, **times)
        wanted = chosen_indices(source, num_frames, fps, all_frames)
        if wanted is None:
            wanted = spread_frames(source, self.processor.num_frames)
        is_wanted = np.isin(np.arange(len(source)), wanted)
        for part in tracker.follow(source, self._bridged(source, wanted), stream, cuts):
            if len(part := part[is_wanted[part.frame_indices]]):
                yield part.with_files(source)

    def stream(
        self,
        fit: str | None = None,
        fps: float = 1.0,
        window: int | None = None,
        refine: bool = True,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
    ) -> "Stream | RefinedStream":
        """Push frames as they arrive, get their poses, and ask questions on the way.

        Args:
            fit: By default that of poses alone.
            fps: Gives frames their times where `push` gets none.
            window: The model's frames in one pass. By default as many as it was trained on.
            refine: Measure each pose from the pixels so far. Without it, this is the paper's stream.
            intrinsics, distortion: As for `cambrian_p.refine`.
        """
        check_lens(None, refine, intrinsics, distortion)
        if refine:
            return self.refined_stream(fit, intrinsics, distortion, fps, window)
        return self._model_stream(fit, fps, window)

    def refined_stream(
        self,
        fit: str | None,
        intrinsics: ArrayLike | None,
        distortion: ArrayLike | None,
        fps: float = 1.0,
        window: int | None = None,
    ) -> "RefinedStream":
        from .refining.stream import RefinedStream  # it imports Numba

        return RefinedStream(self._model_stream(fit, fps, window), intrinsics, distortion)

    def _model_stream(self, fit: str | None, fps: float = 1.0, window: int | None = None) -> Stream:
        return Stream(self.model, self.processor, fit, fps, self.window_length if window is None else window)

    @cached_property
    def pose_model(self) -> "CambrianP":
        """Whose path refining starts from: this model's or, if it has no pose head, `nano`'s."""
        if self.model.config.gives_poses:
            return CambrianP(self.model, self.processor)  # not `self`, which would keep itself alive
        logger.warning("This model has no pose head, so the path comes from %s, refined.", POSE_MODEL)
        return CambrianP.from_pretrained(POSE_MODEL, device="cpu")

    @property
    def window_length(self) -> int:
        return max(self.model.pose_window or self.model.config.trained_frames or self.processor.num_frames, 2)

    def _rough_indices(self, source: FrameSource) -> np.ndarray:
        return self._bridged(source, spread_frames(source, max(self.processor.num_frames, 2)))

    def _bridged(self, source: FrameSource, indices: np.ndarray) -> np.ndarray:
        """With frames in between, so that none are further apart than in training."""
        if not (spacing := self.model.config.trained_spacing):
            return indices
        if not source.has_clock:  # any two could be too far apart, and too near does less harm
            return np.arange(indices.min(), indices.max() + 1)
        return bridge_gaps(indices, source.timestamps, spacing)
