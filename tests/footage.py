"""Generated videos with known paths, and the measures that the refinement tests share."""

from functools import cache

import av
import numpy as np

from cambrian_p import Trajectory, read_video
from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.processing.annotation.quality import spread
from cambrian_p.processing.datasets.rooms.room import Room


@cache
def walk(seed=101, seconds=3, fps=10):
    """Frames and their true path. Copy the frames before changing them."""
    room = Room("test", seed, seconds=seconds, fps=fps)
    return read_video(room).frames, room.posed.trajectory()


def at_rest(count):
    return Trajectory(np.tile(np.eye(4), (count, 1, 1)))


def relative_ate(truth, path):
    truth = truth[path.frame_indices]
    return compare_poses(truth.world_from_camera, path.world_from_camera).ate / spread(truth)


def encode(path, frames, fps=10):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=fps, options={"crf": "20", "preset": "veryfast"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path
