"""Visual features of frames already seen, for runs in which the tower and the projector are frozen."""

from typing import Any

import torch
from torch import Tensor

from ...modeling_cambrian_p.backbones.base import PIXEL_INPUTS
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration


class FeatureCache:
    """Keeps the first frames that it meets, in main memory, until it is full."""

    def __init__(self, model: CambrianPForConditionalGeneration, max_bytes: float) -> None:
        self.model, self.free = model, max_bytes
        self.features: dict[str, Tensor] = {}

    @torch.no_grad()
    def replace_pixels(self, inputs: dict[str, Any], keys: list[str]) -> None:
        pixels = inputs.pop("pixel_values")
        layout = {name: inputs[name] for name in PIXEL_INPUTS[1:] if name in inputs}
        if "image_grid_thw" in layout:
            frames = pixels.split(layout["image_grid_thw"].prod(-1).tolist())
        else:
            frames = (pixels[0] if pixels.ndim == 5 else pixels).split(1)  # SmolVLM has a batch of one in front
        features = []
        for position, (key, frame) in enumerate(zip(keys, frames, strict=True)):
            if (feature := self.features.get(key)) is None:
                feature = self.model.encode(frame, **{name: value[position, None] for name, value in layout.items()})
                if feature.nbytes <= self.free:
                    self.features[key] = feature.cpu()
                    self.free -= feature.nbytes
            features.append(feature.to(pixels.device))
        inputs["visual_features"] = torch.cat(features)
