"""The arguments of `ask` and `pose`."""

import argparse
from pathlib import Path

from ..inference.defaults import ASK_MODEL, MAX_NEW_TOKENS, POSE_MODEL
from .options import Commands, add_model_options, positive, seconds

LIVE = "; or live: - for a pipe, camera:0, or an rtsp:// or http:// address"
FORMATS = ".tum, .kitti, .json, .npz, .glb, transforms.json, or a folder for COLMAP"


def add_commands(commands: Commands) -> None:
    ask = commands.add_parser("ask", help="answer questions about a video")
    pose = commands.add_parser("pose", help="estimate a video's camera path")
    for parser, model in ((ask, ASK_MODEL), (pose, POSE_MODEL)):
        parser.add_argument("video", help="a video file or a folder of frames" + (LIVE if parser is pose else ""))
        add_model_options(parser, model)
        parser.add_argument("--fit", choices=("stretch", "crop", "pad"), help="default: as the model was trained")
        parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the path, for example to path.png")
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--no-refine", dest="refine", action="store_false", help="give the model's own path")
        parser.add_argument("--intrinsics", nargs="+", metavar="K", help="fx fy cx cy in pixels, or a text file")
        parser.add_argument("--distortion", nargs="+", metavar="D", help="OpenCV's k1 k2 p1 p2 k3, if known")
        parser.add_argument("--start", type=seconds, metavar="T", help="leave out what comes before: 90 or 1:30")
        parser.add_argument("--end", type=seconds, metavar="T", help="leave out what comes after")
        parser.add_argument("--frame-rate", type=float, metavar="R", help="frames a second of a folder of frames")
        parser.set_defaults(run=run)
    sampling = pose.add_mutually_exclusive_group()
    ask.add_argument("--frames", type=positive, metavar="N", help="evenly spread (default: as in training)")
    sampling.add_argument("--frames", type=positive, metavar="N", help="this many poses, evenly spread")
    sampling.add_argument("--fps", type=float, metavar="R", help="this many poses a second")
    sampling.add_argument("--all-frames", action="store_true", help="a pose for every frame (default when refining)")
    pose.add_argument("--no-cuts", dest="cuts", action="store_false", help="do not look for scene cuts")
    pose.add_argument("--stream", action="store_true", help="give each pose from the frames up to its own")
    ask.add_argument("questions", nargs="+", metavar="question")
    ask.add_argument("--max-new-tokens", type=positive, default=MAX_NEW_TOKENS, metavar="K")
    ask.add_argument("--poses", type=Path, dest="out", metavar="FILE", help=f"also save the path: {FORMATS}")
    pose.add_argument("--out", type=Path, metavar="FILE", help=f"{FORMATS} (default, or -: print TUM lines)")
    pose.add_argument("--scene", type=Path, metavar="DIR", help="write images, cameras and points for other tools")


def run(args: argparse.Namespace) -> None:
    from .infer_runs import run_ask, run_pose

    return run_ask(args) if "questions" in args else run_pose(args)
