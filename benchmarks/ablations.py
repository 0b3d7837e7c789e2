"""The paper's Tables 8, 10 and 11 in miniature. Run it again to go on after an interruption.

python benchmarks/ablations.py [--out runs/ablations] [--key value ...]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from room_scores import score_rooms

from cambrian_p import CambrianP
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.files.text import write_text
from cambrian_p.recipes.train import load_recipe, train

NO_POSE = ["--pose_loss_weight=0", "--motion_loss_weight=0"]
CAMERAS_OFF = "pose, camera tokens off at inference"
# Each variant's overrides, and how many seeds it gets.
VARIANTS = {
    "pose": ([], 3),
    "no pose": (NO_POSE, 3),
    "pose, no interleaving": (["--interleave_ratio=0"], 1),
    "pose, no jitter": (["--jitter=0"], 1),
    "depth": ([*NO_POSE, "--depth_loss_weight=1"], 1),
    "pose and depth": (["--depth_loss_weight=1"], 1),
}


def run(name: str, seed: int, out: Path, overrides: list[str], count: int) -> dict:
    folder = out / f"{name.replace(',', '').replace(' ', '-')}-{seed}"
    if not (scores := folder / "scores.json").exists():
        overrides = [*overrides, *VARIANTS[name][0], f"--seed={seed}", f"--output_dir={folder}"]
        train("ablation", overrides)
        settings = load_recipe("ablation", overrides)[0].datasets[0]["rooms"]
        rooms = [Room("test", number, seconds=settings["seconds"]) for number in range(count)]
        model = CambrianP.from_pretrained(folder)
        results = {name: score_rooms(model, rooms)}
        if name == "pose":
            results[CAMERAS_OFF] = score_rooms(model, rooms, camera_tokens=False)
        write_text(scores, json.dumps(results))
    return json.loads(scores.read_text())


def figures(result: dict, column: str = "score") -> list[float]:
    def mean(prefix: str) -> float:
        kinds = [kind for name, kind in result["questions"].items() if name.startswith(prefix)]
        return (
            np.average([kind[column] for kind in kinds], weights=[kind["count"] for kind in kinds]) if kinds else np.nan
        )

    poses = (
        result["poses"] if column == "score" and result["poses"] else {"rotation_ratio": np.nan, "ate_ratio": np.nan}
    )
    return [mean("camera_turn"), mean("camera_movement"), mean("obj"), poses["rotation_ratio"], poses["ate_ratio"]]


def row(name: str, runs: list[list[float]]) -> str:
    cells = []
    for values, digits in zip(np.transpose(runs), (1, 1, 1, 2, 2), strict=True):
        spread = f" ({values.min():.{digits}f} to {values.max():.{digits}f})" if len(values) > 1 else ""
        cells.append("" if np.isnan(values).any() else f"{values.mean():.{digits}f}{spread}")
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--test-rooms", type=int, default=400)
    args, overrides = parser.parse_known_args()
    results: dict[str, list[dict]] = {}
    for name, (_, seeds) in VARIANTS.items():
        for seed in range(seeds):
            for label, result in run(name, seed, args.out, overrides, args.test_rooms).items():
                results.setdefault(label, []).append(result)
    print("| Training | Turn | Movement | Objects | Rotation error over no motion | ATE over a straight line |")
    print("|---" * 6 + "|")
    print(*(row(name, [figures(one) for one in runs]) for name, runs in results.items()), sep="\n")
    print(row("the best fixed answer", [figures(results["pose"][0], "fixed_answer")]))


if __name__ == "__main__":
    main()
