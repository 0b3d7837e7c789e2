"""Model and processor together, for people who want results."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .lens import check_lens
from .loading import load
from .memory import FRAMES_OPTION, explaining_memory
from .processing.clips import Clip
from .processing.cuts import find_cuts, with_cuts
from .processing.frames import FrameSource
from .processing.processing_cambrian_p import CambrianPProcessor
from .processing.sampling import bridge_gaps, chosen_indices, spread_frames
from .processing.trajectory import Trajectory
from .processing.video import open_video
from .results import Answers
from .streaming import Fitted, Stream, window_length
from .windows import WatchedVideo

if TYPE_CHECKING:
    from .processing.reconstruction.reconstruction import Reconstruction

FRAMES_AT_ONCE = 32
logger = logging.getLogger(__name__)


class CambrianP:
    def __init__(self, model: Any, processor: CambrianPProcessor) -> None:
        self.model, self.processor = model.eval(), processor

    @classmethod
    def from_pretrained(
        cls, name: str | Path = ASK_MODEL, dtype: Any = "auto", device: Any = None, **kwargs: Any
    ) -> "CambrianP":
        """Load a Cambrian-P checkpoint, a stock backbone or `nano`, on a GPU if there is one.

        Beside transformers' own arguments, it takes `quantize`, `compile`, keys of the authors' `config.json` to
        override, `num_frames` to leave room for in answers, and `window`: the most frames in one pass for poses.
        """
        return cls(*load(name, dtype, device, **kwargs))

    def save_pretrained(self, folder: str | Path) -> None:
        self.processor.save_pretrained(folder)  # first, as it has the most modules that could be refused
        self.model.save_pretrained(folder)

    @torch.inference_mode()
    def ask(
        self,
        video: Any,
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
        *,
        start: float | None = None,
        end: float | None = None,
        frame_rate: float | None = None,
        **sampling: Any,
    ) -> Answers:
        """Answer each question on its own. The model encodes the video once.

        Args:
            poses: Also give the camera's `trajectory`, as `poses()` does. A model without a pose head leaves that to
                `nano`, unless `refine` is off. The model's own path is from the answers' pass if one window holds it.
            refine, intrinsics, distortion, progress, start, end, frame_rate: As for `poses()`.
            sampling: `generate()`'s settings for choosing tokens. Without any, decoding is greedy.
        """
        has_head = self.model.config.gives_poses
        if poses and not refine:
            self.model.require_pose_head()
        if poses and has_head:
            camera_tokens = True
        clip = self.processor.clip(
            video, num_frames, fit=fit, camera_tokens=camera_tokens, start=start, end=end, frame_rate=frame_rate
        )
        check_lens(clip.source, poses and refine, intrinsics, distortion)
        watched = self.watch(clip)
        answers = watched.ask(questions, max_new_tokens, **sampling)
        if not poses:
            return answers

        if not has_head:
            logger.warning("This model has no pose head, so the path comes from %s, refined.", POSE_MODEL)
        poser = self if has_head else CambrianP.from_pretrained(POSE_MODEL, device="cpu")
        needed = len(self._bridged(clip.source, clip.indices))
        is_one_pass = has_head and needed <= min(len(clip.indices), window_length(self.model, self.processor))
        if is_one_pass and (not refine or self.model.config.is_metric):  # as in `rough_path`
            is_one_pass = not (clip.source.may_have_cuts and find_cuts(clip.source))
        own = watched.window.poses().with_files(clip.source) if is_one_pass else None
        if refine:
            measured = poser.reconstruct(
                clip.source, fit if has_head else None, True, intrinsics, distortion, progress, own
            )
            answers.trajectory = measured.trajectory(None if num_frames is None else clip.indices)
        else:
            answers.trajectory = own or self.poses(clip.source, len(clip.indices), fit=fit, refine=False)
        return answers

    def watch(
        self,
        video: Any,
        num_frames: int | None = None,
        fit: str | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
        frame_rate: float | None = None,
    ) -> WatchedVideo:
        """A video to `.ask` questions as they come. It is encoded for the first, and never again."""
        clip = self.processor.clip(video, num_frames, fit=fit, start=start, end=end, frame_rate=frame_rate)
        return WatchedVideo(self.model, self.processor, clip)

    @torch.inference_mode()
    def chat(self, conversation: Sequence[dict[str, Any]], max_new_tokens: int = MAX_NEW_TOKENS) -> str:
        """The greedy reply to any conversation that the processor takes: several turns, images or plain text."""
        prompt = self.processor.prompt(conversation, add_generation_prompt=True)
        self.processor.check_length(prompt, max_new_tokens)
        num_frames = sum(len(item.indices) if isinstance(item, Clip) else 1 for item in prompt.media)
        with explaining_memory(self.model, self.processor, num_frames, FRAMES_OPTION):
            inputs = self.processor.batch([prompt]).to(self.model.device)
            tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=max_new_tokens)[0, len(prompt) :]
        return self.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()

    def poses(
        self,
        video: Any,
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
        start: float | None = None,
        end: float | None = None,
        frame_rate: float | None = None,
    ) -> Trajectory:
        """The camera's path, for a video of any length. `iter_poses` describes the first options.

        Args:
            refine: Measure the path against the pixels, and give every frame unless some are chosen. Without it, or
                with `stream`, this is the model's own path.
            intrinsics, distortion, progress: As for `cambrian_p.refine`.
        """
        source, refine = open_video(video, start, end, frame_rate), refine and not stream
        check_lens(source, refine, intrinsics, distortion)
        if not refine:
            parts = self.iter_poses(
                source, num_frames, fps=fps, all_frames=all_frames, fit=fit, stream=stream, cuts=cuts
            )
            return Trajectory.concatenate(list(parts))
        wanted = chosen_indices(source, num_frames, fps, all_frames)
        return self.reconstruct(source, fit, cuts, intrinsics, distortion, progress).trajectory(wanted)

    def reconstruct(
        self,
        video: Any,
        fit: str | None = None,
        cuts: bool = True,
        intrinsics: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        progress: Callable[[float], object] = lambda share: None,
        path: Trajectory | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
        frame_rate: float | None = None,
    ) -> "Reconstruction":
        """All that refining finds: its `.trajectory()`, and the points that `cambrian_p.save_scene` writes.

        Args:
            path: The model's own, if it is at hand already. `poses` describes the others.
        """
        # Numba takes a third of a second to import, which answers alone should not wait for.
        from .processing.reconstruction.priors import Prior
        from .processing.reconstruction.reconstruction import lens_prior, reconstruct

        source = open_video(video, start, end, frame_rate)
        known = lens_prior(source, intrinsics, distortion)
        return reconstruct(source, Prior.of(path or self.rough_path(source, fit, cuts)), known, cuts, progress)

    def rough_path(self, video: Any, fit: str | None = None, cuts: bool = True) -> Trajectory:
        """The model's own path, on frames as far apart as it was trained on. Refining starts from it."""
        source, config = open_video(video), self.model.config
        indices = self._bridged(source, spread_frames(source, max(self.processor.num_frames, 2)))
        # Refining finds the cuts itself. Here they only keep a window's metres right, and cost decoding all.
        parts = _track(self.stream(fit), source, indices.tolist(), live=False, cuts=cuts and config.is_metric)
        return Trajectory.concatenate(list(parts))

    def iter_poses(
        self,
        video: Any,
        num_frames: int | None = None,
        *,
        fps: float | None = None,
        all_frames: bool = False,
        fit: str | None = None,
        stream: bool = False,
        cuts: bool = True,
        start: float | None = None,
        end: float | None = None,
        frame_rate: float | None = None,
    ) -> Iterator[Trajectory]:
        """The model's own path in pieces, as they become known. Frames are decoded as they are needed.

        More frames than the model was trained on go in overlapping windows. Where the chosen frames are further apart
        than it was trained on, it also looks at frames between them.

        Args:
            num_frames: This many, evenly spread; or give `fps` or `all_frames`.
            stream: Give each pose from the frames up to its own. With a causal head, that changes nothing.
            cuts: Start a new segment at each scene cut. Pictures without a frame rate are not searched.
            start, end: Use only this part, in seconds from the first frame. Frames keep their indices and times.
            frame_rate: Frames a second, for pictures that have no times of their own.
        """
        tracker, source = self.stream(fit), open_video(video, start, end, frame_rate)
        wanted = chosen_indices(source, num_frames, fps, all_frames)
        if wanted is None:
            wanted = spread_frames(source, self.processor.num_frames)
        is_wanted = np.isin(np.arange(len(source)), wanted)
        for part in _track(tracker, source, self._bridged(source, wanted).tolist(), stream, cuts):
            if len(part := part[is_wanted[part.frame_indices]]):
                yield part.with_files(source)

    def stream(self, fit: str | None = None, fps: float = 1.0, window: int | None = None) -> Stream:
        """Push frames as they arrive, get their poses, and ask questions on the way.

        Args:
            fit: By default that of poses alone.
            fps: Gives frames their times where `push` gets none.
            window: Frames in one pass. By default as many as the model was trained on.
        """
        return Stream(self.model, self.processor, fit, fps, window)

    def _bridged(self, source: FrameSource, indices: np.ndarray) -> np.ndarray:
        """With frames in between, so that none are further apart than in training."""
        if not (spacing := self.model.config.trained_spacing):
            return indices
        if not source.has_clock:  # any two could be too far apart, and too near does less harm
            return np.arange(indices.min(), indices.max() + 1)
        return bridge_gaps(indices, source.timestamps, spacing)


def _track(tracker: Stream, source: FrameSource, indices: list[int], live: bool, cuts: bool) -> Iterator[Trajectory]:
    def fit(index: int, frame: np.ndarray) -> Fitted:
        return tracker.fit_frame(index, float(source.timestamps[index]), frame)

    def flush() -> Iterator[Trajectory]:
        yield from tracker.add(batch, live) if batch else ()
        batch.clear()

    def finished() -> Iterator[Trajectory]:
        yield from () if live else tracker.finished
        tracker.finished.clear()

    tracker.begin(source.size_hw, source.timestamps[0])
    if cuts and source.may_have_cuts:
        frames = with_cuts(source, indices, fit)
    else:
        frames = ((frame, False) for frame in source.stream(indices, fit))
    batch: list[Fitted] = []
    for frame, is_cut in frames:
        if is_cut or len(batch) == FRAMES_AT_ONCE:
            yield from flush()
        if is_cut:
            tracker.cut()
        yield from finished()
        batch.append(frame)
    yield from flush()
    tracker.cut()
    yield from finished()
