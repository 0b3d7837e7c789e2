"""Trajectories in text files. A header decides the columns; without one, only what cannot be mistaken is read."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ...files.suffixes import IMAGE_SUFFIXES
from ...files.tables import Table, read_cells
from ...files.text import read_text
from ..transforms import check_rigid, from_quaternions, homogeneous, is_finite, is_rigid, pinhole
from .pose_columns import LENS, POSITION, QUATERNION, UNITS_A_METRE, Column, find_columns, ticks_a_second
from .writing import TUM_COLUMNS, TUM_TITLE

_ADD_HEADER = f"add a first line that names the columns, such as `# {' '.join(TUM_COLUMNS)}`"
_UNIX_YEARS = 6e8, 4e9  # the seconds of 1989 and of 2096


def read_text_trajectory(path: Path) -> dict[str, Any]:
    table = read_cells(path)
    columns = find_columns(table)
    values = _by_header(table, columns) if columns else _by_shape(table)
    check_rigid(values["world_from_camera"], str(path))
    if not is_finite(values["world_from_camera"]).any():
        raise ValueError(f"{path} has no whole pose; check it for an empty column.")
    is_ours = any(line.startswith(TUM_TITLE) for line in table.heading)
    if (times := values.get("timestamps")) is not None:
        if len(wrong := np.flatnonzero(~np.isfinite(times))):
            raise ValueError(f"{path}: pose {wrong[0] + 1} has no time; correct or remove its line.")
        stated = ticks_a_second(columns["time"]) if "time" in columns else None
        values["timestamps"] = times / (1 if is_ours else stated or _apparent_ticks_a_second(times, path))
    if is_ours:
        cuts = [number for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip() == "# cut"]
        values["segments"] = np.searchsorted(cuts, table.line_numbers)
    return values | {"is_metric": any("is_metric: true" in line for line in table.heading)}


def read_numbers(poses: list[Any], name: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The matrices of a list of poses, and any times. None stands for a frame without a pose."""
    forms = "give each pose as a 4x4 or 3x4 matrix, or as TUM's time, tx, ty, tz, qx, qy, qz and qw"
    try:
        known = np.array([np.ravel(pose) for pose in poses if pose is not None], float)
        numbers = np.full((len(poses), known.shape[1]), np.nan)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"{name} are not lists of numbers of one size; {forms}.") from error
    numbers[[pose is not None for pose in poses]] = known
    if numbers.shape[1] in (12, 16):
        return _from_matrices(numbers, name), None
    if numbers.shape[1] != len(TUM_COLUMNS):
        raise ValueError(f"{name} have {numbers.shape[1]} numbers each, whose order is not known; {forms}.")
    return _from_position_and_quaternion(known[:, 1:4], known[:, 4:], name), known[:, 0]


def _by_header(table: Table, columns: dict[str, Column]) -> dict[str, Any]:
    def numbers(*roles: str) -> np.ndarray:
        return table.numbers([columns[role].position for role in roles])

    def has(*roles: str) -> bool:
        return all(role in columns for role in roles)

    first = 0 if has("m00") else 1  # matrices are numbered from either
    entries = [[f"m{row + first}{column + first}" for column in range(4)] for row in range(4)]
    rotation = [role for row in entries[:3] for role in row[:3]]
    if has(*POSITION, *QUATERNION):
        poses = _from_position_and_quaternion(numbers(*POSITION), numbers(*QUATERNION), table.path)
    elif has(*POSITION, *rotation):
        poses = homogeneous(np.concatenate([numbers(*rotation).reshape(-1, 3, 3), numbers(*POSITION)[..., None]], -1))
    elif has(*entries[0], *entries[1], *entries[2]):
        poses = _from_matrices(numbers(*(role for row in entries for role in row if has(role))), table.path)
    else:
        found = ", ".join(column.name for column in columns.values())
        raise ValueError(
            f"{table.path}: of its columns, only {found} are known, which make no pose. Give tx ty tz with the "
            "quaternion qx qy qz qw, or a matrix m00 to m23; angles are not read, since their conventions differ."
        )
    if has("tx"):
        poses[:, :3, 3] /= UNITS_A_METRE.get(columns["tx"].unit, 1)

    values: dict[str, Any] = {"world_from_camera": poses}
    if has("time"):
        values["timestamps"] = numbers("time")[:, 0] + (numbers("nanoseconds")[:, 0] / 1e9 if has("nanoseconds") else 0)
    if has(*LENS):
        values["intrinsics"] = pinhole(*numbers(*LENS).T)
    for role, key in (("frame", "frame_numbers"), ("frame_index", "frame_indices")):
        cells = [row[columns[role].position].removesuffix(".0") for row in table.cells] if has(role) else [""]
        if all(map(str.isdigit, cells)) and len(set(cells)) == len(cells):  # a ROS frame is the name of some axes
            values[key] = np.array(cells, np.int64)
    for names in zip(*table.cells, strict=True):
        if all(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
            values.setdefault("frame_names", names)
    return values


def _by_shape(table: Table) -> dict[str, Any]:
    path, numbers = table.path, table.numbers()
    if numbers.shape[1] == 4:  # one matrix below another
        rows_each = 4 if len(numbers) > 3 and np.array_equal(numbers[3], [0, 0, 0, 1]) else 3
        if len(numbers) % rows_each == 0 and is_rigid(homogeneous(numbers[:rows_each][None])).all():
            numbers = numbers.reshape(-1, 4 * rows_each)
    width = numbers.shape[1]
    if width in (12, 16):
        return {"world_from_camera": _from_matrices(numbers, path)}

    times, is_nanoseconds = numbers[:, 0], numbers[0, 0] > 1e17
    has_matrices = width == 13 or (width == 17 and (np.nan_to_num(numbers[:, -1], nan=1) == 1).all())
    if has_matrices:
        poses = _from_matrices(numbers[:, 1:], path)
    elif width in (11, 17) and is_nanoseconds:  # VINS-Mono's and EuRoC's, with velocities after the pose
        poses = _from_position_and_quaternion(numbers[:, 1:4], numbers[:, [5, 6, 7, 4]], path)
    elif width == 8:
        order = [5, 6, 7, 4] if _has_w_first(table, numbers) else [4, 5, 6, 7]
        poses = _from_position_and_quaternion(numbers[:, 1:4], numbers[:, order], path)
    else:
        raise ValueError(f"{path} has {width} numbers a line, and no header to say what they are; {_ADD_HEADER}.")
    return {"world_from_camera": poses, "timestamps": times}


def _has_w_first(table: Table, numbers: np.ndarray) -> bool:
    """For eight columns that no header names. A comment may still give the order, as `wxyz` or `(x, y, z, w)`."""
    comments = re.sub(r"\bq_?([xyzw])", lambda name: name[1].upper(), " ".join(table.heading).lower())
    named_parts = re.sub("[^XYZW]", "", comments).lower()
    letters = named_parts or re.sub(r"[\s,;]", "", comments)
    if ("wxyz" in letters) != ("xyzw" in letters):
        return "wxyz" in letters
    looks_like_euroc = numbers[0, 0] > 1e17 and table.is_csv
    starts_with_w = np.array_equal(np.abs(numbers[0, 4:]), [1, 0, 0, 0])  # no turn at all, if w comes first
    if "wxyz" in letters or ((looks_like_euroc or starts_with_w) and table.path.suffix.lower() != ".tum"):
        raise ValueError(
            f"{table.path} could have quaternions as qx qy qz qw (TUM) or qw qx qy qz (EuRoC); {_ADD_HEADER}."
        )
    return False


def _from_position_and_quaternion(positions: np.ndarray, quat_xyzw: np.ndarray, path: Path) -> np.ndarray:
    lengths = np.linalg.norm(quat_xyzw, axis=1)
    if len(wrong := np.flatnonzero((np.abs(lengths - 1) > 0.02) & (lengths > 0) & np.isfinite(lengths))):
        raise ValueError(f"{path}: pose {wrong[0] + 1} has no unit quaternion; correct it, or {_ADD_HEADER}.")
    return from_quaternions(quat_xyzw, positions)


def _from_matrices(numbers: np.ndarray, path: Path) -> np.ndarray:
    """12 or 16 numbers a pose, by rows or by columns: only one of the two gives rigid transforms that move."""
    by_rows, by_columns = numbers.reshape(len(numbers), -1, 4), numbers.reshape(len(numbers), 4, -1).swapaxes(1, 2)
    if numbers.shape[1] == 12:
        by_rows, by_columns = homogeneous(by_rows), homogeneous(by_columns)
    poses = by_columns if is_rigid(by_columns).all() and not is_rigid(by_rows).all() else by_rows
    check_rigid(poses, str(path))
    return homogeneous(poses)


def _apparent_ticks_a_second(times: np.ndarray, path: Path) -> float:
    """Dates tell their unit by their size. Other times do by their steps, unless those suit two units."""
    for ticks in (1.0, 1e3, 1e6, 1e9):
        is_date = _UNIX_YEARS[0] < times[0] / ticks < _UNIX_YEARS[1]
        step = float(np.median(np.abs(np.diff(times)))) if len(times) > 1 else 0.0
        if is_date and step / ticks < 1000:
            return ticks
    if step >= 2e6:
        return 1e9
    if step > 1000:
        raise ValueError(
            f"{path}: its times are {step:g} apart, which is not seconds; give their unit in a header, such as "
            f"`# timestamp[us] {' '.join(TUM_COLUMNS[1:])}`."
        )
    return 1.0
