# Adds 590,000 general video rows, those with a pseudo-pose first (Section 4.3).
extends: cambrian-p-7b
datasets:
  - path: data/VSI-590K
    scans: {scannet: data/scannet, scannetpp: data/scannetpp, arkitscenes: data/arkitscenes}
  - path: data/Cambrian-S-3M
    pseudo_poses: data/Cambrian-P-Data
    sources: [Ego4d, favd, guiworld, k400_targz, k710, sharegpt4o, ssv2, star, tgif, timeit]
    skip_missing: true  # some of its media are separate downloads
    max_rows: 590000
    sampling: {max_interval: 50}
