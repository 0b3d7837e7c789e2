"""`eval trajectory`, `eval pose`, `eval qa`, `eval score` and `eval compare`."""

import argparse
import json
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

from ..defaults import ASK_MODEL, LMMS_TASKS, POSE_BENCHMARK_MODEL, SPATIAL_BENCHMARKS, resolve
from .options import add_model_options, load_model, positive


def add_commands(commands: Any) -> None:
    actions = commands.add_parser("eval", help="score paths and answers").add_subparsers(
        required=True, metavar="ACTION"
    )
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
    qa.add_argument("benchmark", help=f"{', '.join((*SPATIAL_BENCHMARKS, *LMMS_TASKS))}, or a manifest's path")
    qa.add_argument("--data", type=Path, metavar="DIR", help="a local copy of the benchmark, or a manifest's media")
    qa.add_argument("--revision", help="of the benchmark on the Hub: a commit or a branch (default: the newest)")
    qa.add_argument("--config", help="for example debiased, for vsibench, or 32_frame, for revsi")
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
    from dataclasses import replace

    from ..eval.pose_metrics import align, compare_poses
    from ..eval.trajectories import matched_files
    from ..processing.outputs import check_picture

    if args.plot:
        check_picture(args.plot)
    truth, path = matched_files(args.reference, args.estimate, args.max_gap, args.offset)
    poses = truth.world_from_camera, path.world_from_camera, not args.se3
    errors = vars(compare_poses(*poses))
    if args.plot:
        aligned = replace(path, world_from_camera=align(*poses)[0], is_metric=truth.is_metric)
        aligned.plot(args.plot, reference=truth, title=args.estimate.name)
    lines = (
        f"{name:12} {value:.6g}" if isinstance(value, float) else f"{name:12} {value}" for name, value in errors.items()
    )
    print(json.dumps(errors) if args.json else "\n".join(lines))


def _start(args: argparse.Namespace, inputs: list[Path], num_frames: int | None = None) -> tuple[Any, dict[str, Any]]:
    """The model, and what a results file says of it."""
    from ..eval.destinations import check_results_file
    from ..eval.results import describe_model

    if args.out:
        check_results_file(args.out, inputs)
    model = load_model(args, num_frames)
    described = {"name": args.model, **describe_model(str(resolve(args.model))), "dtype": str(model.model.dtype)}
    options = {"quantize": args.quantize, "window": args.window, "overrides": dict(args.settings or ())}
    return model, described | {key: value for key, value in options.items() if value}


def _default_stem(args: argparse.Namespace, benchmark: str) -> str:
    return f"{Path(args.model).resolve().name}-{Path(benchmark).stem}"


def run_pose(args: argparse.Namespace) -> None:
    from ..eval.destinations import results_file
    from ..eval.pose_benchmark import METRICS, run_poses
    from ..eval.pose_protocols import sequences
    from ..eval.results import save_results, table
    from ..processing.outputs import check_picture

    found, name = list(sequences(args.protocol, args.data, args.frames, args.stride)), f"pose-{args.protocol}"
    if args.plot or args.out:
        check_picture(args.plot or args.out.with_suffix(".png"))
    model, described = _start(args, [args.data])
    fit, alignment = args.fit or model.processor.pose_fit, "SE(3)" if args.se3 else "Sim(3)"
    protocol = {"frames": args.frames, "stride": args.stride, "fit": fit, "alignment": alignment}
    protocol["head_sees_later_frames_offline"] = not model.model.config.pose_causal
    settings = {"benchmark": name, "data": args.data.as_posix(), "model": described, "protocol": protocol}
    with results_file(args.out, _default_stem(args, name), settings) as out:
        check_picture(picture := args.plot or out.with_suffix(".png"))
        figures = run_poses(model, found, fit, not args.se3, picture, args.refine)
        save_results(out, settings, figures)
    print(f"Wrote {out}", file=sys.stderr)
    if args.json:
        return print(json.dumps({key: value for key, value in figures.items() if key != "items"}))
    rows = [[method, *(f"{means[metric]:.3f}" for metric in METRICS)] for method, means in figures["means"].items()]
    print(table([f"{len(figures['sequences'])} sequences, {alignment}", *METRICS.values()], rows))
    for reason in dict.fromkeys(figures["left_out"].values()):
        print(f"Left out ({reason}): {', '.join(name for name, why in figures['left_out'].items() if why == reason)}")


def run_qa(args: argparse.Namespace) -> None:
    from ..eval.qa_data import load_questions

    data = load_questions(args.benchmark, args.data, args.config, args.revision, args.limit)

    from ..eval.answering import AnswerLog, Protocol, run_questions
    from ..eval.destinations import results_file
    from ..eval.processes import in_main_process, join_processes
    from ..eval.results import library_versions, save_results
    from ..eval.spatial_benchmarks import summarise

    state = join_processes(args.device)
    if state.num_processes > 1:
        args.device = state.device.type if state.device.type == "cpu" else str(state.device)
    model, described = _start(args, [Path(args.benchmark)], args.frames)
    protocol = Protocol.of(model.processor, args.frames, args.fit, args.camera_tokens)
    tokens = args.max_new_tokens or (None if data.tasks else 16)
    settings = data.description | {"model": described, "limit": args.limit}
    settings["protocol"] = vars(protocol) | {"max_new_tokens": tokens, "decoding": "greedy"}
    with ExitStack() as stack:
        claim = results_file(args.out, _default_stem(args, args.benchmark), settings)
        out = in_main_process(lambda: stack.enter_context(claim))
        log = AnswerLog(out.with_suffix(".log"), [described | {"name": None}, vars(protocol), library_versions()])
        if data.tasks:
            from ..eval.lmms.runner import run_lmms
            from ..lmms_model import CambrianPForLmms

            options = {"device": state.device.type, "max_new_tokens": tokens, "log": log}
            wrapped = CambrianPForLmms(model, protocol.frames, protocol.fit, protocol.camera_tokens, **options)
            with redirect_stdout(sys.stderr):  # its log would mix with our results
                figures = run_lmms(wrapped, data.tasks, args.limit, out)
        else:
            items = run_questions(model, data.name, data.questions[: args.limit], protocol, tokens or 0, log)
            figures = summarise(data.name, items) | {"items": items}
        if not state.is_main_process:
            return
        save_results(out, settings, figures, ["lmms-eval"] if data.tasks else [])
    print(f"Wrote {out}", file=sys.stderr)
    _show(figures, args.json)
    if not args.json:  # each of these moves a score
        form = "separate images" if model.processor.family.startswith("qwen") else "a video"
        cameras = "with" if protocol.camera_tokens else "without"
        print(f"{protocol.frames} frames as {form}, fit {protocol.fit}, {cameras} camera tokens")


def run_score(args: argparse.Namespace) -> None:
    from ..eval.questions import score_file
    from ..eval.spatial_benchmarks import summarise

    _show(summarise(args.benchmark, score_file(args.benchmark, args.predictions)), args.json)


def _show(figures: dict[str, Any], as_json: bool) -> None:
    from ..eval.results import table

    if as_json:
        return print(json.dumps({key: value for key, value in figures.items() if key != "items"}))
    if figures["overall"] is None:
        return print(f"This set has no labels. Submit {figures['submission']} to the benchmark's server for a score.")
    scores = {key: figures[key] for key in ("overall", "overall_by_column") if key in figures} | figures["parts"]
    print(table(list(scores), [[f"{score:.1f}" for score in scores.values()]]))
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
