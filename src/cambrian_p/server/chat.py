"""From a chat request to the model's reply, in two steps: checks that need no model, and then the model's work."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..inference.answers import Answer
from ..inference.defaults import MAX_NEW_TOKENS
from ..inference.encoding import VisualFeatures, encode_media
from ..inference.facade import CambrianP
from ..inference.memory import explaining_memory
from ..inference.prefix import VideoPrefix
from ..processing.clips import Clip
from ..processing.geometry.trajectory import Trajectory
from ..processing.prompts import Prompt
from .cache import Cache
from .limits import MAX_PATH_FRAMES, ServerSettings
from .media import media_file
from .schema import ChatRequest, ImagePart, Part, Refusal, TextPart

_BYTES_A_POSE = 400


@dataclass(frozen=True)
class Job:
    """`request` is without its messages, which may be large. `digests` are of the prompt's media, in order."""

    request: ChatRequest
    prompt: Prompt
    digests: list[str]
    max_new_tokens: int


class Reply(NamedTuple):
    answer: Answer
    trajectory: Trajectory | None


class Chat:
    def __init__(self, model: CambrianP, settings: ServerSettings) -> None:
        self.model, self.settings, self.cache = model, settings, Cache(settings.cache_mb * 2**20)

    def prepare(self, request: ChatRequest, scratch: Path) -> Job:
        """Safe in any thread. `scratch` must last until the job has run."""
        processor, num_frames = self.model.processor, request.num_frames or self.settings.frames
        parts = [part for message in request.messages if isinstance(message.content, list) for part in message.content]
        num_videos, num_images = (sum(part.type == kind for part in parts) for kind in ("video_url", "image_url"))
        if (total := num_videos * (num_frames or processor.num_frames) + num_images) > self.settings.max_frames:
            raise Refusal(400, f"The request has {total} frames and images; the limit is {self.settings.max_frames}.")
        if request.output_poses and num_videos != 1:
            raise Refusal(400, f"output_poses needs one video, and the request has {num_videos}.", param="output_poses")
        if request.output_poses and not request.refine:
            self.model.model.require_pose_head()

        video_digests: dict[int, str] = {}  # by the clip's id

        def item(part: Part) -> dict[str, Any]:
            if isinstance(part, TextPart):
                return {"type": "text", "text": part.text}
            given, name = (part.image_url, "An image") if isinstance(part, ImagePart) else (part.video_url, "The video")
            file = media_file(given if isinstance(given, str) else given.url, name, scratch, self.settings.media_dir)
            if isinstance(part, ImagePart):
                return {"type": "image", "image": file.checked_image()}
            clip = processor.clip(file.as_video(), num_frames)
            if request.output_poses and len(clip.source) > MAX_PATH_FRAMES:
                raise Refusal(400, f"The video has {len(clip.source):,} frames; a path takes {MAX_PATH_FRAMES:,}.")
            video_digests[id(clip)] = f"{file.digest} {len(clip.indices)}"
            return {"type": "video", "video": clip}

        conversation = []
        for message in request.messages:
            content = message.content if isinstance(message.content, str) else list(map(item, message.content))
            conversation.append({"role": "system" if message.role == "developer" else message.role, "content": content})
        prompt = processor.prompt(conversation, add_generation_prompt=True)
        tokens = request.max_completion_tokens or request.max_tokens or MAX_NEW_TOKENS
        processor.check_length(prompt, tokens)
        digests = [video_digests.get(id(one)) or _digest(one.pixels["pixel_values"].numpy()) for one in prompt.media]
        return Job(request.model_copy(update={"messages": []}), prompt, digests, tokens)

    def run(self, job: Job, on_text: Callable[[str], object]) -> Reply:
        """For one thread at a time."""
        request, prompt = job.request, job.prompt
        num_frames = sum(len(one.indices) if isinstance(one, Clip) else 1 for one in prompt.media)
        try:
            with explaining_memory(self.model.model, self.model.processor, num_frames, "num_frames"):
                key = "prefix", _digest(prompt.input_ids[: prompt.media_end]), *job.digests
                make = partial(self._prefix, job)
                prefix = self.cache.get(key, make, VideoPrefix.num_bytes) if prompt.media else make()
                if request.seed is not None:
                    torch.manual_seed(request.seed)
                (answer,) = prefix.answer(
                    [prompt], job.max_new_tokens, lambda _, text: on_text(text), **request.sampling
                )
            return Reply(answer, self._trajectory(job) if request.output_poses else None)
        except MemoryError:
            self.cache.clear()
            raise

    def _prefix(self, job: Job) -> VideoPrefix:
        """The features are kept too, for when the same video comes after other text."""
        model, processor, visuals = self.model.model, self.model.processor, []
        for digest, one in zip(job.digests, job.prompt.media, strict=True):
            encode = partial(encode_media, model, processor.layout, one)
            visuals += self.cache.get(("features", digest), encode, _feature_bytes)
        prefix = VideoPrefix(model, processor)
        if visuals:
            prefix.extend(job.prompt, visuals)
        return prefix

    def _trajectory(self, job: Job) -> Trajectory:
        digest, clip = next(
            pair for pair in zip(job.digests, job.prompt.media, strict=True) if isinstance(pair[1], Clip)
        )
        find = partial(self.model.pose_model.poses, clip.source, refine=job.request.refine)
        return self.cache.get(("path", digest, job.request.refine), find, lambda path: _BYTES_A_POSE * len(path))


def _digest(array: np.ndarray) -> str:
    return f"{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"


def _feature_bytes(visuals: list[VisualFeatures]) -> int:
    return sum(visual.features.nbytes for visual in visuals)
