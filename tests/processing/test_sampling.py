"""Frame sampling, augmentation and fits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cambrian_p import CambrianPProcessor
from cambrian_p.processing.augmentation import Augmentation
from cambrian_p.processing.clips import PoseTargets
from cambrian_p.processing.datasets.pose_sampling import TABLE_14, DynamicSampling, covisibility_walk
from cambrian_p.processing.geometry.pose_encoding import decode_poses
from cambrian_p.processing.geometry.transforms import pinhole
from cambrian_p.processing.video.sampling import jitter_indices, uniform_indices
from samples import walk
from tiny import frames

rngs = st.integers(0, 2**31).map(np.random.default_rng)
lengths, counts = st.integers(1, 5000), st.integers(1, 128)


@given(lengths, counts)
def test_uniform_sampling_is_equation_5(length, count):
    indices = uniform_indices(length, count).tolist()
    assert indices == (sorted({i * (length - 1) // (count - 1) for i in range(count)}) if count > 1 else [0])


@given(lengths, counts, st.floats(0, 0.1), st.booleans(), rngs)
def test_jitter_keeps_order_and_bounds(length, count, ratio, repeat, rng):
    indices = uniform_indices(length, count, repeat)
    moved = jitter_indices(indices, length, ratio, rng)
    assert 0 <= moved[0] <= moved[-1] < length
    assert (np.diff(moved) >= 0).all()
    assert np.abs(moved - indices).max() <= int(length * ratio)


def test_jitter_reaches_both_ends_of_its_range():
    rng, indices = np.random.default_rng(0), uniform_indices(1000, 8)
    assert {jitter_indices(indices, 1000, 0.005, rng)[3] - indices[3] for _ in range(300)} == set(range(-5, 6))


@given(lengths, counts, st.sampled_from(list(TABLE_14.values())), rngs)
def test_dynamic_sampling_gives_distinct_rising_frames(length, count, sampling, rng):
    indices = sampling.draw(length, count, rng)
    assert len(indices) == min(length, count)
    assert (np.diff([-1, *indices, length]) > 0).all()


def test_dynamic_sampling_follows_its_probabilities():
    rng = np.random.default_rng(0)
    steps = np.array([np.diff(DynamicSampling(0.6, 0.6, 30, 100).draw(50_000, 8, rng)) for _ in range(2000)])
    is_video = ((steps >= 30) & (steps <= 100)).all(1)
    assert is_video.mean() == pytest.approx(0.6, abs=0.04)
    assert (np.ptp(steps[is_video], axis=1) == 0).mean() == pytest.approx(0.6, abs=0.04)
    assert (steps[is_video].min(), steps[is_video].max()) == (30, 100)


@given(rngs)
def test_the_covisibility_walk_backtracks_and_restarts(rng):
    overlap = np.eye(12)
    overlap[0, 1:8] = 0.4  # a star, scored 0.2 either way, which only backtracking covers; 8 to 11 see nothing
    usable = np.delete(np.arange(12), 3)
    chosen = usable[covisibility_walk(overlap, usable, 7, 0.15, rng)]
    assert sorted(chosen) == [0, 1, 2, 4, 5, 6, 7]
    assert 0 in chosen[:2]
    assert len(covisibility_walk(overlap, usable, 7, 0.2, rng)) == 1


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl"])
def test_points_project_to_the_same_pixels_after_fitting(backbones, family, fit, augment):
    processor = CambrianPProcessor.from_backbone(backbones[family], frame_size=256)
    world_from_camera = walk(3)
    point = world_from_camera[0] @ [0.5, -0.3, 4, 1]
    intrinsics = pinhole(500, 520, *((300, 250) if augment else (320, 240)))  # the crop centres the principal point
    y, x = np.mgrid[:480, :640] + 0.5
    video = []
    for pose in np.linalg.inv(world_from_camera):
        u, v, w = intrinsics @ (pose @ point)[:3]
        video.append((255 * np.exp(-((x - u / w) ** 2 + (y - v / w) ** 2) / 60)).astype(np.uint8))
    targets = PoseTargets(np.linalg.inv(world_from_camera), np.stack([intrinsics] * 3), True)

    for seed in range(4 if augment else 1):
        augmentation = Augmentation(color_probability=0) if augment else None
        clip = replace(processor.clip(video, fit=fit), targets=targets, augmentation=augmentation, seed=seed)
        fitted, metadata = clip.load(processor.layout)
        labels = clip.pose_labels(metadata)
        for image, pose, focal_hw in zip(fitted[..., 0], *decode_poses(labels.double().numpy()), strict=True):
            seen = pose @ [0.5, -0.3, 4, 1]
            projected = (focal_hw * seen[[1, 0]] / seen[2] + 0.5) * image.shape
            np.testing.assert_allclose(np.argwhere(image > 160).mean(0) + 0.5, projected, atol=0.8)
        np.testing.assert_allclose(
            metadata.trajectory(labels, True).intrinsics[:, [0, 1], [0, 1]], [[500, 520]] * 3, 1e-5
        )


def test_augmentation_follows_its_seed(backbones):
    processor = CambrianPProcessor.from_backbone(backbones["smolvlm"])
    clip = replace(
        processor.clip(frames(2)), augmentation=Augmentation(grayscale_probability=0.5, blur_probability=0.5)
    )
    first, again, *others = (replace(clip, seed=seed).load(processor.layout)[0] for seed in (0, *range(12)))
    assert np.array_equal(first, again)
    assert not any(np.array_equal(first, other) for other in others)
    assert {np.array_equal(other[..., 0], other[..., 1]) for other in others} == {False, True}
