# One run of benchmarks/ablations.py: a smaller nano, on few rooms, so that there is something to memorise.
# The motion warm-up counts as part of pose supervision, so the runs without poses turn it off too.
extends: nano
from_scratch: {width: 128, layers: 4, heads: 4, vision_layers: 1, patch_size: 16, patches: 3, look_at_neighbours: true}
datasets:
  - rooms: {count: 2000, size_hw: [64, 64], seconds: 1.4, fps: 150}
    sampling: {video_probability: 1.0, fixed_probability: 0.6, min_interval: 12, max_interval: 30}
motion_only_until: 0.1
motion_loss_until: 0.9
lr_scheduler_kwargs: {num_decay_steps: 1200, decay_type: linear}
max_steps: 1800
dataloader_num_workers: 0
