"""Takes `vipe infer`'s arguments and writes its files. How many frames it gets decides what goes wrong."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

GOOD, HANGS, FAILS, KILLS_WORKER, LOSES_TRACK = 10, 11, 12, 13, 14


def infer(folder):
    """`folder` gets a line for each call. While it holds a file named `mended`, nothing goes wrong."""
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["infer"])
    parser.add_argument("--image-dir", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--pipeline", choices=["default", "no_vda"])
    args = parser.parse_args()
    count, name = len(list(args.image_dir.glob("*.jpg"))), args.image_dir.name
    with (folder / "calls").open("a") as calls:
        print(count, os.getpid(), file=calls)
    fate = GOOD if (folder / "mended").exists() else count
    if fate == HANGS:
        time.sleep(600)
    if fate == FAILS:
        sys.exit("RuntimeError: CUDA out of memory")
    if fate == KILLS_WORKER:
        os.kill(os.getppid(), signal.SIGKILL)

    inds = np.delete(np.arange(count), 4)
    poses = np.tile(np.eye(4, dtype=np.float32), (len(inds), 1, 1))
    poses[:, 0, 3] = 5 + inds
    poses[6] *= np.nan if fate == LOSES_TRACK else 1
    for kind, data in (("pose", poses), ("intrinsics", np.tile([80.0, 80, 32, 24], (len(inds), 1)))):
        (args.output / kind).mkdir(parents=True)
        np.savez(args.output / kind / f"{name}.npz", data=data, inds=inds)
    (args.output / "intrinsics" / f"{name}_camera.txt").write_text("".join(f"{i}: PINHOLE\n" for i in inds))
