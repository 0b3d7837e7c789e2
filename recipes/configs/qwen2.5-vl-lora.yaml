# Adds pose to Qwen2.5-VL on one GPU, with the paper's loss and a causal head. For QLoRA, add --load_in_4bit true.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
datasets:
  - path: manifest.jsonl
num_frames: 32
frame_size: 224  # 64 tokens a frame

use_peft: true
learning_rate: 1e-4
lr_scheduler_type: cosine
warmup_steps: 0.03
num_train_epochs: 1
gradient_accumulation_steps: 8
dataloader_num_workers: 4
save_steps: 200
save_total_limit: 2
