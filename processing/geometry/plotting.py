"""A picture of a camera's path."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from ..files.text import MAKER, replacing
from .trajectory import Trajectory

MAX_ARROWS = 40
_AXES = ("x (right)", "y (down)", "z (forward)")


def plot_path(
    trajectory: Trajectory,
    path: Path | None,
    reference: Trajectory | None,
    title: str,
    frames: Sequence[np.ndarray] | np.ndarray | None,
    unrefined: Trajectory | None,
) -> Figure:
    """The path on its two widest axes, and beside that from a second side."""
    figure: Any = Figure(figsize=(11, 5.5), dpi=110, layout="constrained")
    paths = figure
    if frames is not None:
        strip, paths = figure.subfigures(2, 1, height_ratios=(1, 4))
        strip.subplots().imshow(np.hstack(list(frames))).axes.set_axis_off()
    views = widest_axes(trajectory if reference is None else reference)
    for panel, axes in zip(paths.subplots(1, 2, width_ratios=(3, 2)), views, strict=True):
        dots = draw_path(panel, trajectory, reference, axes, is_camera_world=reference is None)
        if unrefined is not None:
            panel.plot(*unrefined.positions[:, axes].T, "s-", color="tab:pink", markersize=4, label="the model alone")
    paths.axes[0].legend(loc="best")
    paths.colorbar(dots, ax=paths.axes, label="time (s)", shrink=0.8)
    scale = "metres" if trajectory.is_metric else "arbitrary scale"
    measured = f"{trajectory.is_measured.sum() or 'none'} measured, "
    heading = f"{title or 'Camera path'}: {len(trajectory)} poses, {measured}{scale}"
    figure.suptitle(f"{heading}; arrows show where the camera looks", parse_math=False)
    if path is not None:
        save_figure(figure, path)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """With a mark in its metadata, by which a later run knows that it may replace the file."""
    format = path.suffix[1:].lower() or "png"
    marks: dict[str, Any] = {"pil_kwargs": {"comment": MAKER}} if format in ("jpg", "jpeg") else {}
    if format in ("png", "svg", "pdf"):
        marks = {"metadata": {"Creator": MAKER}}
    with replacing(path) as partial:
        figure.savefig(partial, format=format, **marks)


def widest_axes(trajectory: Trajectory) -> list[list[int]]:
    """The widest axis with each of the others, in the order that shows them from above or from the side."""
    widest, *others = np.argsort(-np.ptp(np.nan_to_num(trajectory.positions), axis=0), kind="stable").tolist()
    return [sorted([widest, other], key=(0, 2, 1).index) for other in others]


def draw_path(
    panel: Axes, trajectory: Trajectory, reference: Trajectory | None, axes: list[int], is_camera_world: bool = True
) -> PathCollection:
    points = trajectory.positions[:, axes]
    if reference is not None:
        panel.plot(*reference.positions[:, axes].T, color="0.8", linewidth=9, solid_capstyle="round", label="truth")
    for number, segment in enumerate(np.unique(trajectory.segments)):
        part = points[trajectory.segments == segment]
        panel.plot(*part.T, color="tab:blue", linewidth=1.5, label=None if number else "path")
        panel.plot(*part[0], "*", color="tab:red", markersize=14, zorder=4, label=None if number else "start")
    dots = panel.scatter(points[:, 0], points[:, 1], c=trajectory.timestamps - trajectory.timestamps[0], s=18, zorder=3)
    if trajectory.is_measured.any() and len(guessed := points[~trajectory.is_measured]):
        panel.plot(*guessed.T, "x", color="tab:red", markersize=5, zorder=3.5, label="not measured")
    shown = slice(None, None, math.ceil(len(points) / MAX_ARROWS))
    directions = trajectory.world_from_camera[shown, :3, 2][:, axes] * [1, -1 if axes[1] == 1 else 1]
    panel.quiver(*points[shown].T, *directions.T, color="tab:orange", scale=2.6, scale_units="inches", width=0.004)
    names = _AXES if is_camera_world else "xyz"
    panel.set(xlabel=names[axes[0]], ylabel=names[axes[1]])
    panel.set_aspect("equal", adjustable="datalim")
    panel.margins(0.15)
    panel.grid(alpha=0.3)
    if axes[1] == 1:
        panel.invert_yaxis()
    return dots
