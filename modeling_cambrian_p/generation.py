"""`generate()`, with poses taken from the prefill pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList
from transformers.generation import RepetitionPenaltyLogitsProcessor, SuppressTokensLogitsProcessor
from transformers.generation.utils import GenerateBeamDecoderOnlyOutput, GenerateDecoderOnlyOutput
from transformers.utils import ModelOutput

from .backbones.base import PIXEL_INPUTS
from .token_indices import TokenIndices
from .tokens import TokenType

ModelInputs = dict[str, Any]


@dataclass
class PoseGenerateOutput(GenerateDecoderOnlyOutput):
    """Adds `poses`, one `(frames, 9)` encoding for each video, and whether their translations are metres."""

    poses: tuple[Tensor, ...] | None = None
    is_metric: bool | None = None


@dataclass
class PoseGenerateBeamOutput(GenerateBeamDecoderOnlyOutput):
    poses: tuple[Tensor, ...] | None = None
    is_metric: bool | None = None


class PoseGenerationMixin(GenerationMixin):
    @torch.no_grad()
    def generate(
        self, inputs: Tensor | None = None, *args: Any, output_poses: bool = False, **kwargs: Any
    ) -> Tensor | ModelOutput:
        """As on any model. With `output_poses=True` it returns an object with `sequences` and `poses`."""
        input_ids = kwargs.pop("input_ids", None) if inputs is None else inputs
        if output_poses and kwargs.get("return_dict_in_generate") is False:
            raise ValueError(
                "output_poses=True returns more than tokens, so it cannot go with return_dict_in_generate=False or "
                "through a pipeline; call model.generate() or CambrianP.ask(poses=True)."
            )
        kwargs.pop("video_metadata", None)
        pixels = {key: kwargs.pop(key, None) for key in PIXEL_INPUTS}
        if (types := kwargs.get("mm_token_type_ids")) is None:
            types = self.token_types(input_ids, kwargs.get("inputs_embeds"), pixels["pixel_values"] is not None)
            kwargs["mm_token_type_ids"] = types
        cached = 0 if kwargs.get("cache") is None else int(kwargs["cache"].get_seq_length())
        is_camera = types >= TokenType.FIRST_CAMERA
        if output_poses:
            self.require_pose_head()
            if not is_camera.any() or is_camera[:, :cached].any():
                raise ValueError(
                    "Poses need a video with camera tokens that is not in the cache; use camera_tokens=True."
                )

        if kwargs.get("position_ids") is None:
            kwargs["position_ids"] = self.positions(types, kwargs.get("attention_mask"), pixels["image_grid_thw"])
        if pixels["pixel_values"] is not None:
            columns = (types == TokenType.VISUAL).nonzero()[:, 1]
            features = self.encode(**pixels)
            kwargs["visual_features"] = features[(columns >= cached).to(features.device)] if cached else features
        if not output_poses:
            return super().generate(input_ids, *args, **kwargs)

        # The list belongs to this call, so neither a later call nor another thread can see it.
        prefill_states: list[Tensor] = []
        kwargs["return_dict_in_generate"] = True
        output = super().generate(input_ids, *args, prefill_states=prefill_states, **kwargs)
        counts = is_camera.sum(1)
        copies = len(prefill_states[0]) // int(counts.sum())  # beam search and sampling repeat each sequence
        states = torch.cat(prefill_states[0].split(counts.repeat_interleave(copies).tolist())[::copies])
        _, poses = self.predict_poses(states, TokenIndices.find(types).frames)
        has_beams = isinstance(output, GenerateBeamDecoderOnlyOutput)
        output_class = PoseGenerateBeamOutput if has_beams else PoseGenerateOutput
        return output_class(**output, poses=poses, is_metric=self.config.is_metric)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        inputs_embeds: Tensor | None = None,
        prefill_states: list[Tensor] | None = None,
        is_first_iteration: bool = False,
        **kwargs: Any,
    ) -> ModelInputs:
        if not is_first_iteration and kwargs.get("use_cache", True):
            kwargs.pop("visual_features", None)
        kwargs |= {"inputs_embeds": inputs_embeds, "is_first_iteration": is_first_iteration}
        inputs = super().prepare_inputs_for_generation(input_ids, **kwargs)
        if isinstance(inputs.get("attention_mask"), dict) and kwargs.get("visual_features") is not None:
            # For a static cache upstream has made plain causal masks, but a family's images may need their own.
            inputs["attention_mask"] = kwargs.get("attention_mask")
        return inputs | {"output_poses": False}

    def _update_model_kwargs_for_generation(
        self, outputs: ModelOutput, model_kwargs: ModelInputs, **kwargs: Any
    ) -> ModelInputs:
        if model_kwargs.get("prefill_states") == []:
            model_kwargs["prefill_states"].append(outputs.camera_states)
        return super()._update_model_kwargs_for_generation(outputs, model_kwargs, **kwargs)

    def _expand_inputs_for_generation(self, expand_size: int = 1, **kwargs: Any) -> tuple[Tensor, ModelInputs]:
        # Features have one row for each token, not each sequence, so beams copy them a sequence at a time.
        features, types = kwargs.pop("visual_features", None), kwargs["mm_token_type_ids"]
        input_ids, kwargs = super()._expand_inputs_for_generation(expand_size=expand_size, **kwargs)
        if features is not None and expand_size > 1:
            rows = features.split((types == TokenType.VISUAL).sum(1).tolist())
            features = torch.cat([row for row in rows for _ in range(expand_size)])
        return input_ids, kwargs | {"visual_features": features}

    def _get_logits_processor(
        self, generation_config: GenerationConfig, input_ids_seq_length: int, **kwargs: Any
    ) -> LogitsProcessorList:
        processors = super()._get_logits_processor(generation_config, input_ids_seq_length, **kwargs)
        for processor in processors:
            if isinstance(processor, RepetitionPenaltyLogitsProcessor):
                # Counting the prompt would punish a multiple-choice question's own letters.
                processor.prompt_ignore_length = input_ids_seq_length
        vocab_size = self.config.get_text_config().vocab_size
        if padding_rows := range(self.config.num_text_tokens or vocab_size, vocab_size):
            processors.insert(0, SuppressTokensLogitsProcessor(padding_rows, device=kwargs["device"]))
        return processors
