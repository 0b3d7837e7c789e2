"""Manifests, recipes, and what each epoch is made of."""

import json
from collections import Counter

import numpy as np
import pytest
import torch

import samples
from cambrian_p import CambrianPProcessor, CambrianPTrainingConfig
from cambrian_p.cli import main
from cambrian_p.processing.datasets.manifest import parse_row
from cambrian_p.recipes.data.collator import Collator
from cambrian_p.recipes.data.epochs import Batches, Epochs
from cambrian_p.recipes.data.examples import Examples
from cambrian_p.recipes.data.mixture import count_kinds, dataset_settings, load_mixture
from cambrian_p.recipes.settings import apply_overrides, build, read_recipe
from samples import QA, put, tum_rows
from tiny import VIDEO


def load(*entries):
    return load_mixture(dataset_settings(entries), seed=0)


def rows(mixture):
    return [json.loads(row) for row in mixture.table["row"]]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return samples.published_data(tmp_path_factory.mktemp("published") / "data")


@pytest.fixture(scope="module")
def examples(backbones):
    return Examples(CambrianPProcessor.from_backbone(backbones["smolvlm"], num_frames=4))


def clip_of(examples, row, pose_only=False):
    return examples.prompt(parse_row(row, ""), pose_only, np.random.default_rng(0)).media[0]


def test_published_rows_are_joined_to_their_poses(published, monkeypatch):
    monkeypatch.chdir(published.parent)
    spatial, general = (load(entry) for entry in read_recipe("cambrian-p-7b-mix-cams")["datasets"])
    assert [row["source"] for row in rows(spatial) if "poses" in row] == ["scannet", "scannetppv2", "arkitscenes"]
    assert rows(spatial)[0]["messages"][0]["content"] == [None, "How many stools?"]
    assert [(row["source"], "poses" in row) for row in rows(general)] == [
        ("ssv2", True),
        ("star", False),
        ("guiworld", True),
    ]
    assert general.notes == {"left out by source": 1, "left out because their media are missing": 1}

    entry = read_recipe("cambrian-p-7b-mix-cams")["datasets"][1]
    assert count_kinds(load(entry | {"max_rows": 2}).table)["joint"] == 2
    kept = put(published / "sources.json", {"_note": True, "star": True, "ssv2": False})
    assert [row["source"] for row in rows(load(entry | {"sources": str(kept)}))] == ["star"]


def test_shares_of_rows_and_of_poses_can_be_taken(tmp_path):
    path = str(put(tmp_path / "many.jsonl", [{"video": "a.mp4", "poses": "a.tum", "messages": QA}] * 2000))
    counts = count_kinds(load({"path": path, "fraction": 0.5, "posed_fraction": 0.25, "repeat": 2}).table)
    assert (counts["joint"], counts["QA-only video"]) == pytest.approx((500, 1500), rel=0.12)
    assert count_kinds(load({"path": path, "use_text": False}).table)["pose-only"] == 2000


@pytest.mark.parametrize(("ratio", "added"), [(0, 0), (0.29, 29), (1, 100), (2.555, 255)])
def test_interleaving_adds_floor_beta_m_rows_evenly_over_clips(tmp_path, ratio, added):
    posed = [{"video": f"{max(i, 96)}.mp4", "poses": f"{max(i, 96)}.tum", "messages": QA} for i in range(100)]
    table = load(str(put(tmp_path / "m.jsonl", posed + [{"messages": QA}] * 7))).table
    epochs = Epochs(table, ratio, use_poses=True, seed=0)
    drawn = [epochs.group(0, position)[0] for position in range(len(epochs))]
    counts = Counter(row["video"] for row, is_added, _ in drawn if is_added)
    assert (len(drawn), counts.total()) == (107 + added, added)
    assert not added or (len(counts) == 4 and max(counts.values()) - min(counts.values()) <= 1)
    assert len({rng.random() for *_, rng in drawn}) == len(drawn)


def test_every_draw_follows_from_seed_epoch_and_row(tmp_path, examples):
    table = load(str(samples.mixed_manifest(tmp_path))).table

    def pixels(seed, *keys):
        return Collator(Epochs(table, 1, True, seed), examples)(list(keys))["pixel_values"][0, -4:]

    assert torch.equal(pixels(0, (0, 5)), pixels(0, (0, 1), (0, 5)))
    assert not torch.equal(pixels(0, (0, 5)), pixels(0, (1, 5)))
    assert not torch.equal(pixels(0, (0, 5)), pixels(1, (0, 5)))
    assert torch.equal(pixels(0, (0, 0)), pixels(1, (1, 0)))  # a question's frames are not augmented


def test_ranks_share_an_epoch_without_repeating_rows():
    ranks = [list(Batches(11, 2, rank, 3, seed=0)) for rank in range(3)]
    assert [len(batches) for batches in ranks] == [2, 2, 2]
    assert sorted(position for batches in ranks for batch in batches for _, position in batch) == list(range(11))


@pytest.mark.parametrize(
    ("bounds", "indices"),
    [
        ({"start": 0.55, "end": 1.4}, [5, 8, 11, 14]),
        ({"start_frame": 19, "end_frame": 99, "start": 0.1}, [19, 20, 21, 22]),
        ({"end_frame": 6, "current_observation_frame": 9}, [0, 2, 4, 9]),
    ],
)
def test_clip_bounds_choose_the_frames(examples, bounds, indices):
    assert clip_of(examples, {"video": str(VIDEO), "messages": QA} | bounds).indices.tolist() == indices


def test_frames_without_a_pose_stay_unlabelled(examples, tmp_path):
    row = {"video": str(VIDEO), "poses": str(put(tmp_path / "half.tum", tum_rows()[1:11])), "messages": QA}
    clip = clip_of(examples, row)
    assert clip.indices.tolist() == [1, 7, 14, 22]
    batch = examples.processor.batch([examples.prompt(parse_row(row, ""), False, np.random.default_rng(0))])
    assert batch["pose_mask"].tolist() == [[True, True, False, False]]
    assert not batch["fov_mask"].any()
    torch.testing.assert_close(batch["pose_labels"][0, 0, :7], torch.tensor([0.0, 0, 0, 0, 0, 0, 1]))
    assert set(clip_of(examples, row, pose_only=True).indices) <= set(range(1, 11))


def test_depth_normalisation_divides_by_the_mean_point_distance(examples, published):
    row = {"video": str(published / "scannetpp/0a1b2c3d4e"), "loading_type": "rec", "messages": QA, "end_frame": 0}
    plain, scaled = (
        clip_of(one, row).targets for one in (examples, Examples(examples.processor, normalize_by_depth=True))
    )
    y, x = np.mgrid[:64, :96]
    distance = 2.5 * np.sqrt(1 + ((x - 47) / 80) ** 2 + ((y - 33) / 82) ** 2).mean()
    np.testing.assert_allclose(plain.camera_from_world[:, :3, 3] / scaled.camera_from_world[:, :3, 3], distance, 1e-5)


def test_a_manifest_is_read_as_people_save_it(tmp_path):
    clean = samples.mixed_manifest(tmp_path)
    text = "\ufeff\r\n" + clean.read_text().replace("\n", "\r\n \r\n").replace('"user"', '"User"').replace(
        '"video"', '"Video"'
    )
    as_list = json.dumps([json.loads(line) for line in clean.read_text().splitlines()], indent=2)
    expected, *others = (
        [row | {"origin": ""} for row in rows(load(str(path)))]
        for path in (clean, put(tmp_path / "b.jsonl", text.encode()), put(tmp_path / "c.json", as_list))
    )
    assert len(expected) == 6
    assert others == [expected, expected]


def test_a_recipe_is_read_as_people_write_it(tmp_path):
    text = "\ufeffextends: smolvlm2-cpu\r\nlearning_rate: 1e-5\r\nsave_strategy: no\r\n"
    text += "max_steps: 1e3\r\ndatasets: mine.jsonl\r\n"
    values = read_recipe(str(put(tmp_path / "mine.yaml", text.encode())))
    apply_overrides(values, ["--num-frames", "3", "--pose_loss.fov_weight=0", "--vision_learning_rate", "2.5E-7"])
    args = build(CambrianPTrainingConfig, values, "mine.yaml")
    assert (args.learning_rate, args.vision_learning_rate, args.max_steps, args.num_frames) == (1e-5, 2.5e-7, 1000, 3)
    assert (args.save_strategy, args.datasets, args.pose_loss, args.use_peft) == (
        "no",
        ["mine.jsonl"],
        {"fov_weight": 0},
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_frame: 8", "unknown key 'num_frame'; did you mean 'num_frames'"),
        ("datasets: [{path: a, fracton: 1}]", "did you mean 'fraction'"),
        ("pose_loss: {fov: 0}", "unknown key 'fov'"),
        ("num_frames: many", "num_frames cannot be 'many'"),
        ("jitter: 0\njitter: 1", "jitter is given twice"),
        ("a:\n\tb: 1", "line 2: not valid YAML"),
        ("packing: true", "not supported"),
        ("freeze: [tower]", "the parts are"),
        ("", "key: value"),
    ],
)
def test_a_wrong_recipe_gets_one_line(tmp_path, capsys, text, message):
    assert main(["train", str(put(tmp_path / "bad.yaml", text))]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_data_check_names_every_bad_row(tmp_path, capsys):
    manifest = samples.mixed_manifest(tmp_path)
    assert main(["data", "check", str(manifest)]) == 0
    put(tmp_path / "short.kitti", samples.C2W[:9, :3].reshape(-1, 12))
    bad = {
        '{"video": ': "not valid JSON",
        json.dumps({"video": "absent.mp4", "messages": QA}): "no such video",
        json.dumps({"video": "walk.mp4", "poses": "short.kitti"}): "9 poses for the 23 frames",
        json.dumps({"video": "walk.mp4", "pose": "walk.tum", "messages": QA}): "write 'poses'",
        json.dumps({"video": "walk.mp4", "messages": QA[:1]}): "an assistant turn",
        json.dumps({"video": "walk.mp4", "poses": "walk.tum", "is_metric": "false"}): "is_metric cannot be",
        json.dumps({"video": "walk.mp4", "messages": QA, "start": 60}): "no frames between",
    }
    put(manifest, manifest.read_text() + "\n".join(bad))
    capsys.readouterr()
    assert main(["data", "check", str(manifest), "--json"]) == 1
    problems = json.loads(capsys.readouterr().out)["bad_rows"]
    assert len(problems) == len(bad)
    for number, cause in enumerate(bad.values(), 7):
        assert any(f"line {number}: " in problem and cause in problem for problem in problems)


def test_imported_folders_can_be_checked_and_shown(tmp_path, backbones, capsys):
    for write in (samples.colmap, samples.vipe, samples.scannet_raw):
        write(tmp_path / "sets" / write.__name__)
    manifest, picture = str(tmp_path / "out/manifest.jsonl"), tmp_path / "sample.png"
    assert main(["data", "import", str(tmp_path / "sets"), "--out", manifest]) == 0
    assert main(["data", "check", manifest]) == 0
    assert "3 pose-only\n" in capsys.readouterr().out
    assert (
        main(["data", "show", manifest, "--model", str(backbones["smolvlm"]), "--frames", "3", "--out", str(picture)])
        == 0
    )
    assert capsys.readouterr().out.count("camera]") == 3
    assert picture.stat().st_size > 10_000
