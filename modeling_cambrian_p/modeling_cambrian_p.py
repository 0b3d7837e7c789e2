"""A video language model with one camera token a frame and a pose head (paper, Sections 3.1 and 3.2)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, GradientCheckpointingLayer, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .attention import BLOCKS, Packing, packed_positions
from .auxiliary import DepthHead, MotionProbe, depth_loss, motion_loss
from .backbones import BACKBONES, PIXEL_INPUTS
from .checkpoints import CheckpointMixin
from .configuration_cambrian_p import CambrianPConfig
from .generation import PoseGenerationMixin
from .places import Places, find_places, no_places
from .pose_head import ENCODING_SIZE, PoseBlock, PoseHead
from .pose_loss import PoseLossSettings, pose_loss_parts
from .released import UNUSED_TENSORS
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


class ExactLabels:
    """FSDP casts the float tensors among a model's inputs to 16 bits, even in dictionaries and dataclasses.

    That would put positions 5 m away on a grid of 3 cm. It does not look inside a plain object.
    """

    def __init__(self, pose_labels: Tensor | None, dense_labels: dict[str, Tensor] | None) -> None:
        self.pose_labels, self.dense_labels = pose_labels, dense_labels


class CambrianPForConditionalGeneration(CheckpointMixin, PreTrainedModel, PoseGenerationMixin):
    """Upstream's headless vision-language model, with the text head, camera tokens and pose head beside it."""

    config_class = CambrianPConfig
    base_model_prefix = "model"
    input_modalities = ("image", "video", "text")
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flash_attn = True
    _supports_attention_backend = True
    _can_compile_fullgraph = True
    _skip_keys_device_placement = ["cache"]
    _keys_to_ignore_on_load_unexpected = [UNUSED_TENSORS]
    pose_window: int | None = None  # frames in a pass for poses, if memory allows fewer than it was trained on

    def __init__(self, config: CambrianPConfig) -> None:
        super().__init__(config)
        text = config.get_text_config()
        self.backbone = BACKBONES[config.vlm_config.model_type](config)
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
                    # The passes add up to "no motion" and a field of view of one radian, on the live side of the ReLU.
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
        if (first := super().device).type != "meta" or not (places := getattr(self, "hf_device_map", None)):
            return first
        return torch.device(next((place for place in places.values() if place not in ("cpu", "disk")), "cpu"))

    @property
    def language_model(self) -> PreTrainedModel:
        return self.model.get_submodule(self.backbone.language)

    @property
    def tower_layers(self) -> list[nn.Module]:
        modules = self.model.get_submodule(self.backbone.vision).modules()
        return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]

    @property
    def takes_packed_rows(self) -> bool:
        text = self.config.get_text_config()
        return text._attn_implementation == BLOCKS and not vars(text).get("use_sliding_window")

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.language_model.set_input_embeddings(value)

    def enable_input_require_grads(self) -> None:
        """Upstream also marks the patches, which sends a whole backward pass through a frozen tower."""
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
        pose_labels: Tensor | None = None,
        pose_mask: Tensor | None = None,
        fov_mask: Tensor | None = None,
        is_metric: Tensor | None = None,
        pose_weights: Tensor | None = None,
        packing: Packing | None = None,
        num_items_in_batch: Tensor | int | None = None,
        num_posed_videos: Tensor | int | None = None,
        output_poses: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        use_cache: bool | None = None,
        video_metadata: Any = None,
        dense_labels: dict[str, Tensor] | None = None,
        exact_labels: ExactLabels | None = None,
        **kwargs: Any,
    ) -> CambrianPOutput:
        """Run the model on the processor's output.

        Args:
            inputs_embeds: In place of the embeddings of `input_ids`. Visual and camera tokens are still filled in.
            visual_features: The result of `encode`, in place of `pixel_values`.
            labels: Aligned with `input_ids`; -100 where there is no text loss.
            pose_labels: Encodings `(videos, frames, 9)`, with the masks and `is_metric` of `pose_loss_parts`.
            pose_weights: How many rows each video counts as in the pose loss. By default one.
            packing: For a batch of one sequence that holds several rows, their lengths.
            num_items_in_batch: The text loss's divisor, if it should span several batches.
            num_posed_videos: The same for the pose loss.
            output_poses: By default, poses are returned if there are camera tokens and a trained head.
            video_metadata: Unused here; `post_process_poses` reads it from the same inputs.
            dense_labels: Targets of the auxiliary outputs, from the trainer's `dense_targets`.
            exact_labels: `pose_labels` and `dense_labels` in a form that FSDP does not round.
        """
        if output_poses:
            self.require_pose_head()
        layout = {key: kwargs.pop(key, None) for key in PIXEL_INPUTS[1:]}
        is_text, types = pixel_values is None and visual_features is None, mm_token_type_ids
        if is_text or types is None:
            types = self.token_types(input_ids, inputs_embeds, has_visuals=not is_text)
        if position_ids is None:
            position_ids = self.positions(types, attention_mask, layout["image_grid_thw"])
            if cache is not None and cache.get_seq_length():
                if position_ids.ndim == 3:
                    raise ValueError("With a filled cache, Qwen-VL needs position_ids that continue `positions()`.")
                past = cache.get_seq_length() if attention_mask is None else attention_mask[:, : -types.shape[1]].sum(1)
                position_ids = position_ids + torch.as_tensor(past, device=types.device).view(-1, 1)
        if packing is not None:
            if not self.takes_packed_rows:
                raise ValueError(f"Packed rows would see each other; load with attn_implementation={BLOCKS!r}.")
            position_ids, kwargs["packing"] = packed_positions(position_ids, packing), packing
            attention_mask = types.new_ones(1, 1, 1, 1, dtype=torch.bool)  # or transformers would build a whole one
        # A decoding step has nothing to find, and so compiles to one graph.
        places = no_places(types) if is_text and labels is None else find_places(types, labels)
        if exact_labels is not None:
            pose_labels, dense_labels = exact_labels.pose_labels, exact_labels.dense_labels
        supervised = labels is not None or pose_labels is not None
        # Every rank must use every weight once in every step, and in the same order, or distributed training hangs or
        # mixes gradients up. So a batch without frames still runs the tower here, and one without poses the head below.
        unused = None
        if pixel_values is not None:
            visual_features = self.encode(pixel_values, **layout)
        elif supervised and visual_features is None:
            blank = self.encode(**{key: value.to(types.device) for key, value in self.backbone.blank().items()})
            visual_features, unused = blank[:0], 0 * blank.sum()

        if dense_labels and "depth_labels" in dense_labels:
            kwargs["output_hidden_states"] = True
        embeds = self.get_input_embeddings()(input_ids) if inputs_embeds is None else inputs_embeds
        embeds = embeds if unused is None else embeds + unused.to(embeds)
        outputs = self.language_model(
            **self._embed(embeds, types, places, visual_features),
            attention_mask=attention_mask,
            position_ids=position_ids.to(embeds.device),
            cache=cache,
            use_cache=False if supervised and use_cache is None else use_cache,
            **kwargs,
        )
        hidden = outputs.last_hidden_state
        fields = {key: outputs.get(key) for key in ("cache", "hidden_states", "attentions")}

        if labels is None:
            kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
            kept = kept.to(hidden.device) if isinstance(kept, Tensor) else kept
            fields["logits"] = self.lm_head(hidden[:, kept])
        else:
            fields |= self._text_loss(hidden, places, num_items_in_batch)

        if places.frames:
            fields["camera_states"] = hidden.flatten(0, 1)[places.cameras.to(hidden.device)]
            trained = self.config.pose_head_trained and output_poses is not False
            if trained or pose_labels is not None:
                encodings, poses = self.predict_poses(fields["camera_states"], places.frames)
                fields["pose_encodings"] = encodings
                if trained:
                    fields |= {"poses": poses, "is_metric": self.config.is_metric}
                if pose_labels is not None:
                    targets = pose_labels, pose_mask, fov_mask, is_metric
                    fields |= self._pose_loss(encodings, *targets, pose_weights, num_posed_videos)
        elif output_poses or pose_labels is not None:
            raise ValueError("Poses need a video with camera tokens; process one with camera_tokens=True.")

        if supervised:
            loss = fields.get("text_loss", hidden.new_zeros((), dtype=torch.float32))
            if pose_labels is not None:
                loss = loss + PoseLossSettings(**self.config.pose_loss).weight * fields["pose_loss"].to(loss.device)
            elif self.config.has_pose_head:
                unused = fields["pose_encodings"] if "pose_encodings" in fields else self.pose_head(hidden[:1, -1:])
                loss = loss + 0 * unused.sum().to(loss.device)
            fields["loss"] = loss
        if dense_labels:
            fields |= self._dense_losses(outputs, dense_labels)
        return CambrianPOutput(**fields)

    def _embed(self, embeds: Tensor, types: Tensor, places: Places, features: Tensor | None) -> dict[str, Any]:
        if features is None:
            return {"inputs_embeds": embeds}
        types, features = types.to(embeds.device), features.to(embeds)
        if (slots := len(places.visual)) != len(features):
            raise ValueError(
                f"The prompt has {slots} visual positions but the pixels give {len(features)} features; pass all of "
                "the processor's output, uncut."
            )
        flat = embeds.flatten(0, 1).index_copy(0, places.visual.to(embeds.device), features[:, 0])
        if self.config.has_pose_head:
            cameras = places.cameras.to(embeds.device)
            tokens = self.camera_tokens(types.flatten()[cameras] - TokenType.FIRST_CAMERA)
            flat = flat.index_copy(0, cameras, tokens.to(embeds))
        elif places.frames:
            raise ValueError("This model has no camera tokens; process the video with camera_tokens=False.")
        return {"inputs_embeds": flat.view_as(embeds)} | self.backbone.language_inputs(
            features, types == TokenType.VISUAL
        )

    def _text_loss(self, hidden: Tensor, places: Places, divisor: Tensor | int | None) -> dict[str, Tensor]:
        logits = self.lm_head(hidden.flatten(0, 1)[places.labelled.to(hidden.device)])
        total = F.cross_entropy(logits.float(), places.targets.to(logits.device), reduction="sum")
        return {"logits": logits, "text_loss": _mean(total, len(logits) if divisor is None else divisor)}

    def _dense_losses(self, outputs: Any, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        losses = {}
        if "depth_labels" in labels:
            predicted = self.depth_head(outputs.hidden_states, labels["cells"])
            losses["depth_loss"] = depth_loss(predicted, labels["depth_labels"])
        if "motion_labels" in labels:
            predicted = self.motion_probe(outputs.last_hidden_state).flatten(0, 1)[labels["motion_tokens"]]
            losses["motion_loss"] = motion_loss(predicted, labels["motion_labels"])
        return {name: (by_frame * labels["weights"]).sum() for name, by_frame in losses.items()}

    def _pose_loss(
        self,
        encodings: Tensor,
        labels: Tensor,
        pose_mask: Tensor | None,
        fov_mask: Tensor | None,
        is_metric: Tensor | None,
        weights: Tensor | None,
        divisor: Tensor | int | None,
    ) -> dict[str, Tensor]:
        if labels.shape != encodings.shape[1:]:
            raise ValueError(
                f"pose_labels has shape {tuple(labels.shape)}, but should have {tuple(encodings.shape[1:])}."
            )
        if is_metric is None:
            raise ValueError("pose_labels needs is_metric, one flag for each video: scale is never assumed.")
        settings = PoseLossSettings(**self.config.pose_loss)
        pose_mask = labels[..., :7].isfinite().all(-1) if pose_mask is None else pose_mask
        fov_mask = labels[..., 7:].isfinite().all(-1) if fov_mask is None else fov_mask
        parts = pose_loss_parts(encodings.to(labels.device), labels, pose_mask, fov_mask, is_metric, settings)
        weights = pose_mask.any(-1) * (1 if weights is None else weights)
        translation, rotation, fov = _mean(
            (parts * weights[:, None]).sum(0), weights.sum() if divisor is None else divisor
        )
        total = (
            settings.translation_weight * translation + settings.rotation_weight * rotation + settings.fov_weight * fov
        )
        return {"pose_loss": total, "translation_loss": translation, "rotation_loss": rotation, "fov_loss": fov}


def _mean(total: Tensor, count: Tensor | int) -> Tensor:
    return total / (count.to(total.device).clamp(min=1) if isinstance(count, Tensor) else max(count, 1))
