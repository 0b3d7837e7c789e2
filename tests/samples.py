"""One small made-up sequence, written in each data set's own layout and conventions."""

import json
import shutil
import struct

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from tiny import VIDEO, frames

COUNT, HEIGHT, WIDTH = 23, 64, 96  # those of VIDEO
K = np.array([[80.0, 0, 47], [0, 82, 33], [0, 0, 1]])
FX_FY_CX_CY = [80.0, 82.0, 47.0, 33.0]
PIXELS = frames(COUNT, size_hw=(HEIGHT, WIDTH))
DEPTH_MM = np.full((HEIGHT, WIDTH), 2500, np.uint16)
QA = [{"role": "user", "content": "Which way did I turn?"}, {"role": "assistant", "content": "Left."}]


def walk(count=COUNT, seed=0):
    """`world_from_camera` of a level camera in a world whose up is +z."""
    rng = np.random.default_rng(seed)
    level = Rotation.from_matrix([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = (level * Rotation.from_rotvec(rng.normal(0, 0.04, (count, 3)).cumsum(0))).as_matrix()
    poses[:, :3, 3] = rng.normal(0.05, 0.1, (count, 3)).cumsum(0)
    return poses


C2W = walk()
W2C = np.linalg.inv(C2W)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in content))
    elif path.suffix in (".png", ".jpg"):
        Image.fromarray(np.ascontiguousarray(content)).save(path)
    elif path.suffix == ".exr":
        import OpenEXR

        OpenEXR.File({"type": OpenEXR.scanlineimage}, {"Z": content.astype(np.float16)}).write(str(path))
    else:
        np.savetxt(path, content)
    return path


def copy_video(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(VIDEO, path)


def tum_rows(poses=C2W, times=None):
    times = np.arange(len(poses)) / 10 if times is None else times
    return np.column_stack([times, poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()])


def scannet_raw(folder):
    for i in range(COUNT):
        put(folder / f"color/{i}.jpg", PIXELS[i])
        put(folder / f"depth/{i}.png", DEPTH_MM)
        put(folder / f"pose/{i}.txt", C2W[i])
    put(folder / "intrinsic/intrinsic_color.txt", np.block([[K, np.zeros((3, 1))], [np.eye(4)[3]]]))
    return folder


def scannet_processed(folder):
    for i in range(COUNT):
        put(folder / f"color/{2 * i:05d}.jpg", PIXELS[i])
        put(folder / f"depth/{2 * i:05d}.png", DEPTH_MM)
        put(folder / f"cam/{2 * i:05d}.npz", {"pose": C2W[i], "intrinsics": K})
    return folder


def colmap_text(folder, names):
    put(folder / "cameras.txt", f"# comment\n3 OPENCV {WIDTH} {HEIGHT} 80 82 47 33 0 0 0 0\n")
    rows = tum_rows(W2C)[:, [7, 4, 5, 6, 1, 2, 3]].tolist()
    lines = [f"{90 - i} {' '.join(map(str, rows[i]))} 3 {names[i]}\n{'1 2 -1' * (i % 2)}\n" for i in range(COUNT)]
    put(folder / "images.txt", "# comment\n" + "".join(reversed(lines)))
    put(folder / "points3D.txt", "")


def scannetpp_raw(folder):
    names = [f"frame_{10 * i:06d}" for i in range(COUNT)]
    for name, pixels in zip(names, PIXELS, strict=True):
        put(folder / f"iphone/rgb/{name}.jpg", pixels)
        put(folder / f"iphone/depth/{name}.png", DEPTH_MM)
    colmap_text(folder / "iphone/colmap", [f"iphone/{name}.jpg" for name in names])
    return folder


def scannetpp_processed(folder):
    names = [f"frame_{10 * i:06d}" for i in range(COUNT)]
    for name, pixels in zip(names, PIXELS, strict=True):
        put(folder / f"images/{name}.jpg", pixels)
        put(folder / f"depth/{name}.png", DEPTH_MM)
    arrays = {"images": ["DSC01", *names], "trajectories": [np.eye(4), *C2W], "intrinsics": [K] * (COUNT + 1)}
    put(folder / "scene_metadata_all.npz", arrays | {"video_collection": np.array({"needs": "pickle"})})
    return folder


def arkitscenes_raw(folder, clockwise_turns=0):
    """Stored turned by so many quarters from upright."""
    poses, (width, height, fx, fy, cx, cy) = W2C, (WIDTH, HEIGHT, *FX_FY_CX_CY)
    for _ in range(clockwise_turns):
        poses = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ poses
        width, height, fx, fy, cx, cy = height, width, fy, fx, height - cy, cx
    times = 999 + np.arange(COUNT) / 10
    for i, time in enumerate(times):
        put(folder / f"vga_wide/7_{time:.3f}.png", np.rot90(PIXELS[i], -clockwise_turns))
        put(folder / f"lowres_depth/7_{time:.3f}.png", np.rot90(DEPTH_MM, -clockwise_turns))
        put(folder / f"vga_wide_intrinsics/7_{time + (i % 3 - 1) / 1000:.3f}.pincam", [[width, height, fx, fy, cx, cy]])
    rotations = Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()
    put(folder / "lowres_wide.traj", np.column_stack([times, rotations, poses[:, :3, 3]]))
    return folder


def arkitscenes_processed(folder):
    names = [f"7_{999 + i / 10:.3f}" for i in range(COUNT)]
    for name, pixels in zip(names, PIXELS, strict=True):
        put(folder / f"vga_wide/{name}.jpg", pixels)
        put(folder / f"lowres_depth/{name}.png", DEPTH_MM)
    arrays = {"images": [f"{name}.png" for name in names], "trajectories": C2W}
    put(folder / "scene_metadata_all.npz", arrays | {"intrinsics": [[WIDTH, HEIGHT, *FX_FY_CX_CY]] * COUNT})
    return folder


def wai(folder, bad=()):
    records = []
    for i in range(COUNT):
        put(folder / f"images/{i}.png", PIXELS[i])
        put(folder / f"depth/{i}.exr", DEPTH_MM / 1000)
        records.append({"file_path": f"images/{i}.png", "depth": f"depth/{i}.exr", "is_bad": i in bad})
        records[-1]["transform_matrix"] = C2W[i].tolist()
    camera = dict(zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), (*FX_FY_CX_CY, WIDTH, HEIGHT), strict=True))
    meta = {"dataset_name": "spring", "camera_convention": "opencv", "scale_type": "metric", "frames": records}
    put(folder / "scene_meta.json", meta | camera)
    near = np.abs(np.arange(COUNT)[:, None] - np.arange(COUNT)) < 3
    put(folder / f"covisibility/v0/pairwise_covisibility--{COUNT}x{COUNT}.npy", near.astype(np.float32))
    return folder


def vipe(folder):
    copy_video(folder / "rgb/clip.mp4")
    put(folder / "pose/clip.npz", {"data": C2W, "inds": np.arange(COUNT)})
    put(folder / "intrinsics/clip.npz", {"data": [FX_FY_CX_CY] * COUNT, "inds": np.arange(COUNT)})
    exr = put(folder / "maps/00000.exr", DEPTH_MM / 1000)
    shutil.make_archive(folder / "depth/clip", "zip", exr.parent)
    return folder


def sintel(folder):
    for i in range(COUNT):
        put(folder / f"final/cave/frame_{i + 1:04d}.png", PIXELS[i])
        put(folder / f"camdata_left/cave/frame_{i + 1:04d}.cam", b"PIEH" + K.tobytes() + W2C[i, :3].tobytes())
    depth = b"PIEH" + struct.pack("<ii", WIDTH, HEIGHT) + (DEPTH_MM / 1000).astype("<f4").tobytes()
    put(folder / "depth/cave/frame_0001.dpt", depth)
    return folder / "final/cave"


def kitti(folder):
    camera_2_from_0 = np.eye(4)
    camera_2_from_0[0, 3] = 0.06
    for i in range(COUNT):
        put(folder / f"sequences/04/image_2/{i:06d}.png", PIXELS[i])
    lines = (
        f"P{k}: {' '.join(map(str, (K @ (camera_2_from_0 if k == 2 else np.eye(4))[:3]).ravel()))}\n" for k in range(4)
    )
    put(folder / "sequences/04/calib.txt", "".join(lines))
    put(folder / "poses/04.txt", (C2W @ camera_2_from_0)[:, :3].reshape(-1, 12))
    return folder / "sequences/04"


def euroc(folder):
    body_from_camera = walk(1, seed=5)[0]
    times = 1403715273262142976 + np.arange(COUNT) * 50_000_000
    for time, pixels in zip(times, PIXELS, strict=True):
        put(folder / f"mav0/cam0/data/{time}.png", pixels)
    sensor = f"%YAML:1.0\nT_BS:\n  data: {body_from_camera.ravel().tolist()}\nintrinsics: {FX_FY_CX_CY}\n"
    put(folder / "mav0/cam0/sensor.yaml", sensor)
    rows = tum_rows(C2W @ np.linalg.inv(body_from_camera))[:, [1, 2, 3, 7, 4, 5, 6]].tolist()
    lines = (",".join(map(str, [time, *row, *[0] * 9])) + "\n" for time, row in zip(times, rows, strict=True))
    put(folder / "mav0/state_groundtruth_estimate0/data.csv", "#timestamp, p_RS_R_x [m]\n" + "".join(lines))
    return folder


def colmap(folder):
    for i in range(COUNT):
        put(folder / f"images/photo {i}.png", PIXELS[i])
    colmap_text(folder / "sparse/0", [f"photo {i}.png" for i in range(COUNT)])
    return folder


def colmap_binary(folder):
    import pycolmap

    for i in range(COUNT):
        put(folder / f"images/{i}.png", PIXELS[i])
    colmap_text(folder / "sparse/0", [f"{i}.png" for i in range(COUNT)])
    pycolmap.Reconstruction(folder / "sparse/0").write_binary(folder / "sparse/0")
    put(folder / "sparse/0/images.txt", "binary wins")
    return folder


def transforms(folder):
    records = []
    for i in reversed(range(COUNT)):
        put(folder / f"train/r_{i}.png", PIXELS[i])
        records.append({"file_path": f"./train/r_{i}", "transform_matrix": (C2W[i] * [1, -1, -1, 1]).tolist()})
    put(
        folder / "transforms.json",
        dict(zip(("fl_x", "fl_y", "cx", "cy"), FX_FY_CX_CY, strict=True)) | {"frames": records},
    )
    return folder


def frame_folder(folder):
    for i in range(COUNT):
        put(folder / f"frames/{i}.png", PIXELS[i])
    put(folder / "poses.tum", tum_rows())
    put(folder / "K.txt", K)
    return folder


def mixed_manifest(folder):
    """One row of every kind, with unequal frame counts."""
    copy_video(folder / "walk.mp4")
    put(folder / "walk.tum", tum_rows())
    put(folder / "still.png", PIXELS[0])
    posed = {"video": "walk.mp4", "poses": "walk.tum"}
    rows = [
        posed | {"is_metric": True, "intrinsics": FX_FY_CX_CY, "messages": QA},
        posed | {"start_frame": 4, "end_frame": 6},
        {"video": "walk.mp4", "messages": QA * 2},
        {"messages": [QA[0], {"role": "assistant", "content": "There is no video to tell from."}]},
        {"image": ["still.png", "still.png"], "messages": QA},
        posed | {"is_metric": True},
    ]
    return put(folder / "manifest.jsonl", rows)


def published_data(root):
    """What the built-in recipes expect under data/, as each is published."""

    def turns(question="How many stools?"):
        return [{"from": "human", "value": f"<image>\n{question}"}, {"from": "gpt", "value": "3"}]

    scannet_processed(root / "scannet/scans_train/scene0012_01")
    scannetpp_processed(root / "scannetpp/0a1b2c3d4e")
    arkitscenes_processed(root / "arkitscenes/Training/4100")
    videos = ["scannet/scene0012_01.mp4", "scannetppv2/0a1b2c3d4e.mp4", "arkitscenes/4100.mp4", "s3dis/area_1/hall.mp4"]
    copy_video(root / "VSI-590K" / videos[-1])
    put(root / "VSI-590K/hypersim/0.png", PIXELS[0])
    rows = [{"video": video} for video in videos] + [{"image": "hypersim/0.png"}]
    put(root / "VSI-590K/vsi_590k.jsonl", [row | {"question_type": "count", "conversations": turns()} for row in rows])
    put(root / "VLM-3R/train.json", [{"video": "scannet/videos/scene0012_01.mp4", "conversations": turns("Where?")}])
    wai(root / "mapanything/spring/yard")

    general = ["ssv2/7.mp4", "star/7.mp4", "guiworld/android/x.mp4", "webvid/9.mp4", "tgif/absent.gif"]
    for video in general[:-1]:
        copy_video(root / "Cambrian-S-3M" / video)
    rows = [{"video": video, "start": 0.5, "end": 1.9, "conversations": turns()} for video in general]
    put(root / "Cambrian-S-3M/cambrian_s_3m.jsonl", rows)
    for source, stem in (("ssv2", "7"), ("guiworld", "x")):
        arrays = {"data": C2W, "inds": np.arange(COUNT)}
        put(root / f"Cambrian-P-Data/results/result_3/{source}/{stem}/pose/{stem}.npz", arrays)
    return root
