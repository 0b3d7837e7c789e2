"""Refining a whole video. It imports neither torch nor Numba until they are needed."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ...processing.geometry.trajectory import Trajectory
from ...processing.video.sources import FrameSource

if TYPE_CHECKING:
    from ...processing.reconstruction.reconstruction import Reconstruction


def check_lens(
    source: FrameSource | None, is_refined: bool, intrinsics: ArrayLike | None, distortion: ArrayLike | None
) -> None:
    """Refuse bad intrinsics now, and not after the slow work that comes before their use."""
    if intrinsics is None and distortion is None:
        return
    if not is_refined:
        raise ValueError("Only a refined path uses intrinsics and distortion; leave them out, or ask for one.")
    if source is not None:  # a stream's frames are not known yet
        from ...processing.reconstruction.reconstruction import lens_prior  # Numba takes a third of a second to import

        lens_prior(source, intrinsics, distortion)


def reconstruct_while_loading(
    source: FrameSource,
    rough_path: Callable[[], Trajectory],
    cuts: bool,
    progress: Callable[[float], object],
    **lens: ArrayLike,
) -> "Reconstruction":
    """Start tracking at once, while another process imports torch, loads the model and runs `rough_path`."""
    from ...processing.reconstruction.priors import Prior
    from ...processing.reconstruction.reconstruction import lens_prior, reconstruct
    from ...processing.worker import Worker

    known = lens_prior(source, **lens)
    if "transformers" in sys.modules:  # there is no import to wait for
        return reconstruct(source, Prior.of(rough_path()), known, cuts, progress)
    with ThreadPoolExecutor(1) as thread, closing(Worker(MemoryError, ImportError)) as worker:
        path = thread.submit(worker.call, None, rough_path)

        def report(share: float) -> None:
            if path.done():
                path.result()  # a failure of the model stops the tracking
            progress(share)

        return reconstruct(source, Prior(path.result), known, cuts, report)
