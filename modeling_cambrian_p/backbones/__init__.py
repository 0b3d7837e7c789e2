"""The backbone families. A family holds no weights: it works on upstream's model, which our model owns."""

from .base import Backbone
from .gemma import Gemma4, Gemma4Unified
from .internvl import InternVL
from .llava_onevision import LlavaOnevision
from .qwen_vl import Qwen3VL, Qwen35, QwenVL
from .siglip_qwen import SiglipQwen
from .smolvlm import SmolVLM

# By the `model_type` of a stock checkpoint.
STOCK_BACKBONES: dict[str, type[Backbone]] = {
    "smolvlm": SmolVLM,
    "qwen2_5_vl": QwenVL,
    "qwen3_vl": Qwen3VL,
    "qwen3_vl_moe": Qwen3VL,
    "qwen3_5": Qwen35,
    "qwen3_5_moe": Qwen35,
    "internvl": InternVL,
    "llava_onevision": LlavaOnevision,
    "gemma4": Gemma4,
    "gemma4_unified": Gemma4Unified,
}
# By `CambrianPConfig.family`. Saved checkpoints already use the name `llava_onevision` for the released family.
RELEASED_FAMILY, STOCK_ONEVISION = "llava_onevision", "llava_onevision_stock"
BACKBONES = STOCK_BACKBONES | {RELEASED_FAMILY: SiglipQwen, STOCK_ONEVISION: LlavaOnevision}
