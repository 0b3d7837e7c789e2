# The control: the same starting weights, seed, questions and frames, without camera tokens or a pose loss.
extends: cambrian-p-7b
pose_loss_weight: 0
