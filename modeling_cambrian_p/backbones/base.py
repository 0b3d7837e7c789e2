"""What a backbone family provides on the model's side: it encodes pixels, and numbers positions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoModel, Cache, PreTrainedModel

from ..configuration_cambrian_p import CambrianPConfig
from .layout import Layout

PIXEL_INPUTS = (
    "pixel_values",
    "pixel_attention_mask",
    "image_grid_thw",
    "image_kinds",
    "image_sizes",
    "image_position_ids",
)
# LLaVA's checkpoints, and those that follow them, have the language model's own head and no `model.` in front.
LLAVA_KEY_MAPPING = {
    r"^language_model\.lm_head\.": "lm_head.",
    r"^language_model\.model\.": "model.language_model.",
    r"^vision_tower\.(?:vision_model\.)?": "model.vision_tower.",
    r"^multi_modal_projector\.": "model.multi_modal_projector.",
    r"^image_newline": "model.image_newline",
}
PATCHES_AT_ONCE = {"cpu": 1024, "gpu": 32768}  # through the tower


class Tokens(NamedTuple):
    """The positions of one forward pass, as they go into the language model."""

    ids: Tensor | None
    types: Tensor
    embeds: Tensor  # with the visual features and the camera tokens filled in
    features: Tensor | None
    attention_mask: Tensor | None
    cache: Cache | None


class Backbone:
    name = ""  # as people know it
    layout: type[Layout]
    # The names of modules in upstream's model.
    language = "language_model"
    vision: str
    projector: tuple[str, ...]
    unused: tuple[str, ...] = ()
    unsplittable: tuple[str, ...] = ()  # classes that fail when spread over devices, though upstream does not say so
    ignored_tensors: tuple[str, ...] = ()  # patterns of those in stock checkpoints that upstream's model lacks too
    key_mapping: dict[str, str] | None = None  # from the tensor names in stock checkpoints

    def __init__(self, config: CambrianPConfig) -> None:
        self.config = config.vlm_config
        self.pooled_side = config.pooled_side

    def build(self) -> PreTrainedModel:
        return AutoModel.from_config(self.config)

    def encode(self, model: PreTrainedModel, pixel_values: Tensor, **layout: Tensor) -> Tensor:
        """Features `(visual tokens, levels, hidden)`. Level 0 is the input embedding; others join later layers."""
        raise NotImplementedError

    def blank(self) -> dict[str, Tensor]:
        """The smallest input that uses every visual weight."""
        size = side_of(self.config.vision_config.image_size)
        return {"pixel_values": torch.ones(1, 3, size, size)}

    def positions(
        self, model: PreTrainedModel, token_types: Tensor, attention_mask: Tensor, grids: Tensor | None
    ) -> Tensor:
        return (attention_mask.long().cumsum(-1) - 1).clamp(min=0)

    @property
    def has_plain_attention(self) -> bool:
        """Whether every layer attends to all earlier tokens, as one mask says. Only then can rows share a sequence, and
        only then does cropping the KV cache undo a pass. A recurrent layer or a sliding window rules both out.
        """
        text = self.config.get_text_config().to_dict()
        return not text.get("use_sliding_window") and set(text.get("layer_types") or ()) <= {"full_attention"}

    def language_inputs(self, model: PreTrainedModel, tokens: Tokens) -> dict[str, Any]:
        """The family's own arguments for the language model. They may replace `inputs_embeds` and `attention_mask`."""
        return {}

    def finish_logits(self, logits: Tensor) -> Tensor:
        return logits

    def _by_chunks(self, tower: Callable[[Tensor], Tensor], tiles: Tensor) -> Tensor:
        patches = tiles[0, 0].numel() // side_of(self.config.vision_config.patch_size) ** 2
        chunks = tiles.split(chunk_size(len(tiles), patches, tiles.device))
        # With channels last, each patch's features are contiguous. Otherwise every residual sum would transpose them.
        return torch.cat([tower(chunk.contiguous(memory_format=torch.channels_last)) for chunk in chunks])


def is_training_distributed() -> bool:
    """Whether other ranks may be sharing weights or gradients with this one.

    Ranks then synchronise at every module, so all must call the same modules in the same order, whatever their
    batches hold. In inference, each process has a model of its own.
    """
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return is_distributed and not torch.is_inference_mode_enabled()


def chunk_size(items: int, patches_each: int, device: torch.device) -> int:
    """How many frames go through the tower at once. Small chunks bound the memory, and fit a CPU's cache."""
    if is_training_distributed():
        return items
    return max(1, PATCHES_AT_ONCE["cpu" if device.type == "cpu" else "gpu"] // patches_each)


def side_of(size: int | Sequence[int]) -> int:
    """Some configurations give a square's size as a pair."""
    return size if isinstance(size, int) else size[0]
