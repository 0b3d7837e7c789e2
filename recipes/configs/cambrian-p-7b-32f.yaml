# 32 frames of 196 tokens, the setting of the paper's ablations. The authors published no script for this variant.
extends: cambrian-p-7b
num_frames: 32
model_settings: {pooled_side: 14, pose_hidden_size: 2048, pose_causal: false}
