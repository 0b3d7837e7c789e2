"""Opening a million rows for training, in each storage. Each is read by a new process, for its peak memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from datasets import Dataset
from timing import row

ROWS = 1_000_000
ASKED, TOLD = "Which way did the camera turn, and how far did it move?", "Left."
OPEN = """
import sys, time
from cambrian_p import CambrianPTrainingConfig
from cambrian_p.recipes.training.trainer import training_rows
start = time.perf_counter()
mixture, _ = training_rows(CambrianPTrainingConfig("unused", datasets=sys.argv[1:], pose_loss_weight=0))
peak_kb = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(len(mixture.table), time.perf_counter() - start, int(peak_kb) / 1e6)
"""


def chat(question: object, answer: object = TOLD) -> list[dict]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def write(path: Path) -> str:
    """Returns whose form the rows have."""
    videos = [f"{number // 20}.mp4" for number in range(ROWS)]
    if path.suffix == ".jsonl":
        rows = ({"video": video, "poses": video + ".tum", "messages": chat(ASKED)} for video in videos)
        path.write_text("".join(json.dumps(one) + "\n" for one in rows))
        return "ours"
    if path.suffix == ".json":
        path.write_text(json.dumps([{"videos": [video], "messages": chat("<video>" + ASKED)} for video in videos]))
        return "LLaMA-Factory's"
    if path.suffix == ".csv":
        pd.DataFrame({"video_path": videos, "question": ASKED, "answer": TOLD}).to_csv(path, index=False)
        return "questions and answers"
    turns = chat([{"type": "video"}, {"type": "text", "text": ASKED}], [{"type": "text", "text": TOLD}])
    dataset = Dataset.from_dict({"videos": [[video] for video in videos], "messages": [turns] * ROWS})
    (dataset.to_parquet if path.suffix == ".parquet" else dataset.save_to_disk)(path)
    return "TRL's"


for storage, name in {
    "JSON Lines": "rows.jsonl",
    "a JSON list": "rows.json",
    "CSV": "rows.csv",
    "Parquet": "rows.parquet",
    "`save_to_disk`": "rows",
}.items():
    with tempfile.TemporaryDirectory() as folder:
        form = write(path := Path(folder, name))
        count, seconds, peak = map(float, subprocess.check_output([sys.executable, "-c", OPEN, path]).split()[-3:])
        assert count == ROWS
        row(f"Opening a million rows: {form}, in {storage}", f"{seconds:.0f} s, {peak:.2f} GB")
