"""The solver's parts, on exact geometry."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cambrian_p.eval.pose_metrics import compare_poses
from cambrian_p.processing.reconstruction.solver.adjustment import HOPELESS_NOISE, Adjustment, Bundle, moved_poses
from cambrian_p.processing.reconstruction.solver.lens import NUM_PARAMETERS, Lens, LensPrior
from cambrian_p.processing.reconstruction.solver.pose_graph import Edge, solve_pose_graph
from cambrian_p.processing.reconstruction.solver.projection import NUM_COLUMNS, Observations, Points, errors, project
from cambrian_p.processing.reconstruction.tracking.patches import Templates, is_corner

seeds = st.integers(0, 2**31)
CAMERAS, POINTS = 6, 80


def exact_bundle(seed):
    rng = np.random.default_rng(seed)
    poses = moved_poses(np.tile(np.eye(4), (CAMERAS, 1, 1)), rng.normal(0, [0.08] * 3 + [0.2] * 3, (CAMERAS, 6)))
    coordinates = rng.uniform([-0.5, -0.4, 0], [0.5, 0.4, 0.5], (POINTS, 3))
    points = Points(coordinates, rng.integers(CAMERAS, size=POINTS), poses)
    distortion, readout = rng.normal(0, [0.05, 0.005, 0.002, 0.002, 0.001]), rng.normal(0, 0.3, 2)
    lens = Lens((480, 640), np.array([500.0, 510]), np.array([322.0, 236]), distortion, readout)
    count = CAMERAS * POINTS
    xy, velocity, edges = np.zeros((count, 2)), rng.normal(0, 5, (count, 2)), rng.uniform(-0.5, 0.5, (count, 2))
    seen = Observations(np.arange(count) % CAMERAS, np.arange(count) // CAMERAS, xy, velocity, 0 * edges)
    for _ in range(5):  # the shutter's delay depends on the pixel
        seen = replace(seen, xy=seen.xy + errors(poses, points, lens, seen))
    return Bundle(poses, points, lens, replace(seen, edges=edges), np.ones(POINTS), HOPELESS_NOISE)


def moved(bundle, step):
    """Points stay in the world while cameras move."""
    poses = moved_poses(bundle.world_from_camera, np.tile(step[:6], (CAMERAS, 1)))
    points = replace(bundle.points, coordinates=bundle.points.coordinates + step[6:9])
    return replace(bundle, world_from_camera=poses, points=points, lens=bundle.lens.moved(step[9:]))


@given(seeds)
def test_jacobians_equal_finite_differences(seed):
    bundle = exact_bundle(seed)
    steps = 1e-6 * np.eye(NUM_COLUMNS)
    expected = [(moved(bundle, step).errors - moved(bundle, -step).errors) / 2e-6 for step in steps]
    np.testing.assert_allclose(bundle.linearize()[1], np.stack(expected, -1), atol=1e-4, rtol=1e-5)


@given(seeds)
def test_projection_is_opencvs_and_rays_undo_it(seed):
    bundle = exact_bundle(seed)
    pose, lens = bundle.world_from_camera[0], bundle.lens
    in_camera = bundle.points.in_camera(pose)
    xy = project(pose, bundle.points, lens)
    expected, _ = cv2.projectPoints(in_camera, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)
    np.testing.assert_allclose(xy, expected[:, 0], atol=1e-6)
    is_inside = ((xy > 0) & (xy < [640, 480])).all(1)
    np.testing.assert_allclose(lens.rays(xy)[is_inside], (in_camera / in_camera[:, 2:])[is_inside], atol=1e-5)


@given(seeds)
def test_a_turned_lens_sees_the_same_rays(seed):
    lens, (x, y) = exact_bundle(seed).lens, np.random.default_rng(seed).uniform(0, [[640], [480]], (2, 20))
    right, down, ahead = lens.rays(np.column_stack([x, y])).T
    upright = lens.turned_back().rays(np.column_stack([479 - y, x]))
    np.testing.assert_allclose(upright, np.column_stack([-down, right, ahead]), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_an_adjustment_recovers_poses_and_lens_despite_moving_points(seed):
    exact, rng = exact_bundle(seed), np.random.default_rng(seed)
    is_free = np.arange(CAMERAS) > 0
    poses = moved_poses(exact.world_from_camera, rng.normal(0, 0.002, (CAMERAS, 6)) * is_free[:, None])
    lens = exact.lens.moved(np.array([0.02, 0, 0, 0.01, 0, 0, 0.1, 0.1]))
    motion = rng.normal(0, 10, exact.seen.xy.shape) * (exact.seen.points < POINTS // 4)[:, None]
    seen = replace(exact.seen, xy=exact.seen.xy + motion)
    start = replace(
        exact, world_from_camera=poses, points=replace(exact.points, world_from_host=poses), lens=lens, seen=seen
    )

    found = Adjustment(start, is_free, np.ones(POINTS), LensPrior(lens, np.ones(NUM_PARAMETERS))).run(60, 1e-8)
    assert compare_poses(exact.world_from_camera, found.world_from_camera).ate < 1e-3
    np.testing.assert_allclose(found.lens.focal_xy, exact.lens.focal_xy, rtol=2e-3)
    np.testing.assert_allclose(found.lens.readout_xy, exact.lens.readout_xy, atol=0.01)
    np.testing.assert_array_equal(found.world_from_camera[0], exact.world_from_camera[0])


@given(seeds)
def test_a_pose_graph_joins_two_pieces_in_worlds_and_units_of_their_own(seed):
    rng, truth = np.random.default_rng(seed), exact_bundle(seed).world_from_camera
    unit, broken = rng.uniform(0.2, 5), truth.copy()
    broken[3:] = moved_poses(np.eye(4)[None], rng.normal(0, 0.6, (1, 6))) @ truth[3:]
    broken[3:, :3, 3] /= unit
    edges = [Edge(one, one + 1, np.linalg.inv(broken[one]) @ broken[one + 1]) for one in (0, 1, 3, 4)]
    edges.append(Edge(1, 4, np.linalg.inv(truth[1]) @ truth[4], unit))
    poses, growth = solve_pose_graph(broken, np.ones(CAMERAS), edges)
    np.testing.assert_allclose(poses, truth, atol=1e-6)
    np.testing.assert_allclose(growth, [1, 1, 1, unit, unit, unit])


@pytest.mark.parametrize("seed", range(5))
def test_patches_are_found_under_a_warp_and_a_change_of_light(seed):
    rng = np.random.default_rng(seed)
    image = cv2.GaussianBlur(rng.uniform(0, 255, (200, 200)).astype(np.float32), (0, 0), 2)
    affine = np.eye(2, 3) + rng.normal(0, [0.03, 0.03, 2], (2, 3))
    warped = 0.6 * cv2.warpAffine(image, affine, (200, 200), flags=cv2.INTER_CUBIC) + 30
    xy = rng.uniform(50, 150, (40, 2))
    expected, templates = xy @ affine[:, :2].T + affine[:, 2], Templates.cut(image, xy)
    found, _, correlations = templates.align(
        warped, expected + rng.uniform(-1, 1, xy.shape), np.tile(np.eye(2), (40, 1, 1))
    )
    assert np.median(np.linalg.norm(found - expected, axis=1)) < 0.06 and correlations.min() > 0.98


def test_an_edge_counts_only_across_itself():
    image = np.zeros((60, 60), np.float32)
    image[30:, 30:] = 200
    templates = Templates.cut(cv2.GaussianBlur(image, (0, 0), 1), np.array([[30, 30], [45, 30]]))
    edges = templates.edges(np.tile(np.eye(2), (2, 1, 1)))
    assert is_corner(edges).tolist() == [True, False]
    np.testing.assert_allclose(np.abs(edges[1]), [1, 0], atol=0.01)
