# The same for Qwen3-VL.
extends: qwen2.5-vl-lora
model_name_or_path: Qwen/Qwen3-VL-8B-Instruct
frame_size: 256  # 64 tokens a frame
