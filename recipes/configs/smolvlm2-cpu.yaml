# Adds pose to SmolVLM2-256M with LoRA, on a CPU. The whole method, at a size to try on your own data:
#   cambrian-p train smolvlm2-cpu --datasets manifest.jsonl
model_name_or_path: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
datasets:
  - path: manifest.jsonl

use_peft: true
lora_r: 8
lora_alpha: 16
num_frames: 8
augmentation: false  # so that each frame goes through the frozen tower only once
bf16: auto
activation_checkpointing: false

learning_rate: 1e-4
pose_learning_rate: 5e-4
pose_loss_weight: 1.0
max_steps: 300
lr_scheduler_type: cosine
warmup_steps: 0.05
logging_steps: 20
save_steps: 100
save_total_limit: 1
