"""Importing this module registers our classes with transformers' Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoProcessor

from .modeling_cambrian_p.configuration_cambrian_p import CambrianPConfig, ReleasedBaseConfig, ReleasedConfig
from .modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from .processing.processing_cambrian_p import CambrianPProcessor

for config_class in (CambrianPConfig, ReleasedConfig, ReleasedBaseConfig):
    AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
for auto_class in (AutoModel, AutoModelForImageTextToText):
    auto_class.register(CambrianPConfig, CambrianPForConditionalGeneration, exist_ok=True)
AutoProcessor.register(CambrianPConfig, CambrianPProcessor, exist_ok=True)
