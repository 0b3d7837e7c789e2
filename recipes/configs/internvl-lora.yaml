# Adds pose to InternVL with LoRA, on one GPU. A frame has 256 tokens, at the tower's own size.
extends: qwen2.5-vl-lora
model_name_or_path: OpenGVLab/InternVL3_5-4B-HF
frame_size: null
