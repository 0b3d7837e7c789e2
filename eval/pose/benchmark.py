"""Running a model over a pose protocol."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from ...inference.descriptions import describe_loaded
from ...inference.facade import CambrianP
from ...processing.files.fingerprints import digest_of
from ...processing.files.outputs import check_picture
from ...processing.geometry.alignment import align
from ...processing.geometry.plotting import draw_path, save_figure, widest_axes
from ...processing.geometry.trajectory import Trajectory
from ...processing.reconstruction.refining import refine
from ..destinations import check_results_file, default_stem, results_file
from ..pose_metrics import compare_poses, no_motion, straight_line
from ..results import Evaluation, bootstrap, save_results
from .protocols import PoseSequence, sequences

METRICS = {"ate": "ATE", "rpe_trans": "RPE trans", "rpe_rot_deg": "RPE rot"}
MAX_PANELS = 24


def evaluate_poses(
    protocol: str,
    data: Path,
    model: str | Path,
    num_frames: int | None,
    stride: int | None,
    fit: str | None,
    with_scale: bool,
    with_refined: bool,
    out: Path | None,
    plot: Path | None,
    **options: Any,
) -> Evaluation:
    """`cambrian-p eval pose`, which describes the arguments. `options` go to `CambrianP.from_pretrained`."""
    found, name = list(sequences(protocol, data, num_frames, stride)), f"pose-{protocol}"
    if picture := plot or (out and out.with_suffix(".png")):
        check_picture(picture)
    if out:
        check_results_file(out, [data])
    loaded = CambrianP.from_pretrained(model, **options)
    fit = fit or loaded.processor.pose_fit
    method = {"frames": num_frames, "stride": stride, "fit": fit, "alignment": "Sim(3)" if with_scale else "SE(3)"}
    method["head_sees_later_frames_offline"] = not loaded.model.config.pose_causal
    described = describe_loaded(model, loaded.model.dtype, options)
    settings = {"benchmark": name, "data": data.as_posix(), "model": described, "protocol": method}
    with results_file(out, default_stem(model, name), settings) as path:
        check_picture(picture := plot or path.with_suffix(".png"))
        figures = run_poses(loaded, found, fit, with_scale, picture, with_refined)
        save_results(path, settings, figures)
    return Evaluation(path, settings, figures)


def run_poses(
    model: CambrianP,
    sequences: Iterable[tuple[str, Callable[[], PoseSequence]]],
    fit: str,
    with_scale: bool,
    figure: Path | None,
    with_refined: bool = True,
) -> dict[str, Any]:
    """The figures are unweighted means over the sequences that were scored.

    `overall` is the ATE of the model's own offline path, as in the paper.
    """
    model.model.require_pose_head()
    scored: dict[str, Any] = {}
    left_out, panels, inputs = {}, {}, {}
    for name, read in tqdm(list(sequences), unit="sequence", leave=False, disable=None):
        try:
            sequence = read()
            truth = sequence.world_from_camera
            if (status := compare_poses(truth, truth).status) != "ok":
                raise ValueError(f"the true path is {status}, so it fixes no alignment")
            offline = model.poses(sequence.frames, all_frames=True, fit=fit, refine=False)
            refined = refine(sequence.frames, offline) if with_refined else None
        except (ValueError, OSError) as error:
            left_out[name] = str(error)
            continue
        is_causal = model.model.config.pose_causal  # then the two are one computation
        streamed = (
            offline if is_causal else model.poses(sequence.frames, all_frames=True, fit=fit, stream=True, refine=False)
        )
        paths = {"offline": offline.world_from_camera, "streamed": streamed.world_from_camera}
        if refined is not None:
            paths["refined"] = refined.world_from_camera
        paths |= {"no motion": no_motion(truth), "straight line": straight_line(truth)}
        scored[name] = {method: vars(compare_poses(truth, path, with_scale)) for method, path in paths.items()}
        inputs[name] = digest_of(truth.round(6).tolist())[:16]
        aligned = replace(offline, world_from_camera=align(truth, paths["offline"], with_scale)[0])
        panels[name] = aligned, Trajectory(truth)
    if not scored:
        reasons = [f"{name}: {why}" for name, why in left_out.items() if why != "not found"] or ["none was found"]
        raise ValueError(f"No sequence could be scored ({reasons[0]}); docs/evaluation.md has the layouts.")
    if figure:
        _draw(dict(list(panels.items())[:MAX_PANELS]), figure)
    means = {}
    for method in paths:
        means[method] = {name: float(np.mean([one[method][name] for one in scored.values()])) for name in METRICS}
    ates = {name: {"question_type": "ate", "score": one["offline"]["ate"]} for name, one in scored.items()}
    items = [{"id": name, "video": name, "input": inputs[name]} | ate for name, ate in ates.items()]
    summary = {"overall": means["offline"]["ate"], "interval": bootstrap([items], lambda means: means["ate"])}
    return summary | {"means": means, "sequences": scored, "left_out": left_out, "items": items}


def _draw(panels: dict[str, tuple[Trajectory, Trajectory]], path: Path) -> None:
    """The paper's Figure 6."""
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(4.5 * columns, 4.2 * rows), dpi=90, layout="constrained")
    for number, (name, (aligned, truth)) in enumerate(panels.items(), 1):
        panel = figure.add_subplot(rows, columns, number)
        draw_path(panel, aligned, truth, widest_axes(truth)[0], is_camera_world=False)
        panel.set_title(name, fontsize=9, parse_math=False)
    figure.axes[0].legend()
    save_figure(figure, path)
