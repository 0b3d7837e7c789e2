"""Pose encodings and the pose loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cambrian_p.modeling_cambrian_p.pose_loss import PoseLossSettings, pose_loss_parts
from cambrian_p.processing.geometry import pose_encoding as geometry
from cambrian_p.processing.geometry.transforms import back_project, from_quaternions, pinhole, to_quaternions
from cambrian_p.recipes.training.meter import _degrees_between

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


def random_poses(seed, count=6):
    rng = np.random.default_rng(seed)
    return from_quaternions(Rotation.random(count, rng=rng).as_quat(), rng.normal(size=(count, 3)))


def encodings(seed):
    return torch.from_numpy(geometry.encode_poses(random_poses(seed), np.ones((6, 2)) + seed % 3)).float()


def loss(predicted, target, is_metric=True, pose_mask=None, fov_mask=None, **settings):
    every = torch.ones(len(target), dtype=torch.bool)
    masks = (every[None] if mask is None else mask[None] for mask in (pose_mask, fov_mask))
    flags = torch.tensor([is_metric])
    return pose_loss_parts(predicted[None, None], target[None], *masks, flags, PoseLossSettings(**settings))[0]


@given(seeds, st.sampled_from([0, 1e-7, 1, np.pi - 1e-7, np.pi]), st.sampled_from([torch.float32, torch.float64]))
def test_quaternions_round_trip_at_every_angle(seed, angle, dtype):
    axis = np.random.default_rng(seed).normal(size=3)
    rotation = Rotation.from_rotvec(angle * axis / np.linalg.norm(axis))
    pose = np.eye(4)[None]
    pose[0, :3, :3] = rotation.as_matrix()
    (quat,) = to_quaternions(pose)
    assert quat[3] >= 0
    assert abs(quat @ rotation.as_quat()) == pytest.approx(1, abs=1e-6)
    close(from_quaternions(-3 * quat[None], np.zeros((1, 3))), pose)
    turned = _degrees_between(torch.tensor(-3 * quat, dtype=dtype), torch.tensor([0, 0, 0, 1], dtype=dtype))
    assert turned.deg2rad() == pytest.approx(angle, abs=1e-6)


def test_a_zero_quaternion_is_a_lost_frame_in_an_encoding_as_in_a_file():
    assert np.isnan(geometry.decode_poses(np.zeros((1, 9)))[0][0, :3, :3]).all()


@given(seeds)
def test_back_projected_pixels_project_to_themselves(seed):
    x, y, depth = np.random.default_rng(seed).uniform(0.1, 100, (3, 5))
    intrinsics = pinhole(80, 90, 40, 30)
    close(back_project(x, y, depth, intrinsics) @ intrinsics.T, np.stack([x * depth, y * depth, depth], -1))


@given(seeds)
def test_encodings_round_trip(seed):
    poses, focal = random_poses(seed), 0.3 + np.random.default_rng(seed).random((6, 2))
    close(geometry.decode_poses(geometry.encode_poses(poses, focal)), (poses, focal))


@given(seeds, seeds)
def test_relative_poses_ignore_the_choice_of_world(seed, other):
    poses = random_poses(seed)
    relative = geometry.relative_to_first(poses @ random_poses(other, 1))
    close(relative, geometry.relative_to_first(poses))
    close(relative[0], np.eye(4))


@given(seeds, st.booleans())
def test_the_loss_is_equation_3(seed, is_metric):
    target = encodings(seed)
    predicted = target + 0.2 * encodings(seed + 1)
    t, t_hat = target[:, :3], predicted[:, :3]
    scale = 1 if is_metric else (t_hat * t).sum() / (t_hat * t_hat).sum()
    mean_step = (t[1:] - t[:-1]).norm(dim=1).mean()
    errors = (scale * t_hat - t) / mean_step, (predicted - target)[:, 3:7], (predicted - target)[:, 7:]
    close(loss(predicted, target, is_metric), torch.stack([error.abs().sum(1).mean() for error in errors]))


@given(seeds, st.floats(1e-4, 1e4), st.floats(1e-2, 1e2))
def test_only_metric_samples_feel_scale(seed, target_scale, predicted_scale):
    def scaled(encoding, factor):
        return torch.cat([encoding[:, :3] * factor, encoding[:, 3:]], 1)

    predicted, target = encodings(seed), encodings(seed + 1)
    moved = loss(scaled(predicted, predicted_scale), scaled(target, target_scale), False)
    close(moved, loss(predicted, target, False), rtol=1e-4, atol=1e-5)
    assert loss(scaled(target, 2), target, False)[0] < 1e-5 < 0.1 < loss(scaled(target, 2), target, True)[0]
    assert loss(scaled(target, -1), target, False)[0] > 0.1


def test_no_gradient_flows_through_the_scale():
    target, predicted = encodings(0), (encodings(0) + 0.3 * encodings(1)).requires_grad_()
    loss(predicted, target, False)[0].backward()
    assert predicted.grad[:, :3].abs().unique().numel() == 1  # the L1 sign times one constant


@given(seeds)
def test_masked_frames_count_as_absent(seed):
    predicted, target = encodings(seed), encodings(seed + 1)
    mask = torch.tensor([True, False, True, True, False, True])
    spoiled = torch.where(mask[:, None], target, torch.nan)
    close(loss(predicted, spoiled, False, mask), loss(predicted[mask], target[mask], False))
    assert loss(predicted, spoiled, False, mask, mask & False)[2] == 0
    assert loss(predicted, spoiled, False, mask & False).tolist() == [0, 0, 0]


def test_the_sign_of_a_target_quaternion_does_not_matter():
    flipped = encodings(1) * torch.tensor([1, 1, 1, -1, -1, -1, -1, 1, 1])
    close(loss(encodings(0), flipped), loss(encodings(0), encodings(1)))


@pytest.mark.parametrize("is_metric", [False, True])
@pytest.mark.parametrize("frames", [1, 6])
def test_a_camera_that_stands_still_gives_finite_gradients(is_metric, frames):
    still = torch.tensor([0.0, 0, 0, 0, 0, 0, 1, 1, 1]).repeat(frames, 1)
    for start in (still, encodings(0)[:frames]):
        predicted = start.bfloat16().requires_grad_()
        parts = loss(predicted, still, is_metric)
        parts.sum().backward()
        assert parts.dtype == torch.float32
        assert parts.max() < 1e3
        assert predicted.grad.abs().max() < 1e3
