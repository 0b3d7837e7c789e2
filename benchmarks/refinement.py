"""The figures of docs/refinement.md.

python benchmarks/refinement.py accuracy REAL_DATA   errors on real sequences, from nano's path and from no motion
python benchmarks/refinement.py rooms                and on unseen generated walks
python benchmarks/refinement.py streams REAL_DATA    errors of refined streams, beside offline paths
python benchmarks/refinement.py speed REAL_DATA      the whole command, beside stock pycolmap
python benchmarks/refinement.py solver REAL_DATA     our bundle adjustment beside pycolmap's
python benchmarks/refinement.py growth               time and memory on one minute and on ten
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
from hard_rooms import BusyRoom, RoundTrip
from PIL import Image
from threadpoolctl import threadpool_limits
from timing import FOLDER, looped_video, measure_command, race, row

from cambrian_p import CambrianP, Trajectory, read_posed_clip, refine, save_scene
from cambrian_p.eval.pose_metrics import compare_poses, no_motion, rotation_error_deg
from cambrian_p.processing.annotation.quality import spread
from cambrian_p.processing.datasets.rooms.export import write_video
from cambrian_p.processing.geometry.formats.colmap import read_colmap
from cambrian_p.processing.geometry.transforms import homogeneous, inverse
from cambrian_p.processing.reconstruction.solver.adjustment import HOPELESS_NOISE, Adjustment, Bundle, moved_poses
from cambrian_p.processing.reconstruction.solver.lens import Lens, LensPrior
from cambrian_p.processing.reconstruction.solver.projection import Observations, Points
from cambrian_p.processing.video.opening import open_video

WALKS = ("tum_fr1_xyz", "euroc_mh05", "kitti_07", "kitti_09")
FOLDERS = {
    "tartanair/indoor_sample": "image_left",
    "tum_rgbd/rgbd_dataset_freiburg1_rpy": "rgb",
    "instant_ngp/fox": "images",
    "colmap/lund_door": "images",
}


def walk(data: Path, name: str) -> tuple[Path, Trajectory]:
    return data / f"walks/{name}.mp4", Trajectory.load(data / f"walks/{name}.tum")


def errors(truth: Trajectory, path: Trajectory) -> tuple[float, float, float]:
    """ATE after Sim(3) in percent of the true RMS spread and in the truth's unit, and the rotation error in degrees."""
    _, true_rows, rows = np.intersect1d(truth.frame_indices, path.frame_indices, return_indices=True)
    poses = truth.world_from_camera[true_rows], path.world_from_camera[rows]
    ate = compare_poses(*poses).ate
    return 100 * ate / spread(truth), ate, rotation_error_deg(*poses)


def videos(data: Path) -> dict[str, tuple[Path, Trajectory]]:
    clips = {name: walk(data, name) for name in WALKS}
    clips["hololens"] = (
        data / "videos/indoor_walkthrough_hololens.mp4",
        Trajectory.load(data / "hololens/000/poses.txt"),
    )
    return clips


def accuracy(data: Path) -> None:
    nano = CambrianP.from_pretrained("nano")
    clips = videos(data) | {
        name: (data / name / frames, read_posed_clip(data / name).trajectory()) for name, frames in FOLDERS.items()
    }
    print("| Sequence | nano alone | Refined | Refined from no motion | Measured |")
    for name, (video, truth) in clips.items():
        refined = nano.poses(video)
        at_rest = Trajectory(no_motion(refined.world_from_camera))
        paths = nano.rough_path(video), refined, refine(video, at_rest)
        cells = ["{:.2f}%, {:.4f}, {:.2f} degrees".format(*errors(truth, path)) for path in paths]
        count = f"{refined.is_measured.sum()} of {len(refined)} in {refined.segments.max() + 1} segment(s)"
        print(f"| {name} | {' | '.join(cells)} | {count} |", flush=True)


def streams(data: Path) -> None:
    nano = CambrianP.from_pretrained("nano")
    print("| Sequence | Refined stream | Offline | The model's own stream |")
    for name, (video, truth) in videos(data).items():
        paths = nano.poses(video, stream=True), nano.poses(video), nano.poses(video, stream=True, refine=False)
        print(f"| {name} |", " | ".join(f"{errors(truth, path)[0]:.1f}%" for path in paths), "|", flush=True)


def rooms() -> None:
    nano = CambrianP.from_pretrained("nano")
    for kind, seconds in ((RoundTrip, 16), (BusyRoom, 6)):
        found = []
        for seed in range(10):
            room, video = kind("test", seed, (360, 480), seconds), FOLDER / f"{kind.__name__}-{seed}.mp4"
            write_video(room, video)
            found.append(errors(room.posed.trajectory(), nano.poses(video))[0])
        print(f"{kind.__name__}: median {np.median(found):.2f}%, each {np.sort(found).round(2).tolist()}", flush=True)


def stock_pycolmap(video: Path) -> Trajectory:
    """Every third frame, 1,500 SIFT features, sequential matching with an overlap of 5, and the global mapper."""
    pycolmap.logging.minloglevel = pycolmap.logging.Level.ERROR.value
    with TemporaryDirectory() as name:
        images, database, models = (Path(name, part) for part in ("images", "database.db", "models"))
        images.mkdir()
        source = open_video(video)
        source.read(
            range(0, len(source), 3), lambda index, frame: Image.fromarray(frame).save(images / f"{index:06d}.bmp")
        )
        extraction = pycolmap.FeatureExtractionOptions()
        extraction.sift.max_num_features = 1500
        pycolmap.extract_features(
            database, images, camera_mode=pycolmap.CameraMode.SINGLE, extraction_options=extraction
        )
        pycolmap.match_sequential(database, pairing_options=pycolmap.SequentialPairingOptions(overlap=5))
        pycolmap.calibrate_view_graph(database)
        pycolmap.global_mapping(database, images, models)
        model = read_colmap(models / "0")
    return Trajectory(inverse(model.camera_from_world), frame_indices=np.array([int(name[:6]) for name in model.names]))


def speed(data: Path, *names: str) -> None:
    for name in names or WALKS[:1]:
        (video, truth), out = walk(data, name), FOLDER / "refined.json"
        ours, memory = sorted(measure_command("pose", video, "--out", out) for _ in range(3))[1]
        started = time.perf_counter()
        their_path = stock_pycolmap(video)
        theirs = time.perf_counter() - started
        own_error, their_error = (errors(truth, path)[0] for path in (Trajectory.load(out), their_path))
        beside = f"**{theirs / ours:.1f}x** pycolmap: {theirs:.0f} s, ATE {their_error:.1f}%"
        row(f"`pose` on {name}", f"{ours:.1f} s, {memory}, ATE {own_error:.1f}%", beside)


def solver(data: Path) -> None:
    """Both start from the same disturbed keyframes, free the lens, run on one thread, and stop at the same gain."""
    video, truth = walk(data, "euroc_mh05")
    reconstruction = CambrianP.from_pretrained("nano").reconstruct(video)
    keyframes = reconstruction.shots[0].keyframes
    with TemporaryDirectory() as folder:
        save_scene(reconstruction, Path(folder, "scene"), keyframes)
        model = pycolmap.Reconstruction(Path(folder, "scene/sparse/0"))
    images = [model.images[number] for number in sorted(model.images)]
    poses = homogeneous([image.cam_from_world().inverse().matrix() for image in images])
    step = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).mean()
    poses = moved_poses(poses, np.random.default_rng(0).normal(0, [0.001] * 3 + [0.01 * step] * 3, (len(poses), 6)))
    for image, camera_from_world in zip(images, inverse(poses), strict=True):
        image.frame.rig_from_world = pycolmap.Rigid3d(camera_from_world[:3])
    bundle, found = _as_bundle(model, poses), {}

    def ours() -> None:
        usual = np.full(len(bundle.votes), np.median(bundle.points.coordinates[:, 2]))
        adjustment = Adjustment(bundle, np.arange(len(poses)) > 0, usual, LensPrior.of(bundle.lens))
        found["ours"] = adjustment.run(25, 1e-4).world_from_camera

    def theirs() -> None:
        copy, options = pycolmap.Reconstruction(model), pycolmap.BundleAdjustmentOptions(print_summary=False)
        options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
        options.ceres.solver_options.mergedict({"num_threads": 1, "max_num_iterations": 25, "function_tolerance": 1e-4})
        options.refine_principal_point = True
        pycolmap.bundle_adjustment(copy, options)
        found["theirs"] = homogeneous(
            [copy.images[one].cam_from_world().inverse().matrix() for one in sorted(copy.images)]
        )

    with threadpool_limits(1):
        mine, other = race(ours, theirs)
    own_error, their_error = (errors(truth, Trajectory(path, frame_indices=keyframes))[0] for path in found.values())
    job = f"One adjustment of {len(poses)} keyframes and {len(bundle.seen):,} observations"
    row(job, f"{mine:.2f} s, ATE {own_error:.1f}%", f"**{other / mine:.1f}x** pycolmap's, ATE {their_error:.1f}%")


def _as_bundle(model: pycolmap.Reconstruction, poses: np.ndarray) -> Bundle:
    rows = [
        (number, element.image_id - 1, *model.images[element.image_id].points2D[element.point2D_idx].xy - 0.5)
        for number, point in enumerate(model.points3D.values())
        for element in sorted(point.track.elements, key=lambda element: element.image_id)
    ]
    (points, cameras), xy = np.array(rows)[:, :2].T.astype(np.int64), np.array(rows)[:, 2:]
    hosts = cameras[np.unique(points, return_index=True)[1]]
    xyz = np.array([[*point.xyz, 1] for point in model.points3D.values()])
    in_hosts = np.einsum("pij,pj->pi", inverse(poses)[hosts], xyz)
    camera, size_hw = model.cameras[1], (model.cameras[1].height, model.cameras[1].width)
    lens = Lens.usual(size_hw).with_intrinsics(camera.calibration_matrix(), size_hw)
    lens = replace(lens, distortion=np.append(camera.params[4:], 0))
    seen = Observations(cameras, np.ascontiguousarray(points), xy, 0 * xy, 0 * xy)
    in_form = Points(in_hosts[:, [0, 1, 3]] / in_hosts[:, 2:3], hosts, poses)
    return Bundle(poses, in_form, lens, seen, np.ones(len(hosts)), HOPELESS_NOISE)


def growth() -> None:
    """A walk that ends where it began, repeated: one shot, in which every place is seen again and again."""
    write_video(RoundTrip("test", 0, (480, 640), 20), lap := FOLDER / "lap.mp4")
    for seconds in (60, 600):
        video = looped_video((480, 640), seconds, lap)
        took, memory = measure_command("pose", video, "--out", FOLDER / "long.json")
        path = Trajectory.load(FOLDER / "long.json")
        row(
            f"`pose` on {seconds} s at 480p",
            f"{took:.0f} s, {memory}",
            f"{path.is_measured.sum()} of {len(path)} measured",
        )


if __name__ == "__main__":
    jobs = {
        "accuracy": accuracy,
        "rooms": rooms,
        "streams": streams,
        "speed": speed,
        "solver": solver,
        "growth": growth,
    }
    jobs[sys.argv[1]](*map(Path, sys.argv[2:3]), *sys.argv[3:])
