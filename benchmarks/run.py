"""The table of docs/performance.md: python benchmarks/run.py [SECTION ...]. Run it on a quiet machine."""

import argparse
import subprocess
import sys
from pathlib import Path

SECTIONS = (
    "workload",
    "drift",
    "ask",
    "families",
    "evaluation",
    "training",
    "manifests",
    "video",
    "facade",
    "commands",
    "interfaces",
    "refinement",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
parser.add_argument(
    "--real-data", type=Path, metavar="DIR", help="third-party sequences; refinement runs only with them"
)
args = parser.parse_args()
print("| Job | Ours | Beside |\n|---|---|---|", flush=True)
for section in args.sections:
    if section != "refinement" or args.real_data:
        more = ["speed", args.real_data] if section == "refinement" else []
        subprocess.run([sys.executable, Path(__file__).with_name(f"{section}.py"), *more], check=True)
