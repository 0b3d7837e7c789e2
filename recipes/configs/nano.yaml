# The embedded model, from nothing, on generated rooms alone.
from_scratch: {width: 128, layers: 5, heads: 4, vision_layers: 1, patch_size: 12, patches: 6, look_at_neighbours: true}
model_settings: {pose_num_layers: 2, pose_num_heads: 4, pose_num_passes: 1}
datasets:
  - rooms: {count: 60000, size_hw: [96, 96], fps: 150}  # 211 frames, enough for the jitter to be above zero
    sampling: {video_probability: 1.0, fixed_probability: 0.6, min_interval: 12, max_interval: 30}
claims_metres: false  # the size of generated rooms does not carry over to real ones
num_frames: 8
fit: crop
pose_fit: crop
augmentation: {hue: 0, brightness: 0.3, color_probability: 0.5, blur_probability: 0.2, max_zoom: 1.05, max_side_trim: 0}

# The warm-up: every token also predicts its own motion. After it, only the paper's loss is left.
motion_loss_weight: 2.0
motion_only_until: 0.04
motion_loss_until: 0.92
pose_loss_weight: 0.2
pose_loss: {rotation_weight: 15, fov_weight: 3, min_step: 0.15}

muon: true
learning_rate: 3e-3
vision_learning_rate: 3e-3
pose_learning_rate: 1e-3
weight_decay: 0.02
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 6500, decay_type: linear}
warmup_steps: 30
max_steps: 9000
per_device_train_batch_size: 12
dataloader_num_workers: 1
bf16: auto
activation_checkpointing: false
logging_steps: 100
save_steps: 500
save_total_limit: 2
