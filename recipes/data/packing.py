"""A batch as one sequence: no padding, and one copy of a video for all the questions about it."""

import numpy as np

from ...modeling_cambrian_p.attention import Packing
from ...modeling_cambrian_p.tokens import IGNORED_LABEL
from ...processing.prompts import Prompt


def by_trunk(prompts: list[Prompt]) -> list[list[Prompt]]:
    """Group prompts about the same frames by what stands before the frames' end. It must be equal and unlabelled."""
    groups: dict[bytes | int, list[Prompt]] = {}
    for number, prompt in enumerate(prompts):
        end = prompt.media_end
        can_share = end < len(prompt) and (prompt.labels[: end + 1] == IGNORED_LABEL).all()
        groups.setdefault(prompt.input_ids[:end].tobytes() if can_share else number, []).append(prompt)
    return list(groups.values())


def pack(groups: list[list[Prompt]]) -> tuple[Prompt, Packing]:
    pieces: list[tuple[Prompt, slice]] = []
    packing = []
    for first, *others in groups:
        end = first.media_end if others else len(first)
        branches = [first, *others] if others else []
        pieces += [(first, slice(end)), *((branch, slice(end, None)) for branch in branches)]
        packing.append([end, *(len(branch) - end for branch in branches)])
    joined = Prompt(
        np.concatenate([prompt.input_ids[part] for prompt, part in pieces]),
        np.concatenate([prompt.token_types[part] for prompt, part in pieces]),
        np.concatenate([prompt.labels[part] for prompt, part in pieces]),
        tuple(item for group in groups for item in group[0].media),
    )
    return joined, packing
