# Adds VLM-3R's questions (Table 2). UNVERIFIED: no real VLM-3R file has been read with this recipe. It expects rows
# like VSI-590K's, whose `video` starts with the scan's source and ends in its scene. Run it with --dry-run first.
extends: cambrian-p-7b-32f
datasets:
  - path: data/VSI-590K
    scans: &scans {scannet: data/scannet, scannetpp: data/scannetpp, arkitscenes: data/arkitscenes}
  - path: data/VLM-3R/train.json
    scans: *scans
