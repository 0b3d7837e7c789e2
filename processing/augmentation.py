"""Augmentation of pose-only samples (paper, Section 3.3). Every draw comes from the generator passed in."""

from dataclasses import dataclass

import numpy as np
import torch
from torchvision.transforms.v2 import functional as transforms


@dataclass(frozen=True)
class Augmentation:
    """One draw serves a whole clip, as one camera filmed it."""

    color_probability: float = 0.9
    brightness: float = 0.5
    contrast: float = 0.5
    saturation: float = 0.5
    hue: float = 0.1
    grayscale_probability: float = 0.05
    blur_probability: float = 0.05
    max_zoom: float = 1.3
    max_side_trim: float = 0.2  # the share that may come off each axis before the zoom, which changes the aspect

    def draw_crop(self, rng: np.random.Generator) -> np.ndarray:
        """The share of the height and of the width to keep."""
        trim = rng.uniform(-self.max_side_trim, self.max_side_trim, 2).clip(min=0)
        zoom = 1 + (self.max_zoom - 1) * rng.triangular(0, 0, 1)
        return (1 - trim) / zoom

    def recolor(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(frames, height, width, 3)`, uint8."""
        frames = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        if rng.random() < self.color_probability:
            steps = [
                (transforms.adjust_brightness, 1, self.brightness),
                (transforms.adjust_contrast, 1, self.contrast),
                (transforms.adjust_saturation, 1, self.saturation),
                (transforms.adjust_hue, 0, self.hue),
            ]
            for position in rng.permutation(len(steps)):
                adjust, neutral, reach = steps[position]
                if reach:
                    amount = rng.uniform(neutral - reach, neutral + reach)
                    # A few frames at a time stay in the processor's cache.
                    chunks = frames.split(max(1, 400_000 // frames[0].numel()))
                    frames = torch.cat([adjust(chunk, amount) for chunk in chunks])
        if rng.random() < self.grayscale_probability:
            frames = transforms.rgb_to_grayscale(frames, num_output_channels=3)
        if rng.random() < self.blur_probability:
            frames = transforms.gaussian_blur(frames, [5, 5], [rng.uniform(0.1, 1.0)] * 2)
        return frames.permute(0, 2, 3, 1).numpy()
