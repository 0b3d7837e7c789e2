# Adds pose to Qwen3.5 with LoRA, on one GPU. Its recurrent layers cannot take packed rows, so rows are padded.
extends: qwen2.5-vl-lora
model_name_or_path: Qwen/Qwen3.5-4B
frame_size: 256  # 64 tokens a frame
