"""The camera head (paper, Section 3.1): attention across a video's frames, refining its guess over several passes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache

from .configuration_cambrian_p import CambrianPConfig

ENCODING_SIZE = 9


class PoseMLP(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(input_size, hidden_size)
        self.fc2 = nn.Linear(hidden_size, output_size)

    def forward(self, states: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(states)))


class PoseBlock(nn.Module):
    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out_proj = nn.Linear(width, width)
        self.attention_scale = nn.Parameter(torch.empty(width))
        self.norm2 = nn.LayerNorm(width)
        self.mlp = PoseMLP(width, 4 * width, width)
        self.mlp_scale = nn.Parameter(torch.empty(width))

    def forward(self, states: Tensor, visible: Tensor | None, cache: Cache | None, slot: int) -> Tensor:
        query, key, value = self.qkv(self.norm1(states)).unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            key, value = cache.update(key, value, slot)
        attended = F.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)
        states = states + self.attention_scale * self.out_proj(attended)
        return states + self.mlp_scale * self.mlp(self.norm2(states))


class PoseHead(nn.Module):
    def __init__(self, config: CambrianPConfig) -> None:
        super().__init__()
        width = config.pose_hidden_size
        assert width is not None
        self.num_passes, self.causal = config.pose_num_passes, config.pose_causal
        self.projector = nn.Linear(config.get_text_config().hidden_size, width)
        self.input_norm = nn.LayerNorm(width)
        self.initial_pose = nn.Parameter(torch.empty(1, 1, ENCODING_SIZE))
        self.pose_embedding = nn.Linear(ENCODING_SIZE, width)
        self.modulation = nn.Linear(width, 3 * width)
        self.blocks = nn.ModuleList(PoseBlock(width, config.pose_num_heads) for _ in range(config.pose_num_layers))
        self.output_norm = nn.LayerNorm(width)
        self.output = PoseMLP(width, width // 2, ENCODING_SIZE)

    def forward(self, camera_states: Tensor, present: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        """Predict a pose for each frame.

        Args:
            camera_states: The language model's output at the camera tokens, `(videos, frames, hidden)`.
            present: False at the padding that ends shorter videos, `(videos, frames)`.
            cache: For a causal head, the earlier frames' keys and values, one slot for each pass and block.

        Returns:
            Float32 encodings `(passes, videos, frames, 9)`. The last pass is the prediction.
        """
        visible = None
        if self.causal:
            frames, past = camera_states.shape[1], 0 if cache is None else cache.get_seq_length()
            visible = torch.ones(frames, past + frames, dtype=torch.bool, device=camera_states.device).tril(past)
        elif present is not None:
            visible = present[:, None, None, :]

        tokens = self.input_norm(self.projector(camera_states.to(self.initial_pose.dtype)))
        normalised = F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6)
        previous: Tensor = self.initial_pose
        estimate = torch.zeros((), device=tokens.device)
        passes = []
        for step in range(self.num_passes):
            shift, scale, gate = self.modulation(F.silu(self.pose_embedding(previous))).chunk(3, -1)
            states = tokens + gate * (normalised * (1 + scale) + shift)
            for depth, block in enumerate(self.blocks):
                states = block(states, visible, cache, step * len(self.blocks) + depth)
            estimate = estimate + self.output(self.output_norm(states)).float()
            passes.append(torch.cat([estimate[..., :7], estimate[..., 7:].relu()], -1))
            previous = estimate.detach().to(self.initial_pose.dtype)
        return torch.stack(passes)
