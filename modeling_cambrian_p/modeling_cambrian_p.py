"""A video language model with one camera token a frame and a pose head (paper, Sections 3.1 and 3.2)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, GradientCheckpointingLayer, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .attention import BLOCKS, Packing, packed_positions
from .auxiliary import DepthHead, MotionProbe
from .backbones import BACKBONES
from .backbones.base import PIXEL_INPUTS, Tokens
from .checkpoints.loading import CheckpointMixin
from .checkpoints.released import UNUSED_TENSORS
from .configuration_cambrian_p import CambrianPConfig
from .generation import PoseGenerationMixin
from .losses import PoseSupervision, compute_losses, cross_entropy_loss
from .pose_head import ENCODING_SIZE, PoseBlock, PoseHead
from .token_indices import TokenIndices
from .tokens import TokenType

POSE_MODULES = ("camera_tokens", "pose_head", "depth_head", "motion_probe")


@dataclass
class CambrianPOutput(ModelOutput):
    """
    Args:
        loss: `text_loss + weight * pose_loss` (equation 2).
        logits: `(batch, kept positions, vocabulary)`; with `labels`, `(labelled positions, vocabulary)`.
        poses: One `(frames, 9)` encoding for each video.
        is_metric: Whether their translations are metres.
        pose_encodings: Every pass of the head, padded: `(passes, videos, frames, 9)`.
        camera_states: The language model's output at the camera tokens, `(frames of all videos, hidden)`.
        pose_loss: The weighted sum of the translation, rotation and field-of-view losses.
        depth_loss: Summed over frames, as is `motion_loss`. Neither is part of `loss`; the trainer weighs them in.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    poses: tuple[Tensor, ...] | None = None
    is_metric: bool | None = None
    pose_encodings: Tensor | None = None
    camera_states: Tensor | None = None
    text_loss: Tensor | None = None
    pose_loss: Tensor | None = None
    translation_loss: Tensor | None = None
    rotation_loss: Tensor | None = None
    fov_loss: Tensor | None = None
    depth_loss: Tensor | None = None
    motion_loss: Tensor | None = None


class CambrianPForConditionalGeneration(CheckpointMixin, PreTrainedModel, PoseGenerationMixin):
    """Upstream's headless vision-language model, with the text head, camera tokens and pose head beside it."""

    config_class = CambrianPConfig
    code_module = __name__
    base_model_prefix = "model"
    input_modalities = ("image", "video", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True
    _skip_keys_device_placement = ["cache"]
    pose_window: int | None = None  # the most frames in one pass for poses, if not as many as in training

    def __init__(self, config: CambrianPConfig) -> None:
        super().__init__(config)
        text = config.get_text_config()
        self.backbone = BACKBONES[config.family](config)
        self.model = self.backbone.build()
        self.lm_head = nn.Linear(text.hidden_size, text.vocab_size, bias=False)
        self._tied_weights_keys = {"lm_head.weight": f"model.{self.backbone.language}.embed_tokens.weight"}
        if config.has_pose_head:
            self.camera_tokens = nn.Embedding(2, text.hidden_size)
            self.pose_head = PoseHead(config)
        if config.has_depth_head:
            self.depth_head = DepthHead(text.hidden_size)
        if config.has_motion_probe:
            self.motion_probe = MotionProbe(text.hidden_size)
        self._no_split_modules = ["PoseHead", *self.backbone.unsplittable]
        self._keys_to_ignore_on_load_unexpected = [UNUSED_TENSORS, *self.backbone.ignored_tensors]
        if not config.pose_head_trained:
            self._keys_to_ignore_on_load_missing = [rf"^{name}\." for name in POSE_MODULES]
        self.post_init()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                init.zeros_(module.bias)
                if module.out_features == ENCODING_SIZE:
                    # The passes add up to no motion and a field of view of 1 radian, where the ReLU has a slope.
                    start = torch.tensor([0.0] * 6 + [1.0] * 3, device=module.bias.device)
                    init.copy_(module.bias, start / self.config.pose_num_passes)
        elif isinstance(module, PoseBlock):
            init.constant_(module.attention_scale, 0.01)
            init.constant_(module.mlp_scale, 0.01)
        elif isinstance(module, PoseHead):
            init.zeros_(module.initial_pose)
        else:
            super()._init_weights(module)

    @property
    def device(self) -> torch.device:
        """Where inputs go. Upstream says `meta` if the first weights are offloaded."""
        if (first := super().device).type != "meta" or not hasattr(self, "hf_device_map"):
            return first
        return torch.device(next((one for one in self.hf_device_map.values() if one not in ("cpu", "disk")), "cpu"))

    @property
    def language_model(self) -> PreTrainedModel:
        return self.model.get_submodule(self.backbone.language)

    @property
    def tower_layers(self) -> list[nn.Module]:
        modules = self.model.get_submodule(self.backbone.vision).modules()
        return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]

    @property
    def takes_packed_rows(self) -> bool:
        return self.config.get_text_config()._attn_implementation == BLOCKS and self.backbone.has_plain_attention

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.language_model.set_input_embeddings(value)

    def enable_input_require_grads(self) -> None:
        """Upstream also makes the patch embeddings require gradients, which backpropagates through a frozen tower."""
        if any(weight.requires_grad for layer in self.tower_layers for weight in layer.parameters()):
            return super().enable_input_require_grads()
        self.language_model.enable_input_require_grads()
        self._require_grads_hooks = self.language_model._require_grads_hooks

    def require_pose_head(self) -> None:
        if not self.config.gives_poses:
            raise ValueError(
                f"{self.name_or_path or 'This model'} has no trained pose head, so it gives no poses; use a "
                "Cambrian-P checkpoint, or train a head with `cambrian-p train`."
            )

    def encode(self, pixel_values: Tensor, **layout: Tensor | None) -> Tensor:
        """The processor's pixel inputs to `visual_features`, `(visual tokens, levels, hidden)`."""
        given = {key: value for key, value in layout.items() if value is not None}
        return self.backbone.encode(self.model, pixel_values, **given)

    def token_types(self, input_ids: Tensor | None, inputs_embeds: Tensor | None, has_visuals: bool) -> Tensor:
        """`mm_token_type_ids` for plain text, and for inputs from a stock processor that returns none."""
        if input_ids is not None:
            return (input_ids == self.config.vlm_config.image_token_id).long() * has_visuals
        if inputs_embeds is None or has_visuals:
            raise ValueError("Give input_ids, or inputs_embeds with the processor's mm_token_type_ids.")
        return inputs_embeds.new_zeros(inputs_embeds.shape[:2], dtype=torch.long)

    def positions(self, token_types: Tensor, attention_mask: Tensor | None, image_grid_thw: Tensor | None) -> Tensor:
        """`position_ids`, counted from 0. Qwen-VL's have a leading dimension of 3."""
        mask = torch.ones_like(token_types) if attention_mask is None else attention_mask[:, -token_types.shape[1] :]
        return self.backbone.positions(self.model, token_types, mask, image_grid_thw)

    def predict_poses(self, camera_states: Tensor, frames: list[int]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Run the head on each video's camera states. Returns all passes, padded, and each video's last pass."""
        videos = list(camera_states.split(frames))
        present = pad_sequence([video.new_ones(len(video), dtype=torch.bool) for video in videos], batch_first=True)
        encodings = self.pose_head(pad_sequence(videos, batch_first=True), present)
        return encodings, tuple(poses[: len(video)] for poses, video in zip(encodings[-1], videos, strict=True))

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        mm_token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        pixel_values: Tensor | None = None,
        visual_features: Tensor | None = None,
        labels: Tensor | None = None,
        pose_supervision: PoseSupervision | None = None,
        packing: Packing | None = None,
        num_items_in_batch: Tensor | int | None = None,
        output_poses: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> CambrianPOutput:
        """Run the model on the processor's output.

        Args:
            inputs_embeds: In place of the embeddings of `input_ids`. Visual and camera tokens are still filled in.
            visual_features: The result of `encode`, in place of `pixel_values`.
            labels: Aligned with `input_ids`; -100 where there is no text loss.
            pose_supervision: Its inputs, such as `pose_labels` and `is_metric`, may also be given as keywords.
            packing: For a batch of one sequence that holds several rows, their lengths.
            num_items_in_batch: The text loss's divisor, if it should span several batches.
            output_poses: By default, poses are returned if there are camera tokens and a trained head.
        """
        if output_poses:
            self.require_pose_head()
        kwargs.pop("video_metadata", None)  # `post_process_poses` reads it from the same inputs
        layout = {key: kwargs.pop(key, None) for key in PIXEL_INPUTS[1:]}
        supervision = pose_supervision or PoseSupervision(kwargs)
        is_supervised = labels is not None or supervision.labels is not None
        has_visuals = pixel_values is not None or visual_features is not None
        if (types := mm_token_type_ids) is None or not has_visuals:
            types = self.token_types(input_ids, inputs_embeds, has_visuals)
        # A decoding step has no tokens to find, and so compiles to one graph.
        indices = TokenIndices.find(types, labels) if has_visuals or is_supervised else TokenIndices.empty(types)
        if position_ids is None:
            position_ids = self._positions_after(cache, types, attention_mask, layout["image_grid_thw"])
        if packing is not None:
            kwargs["packing"] = packing
            position_ids, attention_mask = self._packed_inputs(position_ids, packing)
        if "depth_labels" in supervision.dense:
            kwargs["output_hidden_states"] = True

        if pixel_values is not None:
            visual_features = self.encode(pixel_values, **layout)
        embeds, features = self._embed(input_ids, inputs_embeds, types, indices, visual_features, is_supervised)
        tokens = Tokens(input_ids, types.to(embeds.device), embeds, features, attention_mask, cache)
        kwargs.update(inputs_embeds=embeds, attention_mask=attention_mask, position_ids=position_ids.to(embeds.device))
        kwargs["use_cache"] = False if is_supervised and use_cache is None else use_cache
        states = self.language_model(cache=cache, **kwargs | self.backbone.language_inputs(self.model, tokens))

        hidden = states.last_hidden_state
        fields = {key: states.get(key) for key in ("cache", "hidden_states", "attentions")}
        if labels is None:
            kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep.to(hidden.device)
            fields["logits"] = self._logits(hidden[:, kept])
        else:
            fields["logits"] = self._logits(hidden.flatten(0, 1)[indices.labelled.to(hidden.device)])
            fields["text_loss"] = cross_entropy_loss(fields["logits"], indices.targets, num_items_in_batch)
        fields |= self._pose_outputs(hidden, indices, output_poses, has_labels=supervision.labels is not None)
        if is_supervised:
            text_loss = fields.get("text_loss", hidden.new_zeros((), dtype=torch.float32))
            fields |= compute_losses(self, states, fields.get("pose_encodings"), supervision, text_loss)
        return CambrianPOutput(**fields)

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.backbone.finish_logits(self.lm_head(hidden))

    def _positions_after(self, cache: Cache | None, types: Tensor, mask: Tensor | None, grids: Tensor | None) -> Tensor:
        positions = self.positions(types, mask, grids)
        if cache is None or not cache.get_seq_length():
            return positions
        if positions.ndim == 3:
            raise ValueError("With a filled cache, Qwen-VL needs position_ids that continue `positions()`.")
        num_cached = cache.get_seq_length() if mask is None else mask[:, : -types.shape[1]].sum(1)
        return positions + torch.as_tensor(num_cached, device=types.device).view(-1, 1)

    def _packed_inputs(self, positions: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Positions that restart in each row, and a dummy mask that stops transformers from building a full one."""
        if not self.backbone.has_plain_attention:
            raise ValueError("Packed rows would see each other in this model's recurrent or sliding layers; pad them.")
        if not self.takes_packed_rows:
            raise ValueError(f"Packed rows would see each other; load with attn_implementation={BLOCKS!r}.")
        return packed_positions(positions, packing), positions.new_ones(1, 1, 1, 1, dtype=torch.bool)

    def _embed(
        self,
        input_ids: Tensor | None,
        embeds: Tensor | None,
        types: Tensor,
        indices: TokenIndices,
        features: Tensor | None,
        is_supervised: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Text embeddings with the visual features and camera tokens filled in, and those features."""
        blank = None
        if features is None and is_supervised:
            # Distributed training hangs, or mixes gradients up, unless every rank uses every weight in the same order.
            # So a batch without frames still runs the tower, on a blank image that adds nothing.
            blank = self.encode(**{key: value.to(types.device) for key, value in self.backbone.blank().items()})
            features = blank[:0]
        embeds = self.get_input_embeddings()(input_ids) if embeds is None else embeds
        if features is None:
            return embeds, None
        if blank is not None:
            embeds = embeds + 0 * blank.sum().to(embeds)
        types, features = types.to(embeds.device), features.to(embeds)
        if len(indices.visual) != len(features):
            raise ValueError(
                f"The prompt has {len(indices.visual)} visual positions but the pixels give {len(features)} features; "
                "pass all of the processor's output, uncut."
            )
        flat = embeds.flatten(0, 1).index_copy(0, indices.visual.to(embeds.device), features[:, 0])
        if self.config.has_pose_head:
            cameras = indices.cameras.to(embeds.device)
            tokens = self.camera_tokens(types.flatten()[cameras] - TokenType.FIRST_CAMERA)
            flat = flat.index_copy(0, cameras, tokens.to(embeds))
        elif indices.frames:
            raise ValueError("This model has no camera tokens; process the video with camera_tokens=False.")
        return flat.view_as(embeds), features

    def _pose_outputs(
        self, hidden: Tensor, indices: TokenIndices, output_poses: bool | None, has_labels: bool
    ) -> dict[str, Any]:
        if not indices.frames:
            if output_poses or has_labels:
                raise ValueError("Poses need a video with camera tokens; process one with camera_tokens=True.")
            return {}
        fields: dict[str, Any] = {"camera_states": hidden.flatten(0, 1)[indices.cameras.to(hidden.device)]}
        returns_poses = self.config.pose_head_trained and output_poses is not False
        if returns_poses or has_labels:
            fields["pose_encodings"], poses = self.predict_poses(fields["camera_states"], indices.frames)
        return fields | {"poses": poses, "is_metric": self.config.is_metric} if returns_poses else fields
