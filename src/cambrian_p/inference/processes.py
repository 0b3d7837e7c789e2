"""Working as one of several processes."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

T = TypeVar("T")


def join_processes(device: str | None) -> PartialState:
    """They wait for each other at the end, and one may have hours more to do. NCCL would give up after ten minutes."""
    return PartialState(cpu=device == "cpu" or not torch.accelerator.is_available(), timeout=timedelta(days=2))


def in_main_process(step: Callable[[], T]) -> T:
    """Every process must call this. All of them get the step's result, or raise its error."""
    outcome: list[Any] = [None]
    if PartialState().is_main_process:
        try:
            outcome[0] = step()
        except (ValueError, OSError) as error:
            outcome[0] = error
    (result,) = broadcast_object_list(outcome)
    if isinstance(result, Exception):
        raise result
    return result
