"""Lays out every token and pixel that the model sees, and turns its pose encodings into trajectories."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BaseImageProcessor, BatchFeature, PreTrainedTokenizerBase, ProcessorMixin
from transformers.utils import ModelOutput

from ..modeling_cambrian_p.backbones import BACKBONES
from ..modeling_cambrian_p.backbones.fitting import check_fit
from ..modeling_cambrian_p.backbones.layout import Layout, Pixels, Still
from ..modeling_cambrian_p.checkpoints.configs import hub_kwargs
from ..modeling_cambrian_p.checkpoints.released import OVERRIDABLE, released_settings
from ..modeling_cambrian_p.checkpoints.remote_code import RemoteCodeMixin
from ..modeling_cambrian_p.tokens import IGNORED_LABEL, Piece, Text, TokenType, VideoOutline
from .clips import Clip, ClipMetadata
from .files.spelling import check_names, nearest_name
from .files.suffixes import IMAGE_SUFFIXES
from .geometry.trajectory import Trajectory
from .known_questions import with_known_wording
from .options import clip_options_of, split_options
from .prompts import PieceTokenizer, Prompt, content_items, in_template_order, insert_media, render
from .video.images import to_rgb
from .video.opening import TimeRange, VideoInput, open_video
from .video.sampling import chosen_indices, jitter_indices, spread_frames
from .video.sources import FrameSource

Conversation = Sequence[dict[str, Any]]
Loaded = tuple[Pixels, ClipMetadata | None]  # a still has no metadata
SETTINGS = ("frame_size", "max_length", "num_frames", "fit", "pose_fit", "camera_tokens")  # that loading can change


class CambrianPProcessor(RemoteCodeMixin, ProcessorMixin):
    """
    Args:
        family: As `CambrianPConfig.family`.
        frame_size: See `Layout`.
        num_frames: How many frames a video gives unless a call says otherwise.
        fit: How frames are brought to that size when there is a question.
        pose_fit: The same for poses alone.
        camera_tokens: Whether each frame gets one, unless a call says otherwise.
        max_length: The model's context, in tokens.
        known_questions: For a model that knows only some wordings, the arguments of `canonical_question`.
    """

    code_module = __name__

    def __init__(
        self,
        image_processor: BaseImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        family: str,
        frame_size: int,
        layout_settings: dict[str, Any],
        max_length: int,
        num_frames: int = 32,
        fit: str = "stretch",
        pose_fit: str = "stretch",
        camera_tokens: bool = True,
        known_questions: dict[str, list[str]] | None = None,
        chat_template: str | None = None,
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)
        self.family, self.frame_size, self.layout_settings = family, frame_size, layout_settings
        self.max_length, self.num_frames, self.camera_tokens = max_length, num_frames, camera_tokens
        self.fit, self.pose_fit = check_fit(fit), check_fit(pose_fit)
        self.known_questions = known_questions

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, **kwargs: Any) -> "CambrianPProcessor":
        """Open a folder of ours, the authors' or a stock model's."""
        name, hub = pretrained_model_name_or_path, hub_kwargs(kwargs)
        if cls.get_processor_dict(name, **hub)[0].get("processor_class") == "CambrianPProcessor":
            # Left open, it would ask whether to run the folder's code, which this class does not need.
            processor = super().from_pretrained(name, **hub, trust_remote_code=bool(kwargs.get("trust_remote_code")))
        else:
            from .backbone_settings import backbone_settings

            processor = cls(**backbone_settings(name, **hub, **released_settings(kwargs)))
        for key, value in kwargs.items():
            if key in SETTINGS:
                setattr(processor, key, value)
            elif key not in OVERRIDABLE and nearest_name(key, SETTINGS, cutoff=0.75):
                check_names([key], SETTINGS)  # only near misses, since the Auto classes pass keys of their own
        return processor

    @classmethod
    def from_backbone(cls, name_or_path: str | Path, **kwargs: Any) -> "CambrianPProcessor":
        """The processor that goes with `CambrianPForConditionalGeneration.from_backbone`."""
        return cls.from_pretrained(name_or_path, **{"camera_tokens": True} | kwargs)

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> list[str]:
        self.save_code(save_directory)
        return super().save_pretrained(str(save_directory), *args, **kwargs)

    def to_dict(self) -> dict[str, Any]:
        self.__dict__.pop("_piece_tokenizer", None)  # or it would be deep-copied, with the tokenizer in it
        return super().to_dict() | {"auto_map": {"AutoProcessor": "processing_cambrian_p.CambrianPProcessor"}}

    @property
    def model_input_names(self) -> list[str]:
        pixels = self.layout.frame_pixels(np.zeros((1, *self.layout.frame_hw((1, 1), "crop"), 3), np.uint8))
        return ["input_ids", "attention_mask", "mm_token_type_ids", *pixels, "video_metadata"]

    @property
    def layout(self) -> Layout:
        return BACKBONES[self.family].layout(self.image_processor, self.frame_size, **self.layout_settings)

    @cached_property
    def _piece_tokenizer(self) -> PieceTokenizer:
        return PieceTokenizer(self.tokenizer, self.layout.placeholder)

    def clip(
        self,
        video: VideoInput | Clip,
        num_frames: int | None = None,
        indices: Sequence[int] | np.ndarray | None = None,
        fit: str | None = None,
        camera_tokens: bool | None = None,
        jitter: float = 0.0,
        seed: int | Sequence[int] | None = None,
        repeat_frames: bool = False,
        fps: float | None = None,
        max_frames: int | None = None,
        **times: Unpack[TimeRange],
    ) -> Clip:
        """Choose a video's frames, without decoding them.

        Args:
            jitter: The paper's alpha, drawn with `seed`.
            repeat_frames: Fill `num_frames` by repeating a short clip's frames, as the authors' benchmarks do.
            fps: Take this many frames a second, in place of `num_frames`.
            max_frames: Where there would be more, take this many, evenly spread.
            times: `start`, `end` and `frame_rate`, as for `open_video`.
        """
        if isinstance(video, Clip):
            return video
        source = open_video(video, **times)
        if indices is None:
            indices = self._sample(source, num_frames, fps, max_frames, repeat_frames)
        elif any(value is not None for value in (num_frames, fps, max_frames, times.get("start"), times.get("end"))):
            raise ValueError("indices name the frames; leave out num_frames, fps, max_frames, start and end.")
        indices, first = source.checked(indices), source.span.start
        if jitter:
            indices = first + jitter_indices(indices - first, len(source.span), jitter, np.random.default_rng(seed))
        cameras = self.camera_tokens if camera_tokens is None else camera_tokens
        return Clip(source, indices, check_fit(fit or self.fit), cameras)

    def _sample(
        self, source: FrameSource, num_frames: int | None, fps: float | None, max_frames: int | None, repeat: bool
    ) -> np.ndarray:
        if fps is not None:
            indices = chosen_indices(source, num_frames, fps)
            if indices is not None and len(indices) <= (max_frames or len(indices)):
                return indices
            num_frames = max_frames
        count = self.num_frames if num_frames is None else num_frames
        count = count if max_frames is None else min(count, max_frames)
        if repeat and count > self.max_length:
            raise ValueError(f"{count} frames cannot fit the model's context of {self.max_length} tokens; take fewer.")
        return spread_frames(source, count, repeat)

    def prompt(
        self,
        conversation: Conversation,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        chat_template: str | None = None,
        **clip_options: Any,
    ) -> Prompt:
        """Tokenise one conversation, without decoding its videos. A video item may carry its own `clip` options."""
        pieces = render(conversation, partial(self._render, chat_template, add_generation_prompt))
        if self.known_questions and add_generation_prompt:
            pieces = list(with_known_wording(pieces, self.known_questions))
        while continue_final_message and not isinstance(pieces[-1], Text):
            pieces.pop()
        items = [item for message in conversation for item in content_items(message)]
        if not any(item["type"] == "text" and item["text"] for item in items):
            clip_options["fit"] = clip_options.get("fit") or self.pose_fit
        return self._with_media(pieces, [item for item in items if item["type"] != "text"], clip_options)

    def _render(self, template: str | None, add_generation_prompt: bool, messages: Conversation, **kwargs: Any) -> str:
        kwargs |= {"chat_template": template or self.chat_template, "add_generation_prompt": add_generation_prompt}
        kwargs["enable_thinking"] = False  # some templates would open a block of reasoning before the answer
        return self.tokenizer.apply_chat_template(messages, tokenize=False, **kwargs)

    def _with_media(self, pieces: list[Piece], items: list[dict[str, Any]], options: dict[str, Any]) -> Prompt:
        layout = self.layout
        media: list[Clip | Still] = []
        videos, expansions, left_out = [], [], 0
        is_alone = layout.is_alone([item["type"] for item in items])
        for item in in_template_order(items, pieces, layout.markers):
            content = next((item[key] for key in (item["type"], "path", "url") if item.get(key) is not None), None)
            if content is None:
                raise ValueError(f"A {item['type']} item needs a 'path' or a '{item['type']}'; got {list(item)}.")
            own_options = clip_options_of(item, options)
            if item["type"] == "image":
                media.append(still := layout.still(Image.fromarray(to_rgb(content)), is_alone))
                expansions.append(still.pieces)
                continue
            if not isinstance(content, VideoOutline):
                media.append(clip := self.clip(content, **own_options))
                content = clip.outline(layout)
            videos.append(content)
            # This many frames already overflow the context. Laying out more would only cost memory before the refusal.
            times = content.times[: self.max_length // math.prod(content.grid) + 1]
            expansions.append(layout.video(content._replace(times=times)))
            left_out += len(content.times) - len(times)
        tokens = self._piece_tokenizer(insert_media(pieces, layout.markers, expansions))
        prompt = replace(tokens, media=tuple(media), videos=tuple(videos))
        self.check_length(prompt, frames_left_out=left_out)
        return prompt

    def check_length(self, prompt: Prompt, new_tokens: int = 0, frames_left_out: int = 0) -> None:
        """Refuse what the context cannot hold, saying how many frames would fit."""
        if (excess := len(prompt) + new_tokens - self.max_length) <= 0:
            return
        needed = f"over {len(prompt)}" if frames_left_out else len(prompt) + new_tokens
        problem = f"{needed} tokens, and the model's context holds {self.max_length}"
        if frames := sum(len(video.times) for video in prompt.videos):
            frame_tokens = prompt.media_end - np.argmax(prompt.token_types == TokenType.VISUAL)
            kept = min(int((frames - frames_left_out) * (frame_tokens - excess) / frame_tokens), frames - 1)
            if kept > 0:
                raise ValueError(f"{prompt.videos[0].name}: {frames} frames need {problem}; at most {kept} frames fit.")
        raise ValueError(f"The prompt needs {problem}; shorten it.")

    def pixels(self, item: Clip | Still) -> Loaded:
        """The model's pixel inputs for one of a prompt's `media`."""
        if not isinstance(item, Clip):
            return item.pixels, None
        frames, metadata = item.load(self.layout)
        return self.layout.frame_pixels(frames), metadata

    def batch(
        self, prompts: Sequence[Prompt], padding_side: str = "left", labels: bool = False, loaded: Sequence[Loaded] = ()
    ) -> BatchFeature:
        """Decode and pad. `loaded` may hold `pixels` of all the prompts' media, in order."""

        def pad(arrays: list[np.ndarray], value: int) -> Tensor:
            tensors = [torch.from_numpy(array) for array in arrays]
            return pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=padding_side)

        data: dict[str, Any] = {
            "input_ids": pad([prompt.input_ids for prompt in prompts], self.tokenizer.pad_token_id or 0),
            "attention_mask": pad([np.ones(len(prompt), np.int64) for prompt in prompts], 0),
            "mm_token_type_ids": pad([prompt.token_types for prompt in prompts], TokenType.TEXT),
        }
        if labels:
            data["labels"] = pad([prompt.labels for prompt in prompts], IGNORED_LABEL)
        media = [item for prompt in prompts for item in prompt.media]
        loaded = loaded or [self.pixels(item) for item in media]
        if media:
            data |= self.layout.join([pixels for pixels, _ in loaded])
        videos = [(item, metadata) for item, (_, metadata) in zip(media, loaded, strict=True) if metadata]
        if posed := [(clip, metadata) for clip, metadata in videos if clip.camera_tokens]:
            data["video_metadata"] = [metadata for _, metadata in posed]
        if any(clip.targets for clip, _ in posed):
            targets = [clip.pose_labels(metadata) for clip, metadata in posed]
            padded = pad_sequence(targets, batch_first=True, padding_value=torch.nan)
            data["pose_labels"] = padded.nan_to_num(0)
            data["pose_mask"], data["fov_mask"] = padded[..., :7].isfinite().all(-1), padded[..., 7:].isfinite().all(-1)
            data["is_metric"] = torch.tensor([bool(clip.targets and clip.targets.is_metric) for clip, _ in posed])
        return BatchFeature(data)

    def apply_chat_template(
        self,
        conversation: Any,  # noqa: ANN401 (as upstream's)
        chat_template: str | None = None,
        *,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = False,
        return_dict: bool = False,
        return_labels: bool = False,
        processor_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> str | Tensor | BatchFeature:
        """As on any processor, for one conversation or a batch. It also takes `clip`'s options."""
        options, padding_side = split_options(kwargs | (processor_kwargs or {}))
        if not tokenize:
            more = {"continue_final_message": continue_final_message}
            return self._render(chat_template, add_generation_prompt, conversation, **more)
        conversations = [conversation] if isinstance(conversation[0], dict) else conversation
        ending = add_generation_prompt, continue_final_message
        prompts = [self.prompt(one, *ending, chat_template, **options) for one in conversations]
        inputs = self.batch(prompts, padding_side, return_labels)
        return inputs if return_dict else inputs["input_ids"]

    def __call__(self, images: Any = None, text: Any = None, videos: Any = None, **kwargs: Any) -> BatchFeature:  # noqa: ANN401
        """A text, or a list of them, with a video or images for each.

        A text that the chat template wrote is used as it is; any other is a question about its media. Videos without
        a text give inputs for poses alone.
        """
        options, padding_side = split_options(kwargs)
        texts = [text] if isinstance(text, str) else text
        if videos is not None and not _is_list_of_videos(videos):
            videos = [videos]
        if images is not None and not isinstance(images, list | tuple):
            images = [images]
        rows = len(texts or videos or [None])
        media: list[list[dict[str, Any]]] = [[] for _ in range(rows)]
        for kind, given in (("video", videos), ("image", images)):
            if given is not None and rows > 1 and len(given) != rows:
                raise ValueError(f"Got {rows} texts but {len(given)} {kind}s; give one for each, or None.")
            for position, one in enumerate(given or []):
                several = one if kind == "image" and isinstance(one, list | tuple) else [one]
                media[position % rows] += [{"type": kind, kind: item} for item in several if item is not None]

        prompts = []
        for words, items in zip(texts or [""] * rows, media, strict=True):
            if not words and not items:
                raise ValueError("Give a text, a video or an image.")
            if words.startswith(self.layout.opening):
                if len({item["type"] for item in items}) > 1:
                    raise ValueError("For videos and images in one prompt, use apply_chat_template(tokenize=True).")
                prompts.append(self._with_media([words], items, options))
            else:
                content = [*items, {"type": "text", "text": words}]
                prompts.append(self.prompt([{"role": "user", "content": content}], True, **options))
        return self.batch(prompts, padding_side)

    def post_process_poses(self, output: ModelOutput, inputs: BatchFeature) -> list[Trajectory]:
        """One trajectory for each video, from the output of `forward` or of `generate(output_poses=True)`."""
        if getattr(output, "poses", None) is None:
            raise ValueError("The output has no poses; call generate(output_poses=True) with a trained pose head.")
        pairs = zip(output.poses, inputs["video_metadata"], strict=True)
        return [metadata.trajectory(poses, output.is_metric) for poses, metadata in pairs]


def _is_list_of_videos(videos: object) -> bool:
    """A list of single pictures is one video."""
    if not isinstance(videos, list | tuple):
        return False
    first = videos[0] if videos else None
    if isinstance(first, str | Path):
        return Path(first).suffix.lower() not in IMAGE_SUFFIXES
    return not (isinstance(first, Image.Image) or getattr(first, "ndim", 4) < 4)
