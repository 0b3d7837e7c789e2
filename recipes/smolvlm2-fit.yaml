# Fits SmolVLM2-256M to one posed video in minutes, to show that your poses and conventions are right. The model
# memorises that video's frames; it learns nothing about others. The manifest's row needs both poses and messages.
extends: smolvlm2-cpu
interleave_ratio: 0
jitter: 0
max_steps: 120
save_strategy: "no"
