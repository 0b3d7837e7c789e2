"""A camera's path as binary glTF, for Blender and web viewers: a line, and a camera that is animated along it."""

import json
import struct
from pathlib import Path

import numpy as np

from ...files.text import replacing
from ..transforms import OPENCV_FROM_OPENGL, to_quaternions

FLOAT, LINE_STRIP = 5126, 3
GLTF_FROM_WORLD = np.diag([1.0, -1.0, -1.0, 1.0])  # glTF's y points up, and ours down


def write_glb(
    path: Path, world_from_camera: np.ndarray, seconds: np.ndarray, focal_y: float, size_hw: tuple[int, int]
) -> None:
    """`seconds` must rise. glTF's camera has no principal point and no distortion."""
    poses = GLTF_FROM_WORLD @ world_from_camera @ OPENCV_FROM_OPENGL
    positions, quat_xyzw = poses[:, :3, 3], to_quaternions(poses)
    # Players blend neighbouring quaternions, so each takes the sign that is nearer to the one before.
    is_flipped = (quat_xyzw[1:] * quat_xyzw[:-1]).sum(1) < 0
    quat_xyzw[1:] *= np.where(is_flipped, -1, 1).cumprod()[:, None]
    line = positions if len(positions) > 1 else np.repeat(positions, 2, axis=0)
    arrays = [array.astype("<f4") for array in (line, (seconds - seconds[0])[:, None], positions, quat_xyzw)]

    height, width = size_hw
    near = 0.01 * (float(np.ptp(positions, axis=0).max()) or 1.0)
    lens = {"yfov": 2 * float(np.arctan(height / 2 / focal_y)), "aspectRatio": width / height, "znear": near}
    first_pose = {"translation": positions[0].tolist(), "rotation": quat_xyzw[0].tolist()}
    channels = [{"sampler": sampler, "target": {"node": 1, "path": name}} for sampler, name in enumerate(first_pose)]
    offsets = np.cumsum([0, *(array.nbytes for array in arrays)]).tolist()
    document = {
        "asset": {"version": "2.0", "generator": "cambrian-p"},
        "scene": 0,
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [{"name": "path", "mesh": 0}, {"name": "camera", "camera": 0, **first_pose}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": LINE_STRIP}]}],
        "cameras": [{"type": "perspective", "perspective": lens | {"zfar": 1e5 * near}}],
        "animations": [
            {"name": "camera", "samplers": [{"input": 1, "output": 2}, {"input": 1, "output": 3}], "channels": channels}
        ],
        "accessors": [_accessor(number, array) for number, array in enumerate(arrays)],
        "bufferViews": [
            {"buffer": 0, "byteOffset": offset, "byteLength": array.nbytes}
            for offset, array in zip(offsets, arrays, strict=False)
        ],
        "buffers": [{"byteLength": offsets[-1]}],
    }
    text = json.dumps(document, allow_nan=False).encode()
    binary = b"".join(map(np.ndarray.tobytes, arrays))
    chunks = _chunk(b"JSON", text + b" " * (-len(text) % 4)) + _chunk(b"BIN\0", binary)
    with replacing(path) as partial:
        partial.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)


def _accessor(view: int, array: np.ndarray) -> dict[str, object]:
    kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[array.shape[1]]
    bounds = {"min": array.min(0).tolist(), "max": array.max(0).tolist()}
    return {"bufferView": view, "componentType": FLOAT, "count": len(array), "type": kind, **bounds}


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack("<I4s", len(content), kind) + content
