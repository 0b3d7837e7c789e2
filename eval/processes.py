"""Steps that only one of several processes may take."""

from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

T = TypeVar("T")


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
