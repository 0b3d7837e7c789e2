"""Finding the poses of QA rows that were published without them."""

import os
from pathlib import Path

from .manifest import Row
from .readers.common import first_existing

SCAN_SOURCES = {
    "scannet": "scannet",
    "scannetpp": "scannetpp",
    "scannetppv2": "scannetpp",
    "arkitscenes": "arkitscenes",
}
_SPLITS = ("", "scans_train", "scans", "scans_test", "data", "Training", "Validation", "raw/Training", "raw/Validation")


class PoseJoin:
    """
    Args:
        scans: The folder of each of `scannet`, `scannetpp` and `arkitscenes`. A row's video names its scene.
        pseudo_poses: Cambrian-P-Data, unpacked, or any folder of ViPE results.
    """

    def __init__(self, scans: dict[str, str], pseudo_poses: str | None) -> None:
        if unknown := scans.keys() - SCAN_SOURCES.keys():
            raise ValueError(f"Unknown scans {', '.join(unknown)}; the keys are scannet, scannetpp and arkitscenes.")
        self.scans = {SCAN_SOURCES[name]: _folder(path) for name, path in scans.items()}
        self.scenes: dict[tuple[str, str], Path | None] = {}
        self.pseudo_poses: dict[tuple[str | None, str], str] = {}
        for file in sorted(_folder(pseudo_poses).glob("**/pose/*.npz")) if pseudo_poses else ():
            # Stems repeat across sources, so the source is part of the key wherever the path has one.
            shards = [position for position, part in enumerate(file.parts[:-3]) if part.startswith("result_")]
            self.pseudo_poses[file.parts[shards[-1] + 1].lower() if shards else None, file.stem] = str(file)

    def add_poses(self, row: Row) -> bool:
        """Returns False if the row should have had a scan and has none."""
        is_one_file = "video" in row and "frame_files" not in row and "more_videos" not in row
        if "poses" in row or not is_one_file or not (self.scans or self.pseudo_poses):
            return True
        source, stem = row["source"].lower(), os.path.splitext(os.path.basename(row["video"]))[0]
        if (scan := SCAN_SOURCES.get(source)) in self.scans:
            if (scan, stem) not in self.scenes:
                self.scenes[scan, stem] = first_existing(self.scans[scan], *(os.path.join(s, stem) for s in _SPLITS))
            if scene := self.scenes[scan, stem]:  # frames come from the scan: the video's may be numbered otherwise
                row["video"] = row["poses"] = str(scene)
            return scene is not None
        if poses := self.pseudo_poses.get((source, stem)) or self.pseudo_poses.get((None, stem)):
            row["poses"] = poses
        return True


def _folder(path: str) -> Path:
    if not (folder := Path(path).expanduser().absolute()).is_dir():
        raise FileNotFoundError(f"{path}: no such folder of poses; correct the recipe's scans or pseudo_poses.")
    return folder
