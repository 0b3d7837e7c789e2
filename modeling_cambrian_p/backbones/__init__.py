"""The backbone families. A family holds no weights: it works on upstream's model, which our model owns."""

from .qwen_vl import Qwen3VL, QwenVL
from .siglip_qwen import SiglipQwen
from .smolvlm import SmolVLM

BACKBONES = {"llava_onevision": SiglipQwen, "smolvlm": SmolVLM, "qwen2_5_vl": QwenVL, "qwen3_vl": Qwen3VL}
STOCK_TYPES = ("smolvlm", "qwen2_5_vl", "qwen3_vl")
