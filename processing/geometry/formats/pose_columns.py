"""What the columns of a table of poses hold, from the names that its header gives them."""

import re
from dataclasses import dataclass

from ...files.tables import Table, split_cells

POSITION, QUATERNION, LENS = ("tx", "ty", "tz"), ("qx", "qy", "qz", "qw"), ("fx", "fy", "cx", "cy")
_UNIT = r"\s*[\[(]([^\])]*)[\])]"
_TICKS_A_SECOND = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "micros", "microsecond", "microseconds"), 1e6),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosec", "nanosecond", "nanoseconds"), 1e9),
}
UNITS_A_METRE = {"cm": 100.0, "mm": 1000.0}
_POSITION_WORDS = {"pos", "position", "trans", "translation", "loc", "location", "center", "centre"}
_ROTATION_WORDS = {"quat", "quaternion", "rot", "rotation", "ori", "orient", "orientation", "att", "attitude"}
_OTHER_WORDS = {"vel", "velocity", "twist", "acc", "accel", "acceleration", "bias", "cov", "std", "sigma", "distortion"}
_COMPACT = re.compile(rf"([tpqr]|{'|'.join(_POSITION_WORDS | _ROTATION_WORDS)})([xyzw0-4])")
_FRAME_NAMES = {"frame", "frameid", "frameidx", "frameno", "framenum", "framenumber"}


@dataclass(frozen=True)
class Column:
    position: int
    name: str
    unit: str


def find_columns(table: Table) -> dict[str, Column]:
    """By role: `time`, `frame`, those of `POSITION`, `QUATERNION` and `LENS`, and `m00` to `m33` for a matrix.

    It is empty if the table has no header that names any part of a pose.
    """
    for line in reversed(table.heading):
        columns = _with_roles(_names(line, table), table)
        if len(columns.keys() - {"time", "frame", "frame_index"}) >= 3:
            return columns
    return {}


def ticks_a_second(column: Column) -> float | None:
    """None if a time column's name gives no unit."""
    return next((_TICKS_A_SECOND[w] for w in (column.unit, *_words(column.name)[::-1]) if w in _TICKS_A_SECOND), None)


def _names(line: str, table: Table) -> list[str]:
    line = line.lstrip("#%/ ")
    line = re.sub(_UNIT, lambda unit: f"({unit[1].replace(' ', '').replace(',', '')})", line)
    names = split_cells(line)
    if len(names) != table.width:
        names = split_cells(line.rpartition(":")[2])  # after a lead-in such as "Format:"
    if len(names) != table.width:
        names = re.split(r"[\s,;]+", " ".join(names).strip())
    if len(names) > table.width:
        start = next((position for position, name in enumerate(names) if _role(name)), 0)
        names = names[start : start + table.width]
    return names


def _with_roles(names: list[str], table: Table) -> dict[str, Column]:
    roles = [_role(name) for name in names]
    if "qw" not in roles:  # such as the angles rx, ry and rz, or numbered parts of a quaternion
        numbered = dict(zip(("q0", "q1", "q2", "q3", "q4"), ("qw", "qx", "qy", "qz", "qw"), strict=True))
        roles = [numbered.get(role or "", role) for role in roles]
    columns: dict[str, Column] = {}
    for position, (name, role) in enumerate(zip(names, roles, strict=True)):
        if role in POSITION and role in columns and len(name) == 1:  # x y z x y z w
            role = f"q{name.lower()}"
        if role is None or (role in columns and role == "frame"):
            continue
        if role == "time" and role in columns:
            words = _words(name)
            if _TICKS_A_SECOND.get(words[-1]) == 1e9 and ticks_a_second(columns[role]) == 1:
                role = "nanoseconds"  # ROS 2 splits a time in two
            elif "header" not in words:  # ROS lists the time of arrival before the pose's own
                continue
        elif role in columns:
            raise ValueError(
                f"{table.path} has both {columns[role].name} and {name}, so it holds two poses a line; remove the "
                "columns of one."
            )
        unit = re.search(_UNIT, name)
        columns[role] = Column(position, name, unit[1].lower() if unit else _words(name)[-1])
    return columns


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(_UNIT, "", name))
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]


def _role(name: str) -> str | None:
    words = _words(name)
    joined = "".join(words)
    if _OTHER_WORDS & set(words):
        return None
    if {"time", "timestamp", "timestamps", "stamp"} & set(words) or (
        words[0] in ("t", "ts") and (len(words) == 1 or words[1] in _TICKS_A_SECOND)
    ):
        return "time"
    if joined in _TICKS_A_SECOND:
        return "time"
    if joined in _FRAME_NAMES:
        return "frame"
    if joined == "frameindex":
        return "frame_index"
    if words[-1] in LENS:
        return words[-1]
    if entry := re.fullmatch(r"(?:[mrtp]|mat|matrix|pose|rot|transform)([0-4])([0-4])", joined):
        return f"m{entry[1]}{entry[2]}"
    if joined in ("roll", "pitch", "yaw"):
        return joined
    return _vector_role([word for word in words if word not in ("m", *UNITS_A_METRE)] or [""])


def _vector_role(words: list[str]) -> str | None:
    """Of names such as `x`, `px`, `qw_world`, `Rotation W`, `p_RS_R_x` and `field.pose.position.x`."""
    if compact := next(filter(None, map(_COMPACT.fullmatch, words)), None):
        kinds, axis = {compact[1]}, compact[2]
    elif words[-1] in tuple("xyzw01234"):
        kinds, axis = {words[0], *(word for word in words if len(word) > 1)}, words[-1]
    elif words[0] in tuple("xyzw"):
        kinds, axis = set(words[1:]) & (_POSITION_WORDS | _ROTATION_WORDS), words[0]
    else:
        return None
    if kinds & {"q", "r", *_ROTATION_WORDS} or words == ["w"]:
        return f"q{axis}"
    is_position = kinds & {"t", "p", "cam", "camera", *_POSITION_WORDS} or len(words) == 1
    return f"t{axis}" if is_position and axis in "xyz" else None
