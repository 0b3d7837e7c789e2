# One run of benchmarks/ablations.py: a smaller nano, from nothing, with the paper's loss alone and no warm-up.
# The rooms are few, so that there is something to memorise.
extends: nano
from_scratch: {width: 128, layers: 3, heads: 4, vision_layers: 1, patch_size: 12, patches: 5, look_at_neighbours: true}
model_settings: {pose_num_layers: 1, pose_num_heads: 4, pose_num_passes: 1}
datasets:
  - rooms: {count: 1500, size_hw: [60, 60], seconds: 0.6, fps: 150}
    sampling: {video_probability: 1.0, fixed_probability: 0.6, min_interval: 12, max_interval: 30}
num_frames: 4
jitter: 0.035  # three frames of 91
motion_loss_weight: 0
pose_loss: {rotation_weight: 15, fov_weight: 1, min_step: 0.3}

lr_scheduler_type: linear
lr_scheduler_kwargs: {}
max_steps: 1200
dataloader_num_workers: 0
