"""`eval trajectory`, `eval pose`, `eval qa`, `eval score` and `eval compare`."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..inference.defaults import ASK_MODEL, LMMS_TASKS, POSE_BENCHMARK_MODEL, SPATIAL_BENCHMARKS
from ..processing.files.text import format_table
from .options import Commands, add_model_options, import_inference, model_options, positive


def add_commands(commands: Commands) -> None:
    command = commands.add_parser("eval", help="score paths and answers")
    actions = command.add_subparsers(required=True, metavar="ACTION")
    paths = actions.add_parser("trajectory", help="ATE and RPE between two trajectory files")
    paths.add_argument("reference", type=Path)
    paths.add_argument("estimate", type=Path)
    paths.add_argument("--max-gap", type=float, default=0.01, metavar="S", help="between matched times (default: 0.01)")
    paths.add_argument("--offset", type=float, default=0.0, metavar="S", help="added to the estimate's times")

    pose = actions.add_parser("pose", help="run a model over a pose benchmark")
    pose.add_argument("protocol", choices=("scannet", "tum", "sintel", "any"), help="any: whatever train reads")
    pose.add_argument("data", type=Path, help="the raw download, or MonST3R's prepared folder")
    pose.add_argument("--stride", type=positive, help="default: the protocol's")
    pose.add_argument("--no-refine", dest="refine", action="store_false", help="leave out the refined row")

    qa = actions.add_parser("qa", help="run a model over a QA benchmark or a manifest")
    qa.add_argument("benchmark", help=f"{', '.join((*SPATIAL_BENCHMARKS, *LMMS_TASKS))}, or your own data set")
    qa.add_argument("--data", type=Path, metavar="DIR", help="a local copy of the benchmark, or a manifest's media")
    qa.add_argument("--revision", help="of the benchmark on the Hub: a commit or a branch (default: the newest)")
    qa.add_argument("--config", help="for example debiased, for vsibench, or 32_frame, for revsi")
    qa.add_argument("--split", help="of your own data set, if it has several (default: test, or else validation)")
    qa.add_argument("--limit", type=positive, metavar="N", help="only the first N questions")
    qa.add_argument("--max-new-tokens", type=positive, metavar="K", help="default: the protocol's")
    qa.add_argument("--no-camera-tokens", dest="camera_tokens", action="store_false")

    score = actions.add_parser("score", help="score a file of predictions")
    score.add_argument("benchmark", choices=SPATIAL_BENCHMARKS)
    score.add_argument("predictions", type=Path, help="JSON Lines of question_type, ground_truth and prediction")

    compare = actions.add_parser("compare", help="the difference between two results files, with a paired interval")
    compare.add_argument("first", type=Path)
    compare.add_argument("second", type=Path)

    for parser, model in ((pose, POSE_BENCHMARK_MODEL), (qa, ASK_MODEL)):
        add_model_options(parser, model)
        parser.add_argument("--frames", type=positive, metavar="N", help="default: the protocol's")
        parser.add_argument("--fit", choices=("stretch", "crop", "pad"), help="default: the protocol's")
        parser.add_argument("--out", type=Path, metavar="FILE", help="default: a free name in results/")
    for parser in (paths, pose):
        parser.add_argument("--se3", action="store_true", help="align without scale")
        parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the aligned path over the truth")
    runs = {paths: run_trajectory, pose: run_pose, qa: run_qa, score: run_score, compare: run_compare}
    for parser, run in runs.items():
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.set_defaults(run=run)


def run_trajectory(args: argparse.Namespace) -> None:
    from ..eval.pose.file_comparison import matched_files
    from ..eval.pose_metrics import compare_poses
    from ..processing.files.outputs import check_picture
    from ..processing.geometry.alignment import align

    if args.plot:
        check_picture(args.plot)
    truth, path = matched_files(args.reference, args.estimate, args.max_gap, args.offset)
    poses = truth.world_from_camera, path.world_from_camera, not args.se3
    errors = vars(compare_poses(*poses))
    if args.plot:
        aligned = replace(path, world_from_camera=align(*poses)[0], is_metric=truth.is_metric)
        aligned.plot(args.plot, reference=truth, title=args.estimate.name)
    lines = (f"{name:12} {value:{'.6g' if isinstance(value, float) else ''}}" for name, value in errors.items())
    print(json.dumps(errors) if args.json else "\n".join(lines))


def run_pose(args: argparse.Namespace) -> None:
    import_inference()
    from ..eval.pose.benchmark import METRICS, evaluate_poses

    method = args.frames, args.stride, args.fit, not args.se3, args.refine
    inputs = args.protocol, args.data, args.model
    path, settings, figures = evaluate_poses(*inputs, *method, args.out, args.plot, **model_options(args))
    print(f"Wrote {path}", file=sys.stderr)
    if args.json:
        return _show(figures, as_json=True)
    rows = [[method, *(f"{means[metric]:.3f}" for metric in METRICS)] for method, means in figures["means"].items()]
    title = f"{len(figures['sequences'])} sequences, {settings['protocol']['alignment']}"
    print(format_table([title, *METRICS.values()], rows))
    for reason in dict.fromkeys(figures["left_out"].values()):
        print(f"Left out ({reason}): {', '.join(name for name, why in figures['left_out'].items() if why == reason)}")


def run_qa(args: argparse.Namespace) -> None:
    import_inference()
    from ..eval.qa_run import evaluate_qa

    names = ("data", "config", "split", "revision", "limit", "fit", "camera_tokens", "max_new_tokens", "out")
    options = {name: getattr(args, name) for name in names} | model_options(args)
    if (run := evaluate_qa(args.benchmark, args.model, num_frames=args.frames, **options)) is None:
        return
    print(f"Wrote {run.path}", file=sys.stderr)
    _show(run.figures, args.json)
    if not args.json:  # each of these moves a score
        protocol, form = run.settings["protocol"], run.settings["frames_as"]
        cameras = "with" if protocol["camera_tokens"] else "without"
        print(f"{protocol['frames']} frames as {form}, fit {protocol['fit']}, {cameras} camera tokens")


def run_score(args: argparse.Namespace) -> None:
    from ..eval.qa.questions import score_file
    from ..eval.qa.spatial_benchmarks import summarise

    _show(summarise(args.benchmark, score_file(args.benchmark, args.predictions)), args.json)


def _show(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps({key: value for key, value in figures.items() if key != "items"}))
    if figures["overall"] is None:
        return print(f"This set has no labels. Submit {figures['submission']} to the benchmark's server for a score.")
    scores = {key: figures[key] for key in ("overall", "overall_by_column") if key in figures} | figures["parts"]
    print(format_table(list(scores), [[f"{score:.1f}" for score in scores.values()]]))
    notes = [f"{figures['questions']} questions"]
    if "unparsable" in figures:
        notes.append(f"{figures['unparsable']} unparsable answers")
    if figures["interval"]:
        notes.append("95% interval over videos: {:.1f} to {:.1f}".format(*figures["interval"]))
    print("; ".join(notes))
    for kind, bands in figures.get("by_distance", {}).items():
        print(f"{kind}: " + ", ".join(f"{band} {one['score']:.1f} ({one['questions']})" for band, one in bands.items()))


def run_compare(args: argparse.Namespace) -> None:
    from ..eval.comparison import compare_results

    figures = compare_results(args.first, args.second)
    if args.json:
        return print(json.dumps(figures))
    print("{first:.4g} -> {second:.4g}: {difference:+.4g} on {items} shared items".format(**figures))
    if figures["interval"]:
        print("Paired 95% interval over videos: {:+.4g} to {:+.4g}".format(*figures["interval"]))
    for key in figures["differences"]:
        print(f"The runs differ in {key}")
