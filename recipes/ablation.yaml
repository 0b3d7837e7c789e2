# One run of benchmarks/ablations.py: nano, shorter, and on few rooms, so that there is something to memorise.
# The motion warm-up counts as part of pose supervision, so the runs without poses turn it off too.
extends: nano
datasets:
  - rooms: {count: 3000, size_hw: [96, 96], seconds: 1.4, fps: 150}
    sampling: {video_probability: 1.0, fixed_probability: 0.6, min_interval: 12, max_interval: 30}
motion_only_until: 0.1
motion_loss_until: 0.8
lr_scheduler_kwargs: {num_decay_steps: 2000, decay_type: linear}
max_steps: 3000
