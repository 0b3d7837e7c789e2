"""`annotate`'s figures.

python benchmarks/annotate.py poses REAL_DATA          errors on real sequences
python benchmarks/annotate.py rooms                    and on unseen generated rooms
python benchmarks/annotate.py screen REAL_DATA MODEL   on good and spoiled clips
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from cambrian_p import CambrianP, Trajectory, read_posed_clip, read_video
from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.inference.screening import Screener
from cambrian_p.processing.annotation.engine import measured_poses
from cambrian_p.processing.annotation.quality import spread, usable
from cambrian_p.processing.annotation.questions import REJECTING
from cambrian_p.processing.annotation.records import Rejection
from cambrian_p.processing.annotation.settings import AnnotationSettings
from cambrian_p.processing.datasets.record import PosedClip
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.processing.video.opening import open_video
from cambrian_p.processing.video.sampling import uniform_indices

SETTINGS = AnnotationSettings()


def hololens(data: Path) -> PosedClip:
    return read_posed_clip(data / "videos/indoor_walkthrough_hololens.mp4", data / "hololens/000/poses.txt")


def ours(clip: PosedClip) -> list[Trajectory]:
    with TemporaryDirectory() as folder:
        return usable(measured_poses(clip.frames, clip.frame_indices, None, Path(folder)), len(clip), SETTINGS)


def errors(clip: PosedClip, paths: list[Trajectory]) -> list[float]:
    """Each segment's ATE after Sim(3), in percent of the RMS spread of its true positions."""
    truths = [clip.trajectory()[np.isin(clip.frame_indices, path.frame_indices)] for path in paths]
    return [
        100 * compare_poses(truth.world_from_camera, path.world_from_camera).ate / spread(truth)
        for truth, path in zip(truths, paths, strict=True)
    ]


def report(name: str, clip: PosedClip) -> list[float]:
    started = time.process_time()
    try:
        paths = ours(clip)
    except Rejection as rejection:
        print(f"| {name} | rejected: {rejection.args[1]} |", flush=True)
        return []
    seconds, found = (time.process_time() - started) / len(clip), errors(clip, paths)
    posed, ates = " + ".join(str(len(path)) for path in paths), ", ".join(f"{error:.2f}%" for error in found)
    print(f"| {name} | {posed} of {len(clip)} | {ates} | {seconds:.3f} CPU s a frame |", flush=True)
    return found


def poses(data: Path) -> None:
    report("HoloLens", hololens(data))
    report("EuRoC", read_posed_clip(data / "walks/euroc_mh05.mp4"))
    for folder in ("kitti_odometry/excerpt_turn", "tartanair/indoor_sample", "tum_rgbd/rgbd_dataset_freiburg1_rpy"):
        report(folder, read_posed_clip(data / folder))


def rooms() -> None:
    each = [report(f"room {seed}", Room("test", seed, seconds=4, fps=10).posed) for seed in range(20, 40)]
    found = np.concatenate(each)
    print(f"{sum(map(bool, each))} of 20 rooms accepted; median ATE {np.median(found):.1f}%, worst {found.max():.1f}%")


def spoil(frame: np.ndarray, fault: str, variant: int, other: np.ndarray) -> np.ndarray:
    height, width = frame.shape[:2]
    if fault == "text overlay":
        frame = frame.copy()
        for line, words in enumerate(("TOP 10 TIPS", "YOU MUST SEE", "SUBSCRIBE NOW")[variant:] + ("PART TWO",), 1):
            cv2.putText(frame, words, (width // 20, line * height // 5), 0, width / 280, (255, 230, 0), width // 90)
        return frame
    if fault == "screen recording":
        screen = np.full((450, 800, 3), 240, np.uint8)
        screen[:28], screen[420:], screen[28:420, :150] = (40, 80, 160), (30, 30, 30), 215
        screen[60:330, 200:680] = cv2.resize(frame, (480, 270))
        cv2.putText(screen, "File   Edit   View   Window   Help", (10, 19), 0, 0.5, (255, 255, 255))
        for line, word in enumerate(("Desktop", "Documents", "Downloads", "Pictures", "Videos")):
            cv2.putText(screen, word, (15, 70 + 30 * line), 0, 0.5, (0, 0, 0))
        return screen
    if fault == "blur":
        return cv2.GaussianBlur(frame, (0, 0), width / (50 + 15 * variant))
    if fault == "compression":
        small = cv2.resize(frame, (240, 240 * height // width), interpolation=cv2.INTER_AREA)
        return cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 3 + variant])[1], cv2.IMREAD_COLOR)
    if fault == "exposure":
        return cv2.convertScaleAbs(frame, alpha=(0.08, 6, 0.12)[variant])
    return cv2.addWeighted(frame, 0.6, cv2.resize(other[:, ::-1], (width, height)), 0.4, 0)


def labelled_clips(data: Path) -> Iterator[tuple[str | None, np.ndarray]]:
    """Model-labelled: a clip's fault is what was done to it, or that it is rendered."""

    def frames(name: str, first: int = 0, count: int | None = None) -> np.ndarray:
        indices = first + uniform_indices(count or len(open_video(data / name)), SETTINGS.screen_frames)
        return read_video(data / name, indices=indices).frames

    walk = "videos/indoor_walkthrough_hololens.mp4"
    good = [frames(walk, 0, 60), frames("videos/apple_handheld.mp4"), frames("instant_ngp/fox/images")]
    good += [frames(walk, 200, 60), frames("colmap/lund_door/images"), frames("videos/iphone_portrait_lake.mov")]
    good += [frames("kitti_odometry/excerpt_turn/image_l"), frames("videos/bikes_scene_cuts.mp4", 137, 50)]
    yield from ((None, clip) for clip in good)
    for name in ("videos/bigbuckbunny.mp4", "videos/earth_animation.webm", "tartanair/indoor_sample/image_left"):
        yield "synthetic", frames(name)
    for number, fault in enumerate(list(REJECTING)[1:]):
        for variant in range(3):
            clip = good[(number + variant) % 4]
            yield fault, np.stack([spoil(frame, fault, variant, good[7][0]) for frame in clip])


def screen(data: Path, model: str) -> None:
    screener = Screener(CambrianP.from_pretrained(model, dtype="bfloat16"), SETTINGS.screen_frames)
    started = time.process_time()
    faults, answers = zip(*((fault, screener(open_video(clip))) for fault, clip in labelled_clips(data)), strict=True)
    print(f"{(time.process_time() - started) / len(faults):.1f} CPU s a clip")
    scores = np.array([[one[name] for name in REJECTING] for one in answers])
    is_good, is_yes = np.array([fault is None for fault in faults]), scores > SETTINGS.screen_threshold
    print("| Question | Spoiled, found | Good, rejected | AUC | Scores of spoiled | of good |")
    for name, column, said in zip(REJECTING, scores.T, is_yes.T, strict=True):
        has = np.array([fault == name for fault in faults])
        auc = (1 + np.sign(column[has, None] - column[is_good]).mean()) / 2
        counts = " | ".join(f"{said[group].sum()} of {group.sum()}" for group in (has, is_good))
        print(f"| {name} | {counts} | {auc:.2f} | {column[has].round(2)} | {column[is_good].round(2)} |")
    print("| any |", " | ".join(f"{is_yes[group].any(1).sum()} of {group.sum()}" for group in (~is_good, is_good)), "|")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    threadpool_limits(1)
    jobs = {"poses": poses, "rooms": rooms, "screen": screen}
    jobs[sys.argv[1]](*map(Path, sys.argv[2:3]), *sys.argv[3:])
