"""Checking what a user says of the camera, before the slow work that would come first."""

from numpy.typing import ArrayLike

from .processing.frames import FrameSource


def check_lens(
    source: FrameSource, is_refined: bool, intrinsics: ArrayLike | None, distortion: ArrayLike | None
) -> None:
    if intrinsics is None and distortion is None:
        return
    if not is_refined:
        raise ValueError("Only a refined path uses intrinsics and distortion; leave them out, or ask for one.")
    from .processing.reconstruction.reconstruction import lens_prior  # Numba takes a third of a second to import

    lens_prior(source, intrinsics, distortion)
