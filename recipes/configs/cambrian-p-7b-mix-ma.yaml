# The variant behind the paper's pose results (Section 5.1). The authors published no script or scene list for it.
extends: cambrian-p-7b
datasets:
  - path: data/VSI-590K
    scans: {scannet: data/scannet, scannetpp: data/scannetpp, arkitscenes: data/arkitscenes}
  - path: data/mapanything  # every WAI scene below this folder
num_frames: 64
interleave_ratio: 20
pose_loss_weight: 0.5
