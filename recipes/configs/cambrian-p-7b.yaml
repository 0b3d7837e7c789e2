# The released Cambrian-P-7B: VSI-590K, with poses from the three sets of scans. 64 GPUs x 4 rows make its batch of 256.
model_name_or_path: nyu-visionx/Cambrian-S-7B-S3
datasets:
  - path: data/VSI-590K
    scans: {scannet: data/scannet, scannetpp: data/scannetpp, arkitscenes: data/arkitscenes}
num_frames: 128
model_settings: {pooled_side: 8, pose_hidden_size: 2048, pose_causal: false}

interleave_ratio: 1  # beta
jitter: 0.005  # alpha
pose_loss_weight: 0.2  # lambda

# Where the release differs from the paper. Remove these three keys for the paper's loss, in metres.
pose_loss:
  translation_weight: 5
  rotation_weight: 5
  fov_weight: 2.5
  average_components: true
  pass_decay: 0.6
  error_cap: 100
  divide_by_mean_step: false
  align_scale: false
normalize_by_depth: true
camera_tokens_without_poses: false

learning_rate: 1e-5
vision_learning_rate: 2e-6
pose_learning_rate: 1e-4
lr_scheduler_type: cosine
warmup_steps: 0.03
num_train_epochs: 1
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
dataloader_num_workers: 6
save_steps: 500
save_total_limit: 2
