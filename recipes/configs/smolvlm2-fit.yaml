# Fits SmolVLM2-256M to one posed video in minutes, to show that your poses and conventions are right. The model
# memorises that video's frames; it learns nothing about others. The manifest's row needs both poses and messages.
extends: smolvlm2-cpu
interleave_ratio: 0
jitter: 0
learning_rate: 2e-5
pose_learning_rate: 2e-3
pose_loss: {translation_weight: 5}  # eight frames of a long walk are metres apart, and equation 4 divides by that
max_steps: 160
save_strategy: "no"
