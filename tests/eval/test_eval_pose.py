import json

import numpy as np
import pytest
from evo.core import sync
from evo.core.trajectory import PoseTrajectory3D
from hypothesis import given
from hypothesis import strategies as st

import samples
from cambrian_p import CambrianP, Trajectory
from cambrian_p.cli import main
from cambrian_p.eval.evaluate_metrics import PoseErrors
from cambrian_p.eval.pose.file_comparison import match_times
from cambrian_p.eval.pose.protocols import sequences
from cambrian_p.eval.pose_metrics import compare_poses, no_motion, straight_line
from samples import C2W, COUNT, PIXELS, put, tum_rows, walk
from tiny import RELEASED

MODEL = str(RELEASED / "checkpoints" / "p-64-bidirectional")


def run(capsys, *arguments):
    assert main(["--traceback", "eval", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("number", range(7))
def test_real_trajectories_score_as_evo_scores_them(real_data, capsys, number):
    folder = real_data / "trajectories"
    pair = json.loads((folder / "expected_metrics.json").read_text())["pairs"][number]
    errors = run(capsys, "trajectory", folder / pair["reference"], folder / pair["estimate"])
    names = {"poses": "matched_poses", "scale": "sim3_scale", "ate": "ate_rmse_m", "rpe_trans": "rpe_trans_rmse_m"}
    for ours, theirs in (names | {"rpe_rot_deg": "rpe_rot_rmse_deg"}).items():
        assert errors[ours] == pytest.approx(pair[theirs], abs=1e-9), ours


@given(st.integers(0, 2**31), st.integers(-1, 1))
def test_times_match_as_in_evo_with_repeats(seed, longer):
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.integers(0, 40, count)) / 128 for count in (20, 20 + 5 * longer)]
    paths = [PoseTrajectory3D(np.arange(len(t))[:, None] * [1.0, 0, 0], np.eye(4)[[0] * len(t)], t) for t in times]
    expected = [path.positions_xyz[:, 0] for path in sync.associate_trajectories(*paths, max_diff=0.01)]
    np.testing.assert_array_equal(match_times(*times, 0.01), expected)


@given(st.integers(0, 2**31), st.floats(0.01, 100))
def test_a_similar_path_has_no_error(seed, scale):
    moved = walk(1, seed) @ C2W
    moved[:, :3, 3] *= scale
    errors = compare_poses(C2W, moved)
    assert max(errors.ate, errors.rpe_trans, errors.rpe_rot_deg) < 1e-6
    assert errors.scale == pytest.approx(1 / scale)
    assert compare_poses(C2W, moved, with_scale=False).ate == pytest.approx(
        abs(scale - 1) * np.linalg.norm(C2W[:, :3, 3].std(0)), abs=1e-6
    )


def test_straight_and_still_paths_get_a_status():
    line, still = straight_line(C2W), no_motion(C2W)
    assert vars(compare_poses(line, walk(1) @ line)) == pytest.approx(
        {"ate": 0, "rpe_trans": 0, "rpe_rot_deg": 0, "scale": 1, "poses": COUNT, "status": "straight"}, abs=1e-6
    )
    assert [compare_poses(*pair).status for pair in ((still, still), (still, C2W), (C2W, still))] == ["still"] * 3
    assert compare_poses(C2W, still).ate == pytest.approx(np.linalg.norm(C2W[:, :3, 3].std(0)))


def test_the_evaluate_metric_is_the_same_function():
    assert PoseErrors(keep_in_memory=True).compute(predictions=walk(seed=1), references=C2W) == vars(
        compare_poses(C2W, walk(seed=1))
    )


def test_files_of_different_kinds_are_compared(tmp_path, capsys):
    Trajectory(C2W[::2], frame_indices=range(0, COUNT, 2), timestamps=np.arange(0, COUNT, 2) / 10).save(
        tmp_path / "ours.json"
    )
    Trajectory(C2W).save(tmp_path / "truth.kitti")
    for truth in (tmp_path / "truth.kitti", put(tmp_path / "truth.tum", tum_rows())):
        errors = run(capsys, "trajectory", truth, tmp_path / "ours.json", "--plot", tmp_path / "a.png")
        assert (errors["poses"], errors["ate"]) == (12, pytest.approx(0, abs=1e-9))
    assert main(["eval", "trajectory", str(truth), str(tmp_path / "ours.json"), "--offset", "50"]) == 1
    assert "share 0 times" in capsys.readouterr().err


def tum(folder):
    for i in range(COUNT):
        put(folder / f"rgb/{5 + i / 10:.6f}.png", PIXELS[i])
    put(
        folder / "rgb.txt", "# images\n" + "".join(f"{5 + i / 10:.6f} rgb/{5 + i / 10:.6f}.png\n" for i in range(COUNT))
    )
    put(folder / "groundtruth.txt", tum_rows(times=5.003 + np.arange(COUNT) / 10)[1:])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("protocols")
    samples.scannet_raw(root / "scannet/scene0707_00")
    put(samples.scannet_raw(root / "scannet/scene0711_00") / "pose/6.txt", np.full((4, 4), -np.inf))
    put(samples.scannet_raw(root / "scannet/scene0712_00") / "pose/7.txt", np.full((4, 4), -np.inf))
    tum(root / "tum/rgbd_dataset_freiburg3_sitting_xyz")
    for folder, images, poses, rows in (
        (root / "scannet/scene0708_00", "color_90", "pose_90.txt", C2W[::3].reshape(-1, 16)),
        (root / "scannet/scene0709_00", "color_90", "pose_90.txt", straight_line(C2W[::3]).reshape(-1, 16)),
        (root / "tum/rgbd_dataset_freiburg3_walking_rpy", "rgb_90", "groundtruth_90.txt", tum_rows()[1::3]),
    ):
        put(folder / poses, rows)
        for i in range(8):
            put(folder / images / f"frame_{i:04d}.png", PIXELS[3 * i])
    samples.sintel(root / "sintel/training")
    for part in ("final", "camdata_left"):
        (root / "sintel/training" / part / "cave").rename(root / "sintel/training" / part / "cave_2")
    (root / "sintel/training/final/bamboo_1").mkdir()
    return root


@pytest.mark.parametrize(
    ("protocol", "scored", "truth", "reasons"),
    [
        (
            "scannet",
            3,
            C2W[::3],
            {"scene0711_00": "not finite", "scene0709_00": "straight", "scene0806_00": "not found"},
        ),
        ("tum", 2, C2W[1::3], {"rgbd_dataset_freiburg3_sitting_rpy": "not found"}),
        ("sintel", 1, C2W, {"bamboo_1": "not one of the protocol's 14"}),
    ],
    ids=["scannet", "tum", "sintel"],
)
def test_protocols_run_on_raw_and_prepared_folders(root, tmp_path, capsys, protocol, scored, truth, reasons):
    out = tmp_path / "results.json"
    figures = run(capsys, "pose", protocol, root / protocol, "--model", MODEL, "--dtype", "float32", "--out", out)
    assert len(figures["sequences"]) == scored
    assert all(reason in figures["left_out"][name] for name, reason in reasons.items())
    readers = dict(sequences(protocol, root / protocol))
    for name in figures["sequences"]:
        np.testing.assert_allclose(readers[name]().world_from_camera, truth, atol=1e-9)

    model = CambrianP.from_pretrained(MODEL, "float32")
    for method in ("offline", "streamed"):
        path = model.poses(readers[name]().frames, all_frames=True, stream=method == "streamed", refine=False)
        assert figures["sequences"][name][method]["ate"] == pytest.approx(
            compare_poses(truth, path.world_from_camera).ate
        )
    assert list(figures["means"]) == ["offline", "streamed", "refined", "no motion", "straight line"]
    assert figures["means"]["offline"] != figures["means"]["streamed"]
    assert json.loads(out.read_text())["model"]["revision"].startswith("sha256:")
    assert out.with_suffix(".png").exists()
    assert run(capsys, "compare", out, out)["difference"] == 0


def test_any_posed_clip_can_be_scored(tmp_path, capsys):
    samples.vipe(tmp_path / "sets/a")
    samples.kitti(tmp_path / "sets/b")
    figures = run(
        capsys,
        "pose",
        "any",
        tmp_path / "sets",
        "--frames=5",
        "--stride=4",
        "--model",
        MODEL,
        "--out",
        tmp_path / "r.json",
    )
    assert [one["offline"]["poses"] for one in figures["sequences"].values()] == [5, 5]
