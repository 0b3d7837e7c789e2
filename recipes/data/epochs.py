"""Which rows each step and rank gets. The order, and every draw for a row, follow from (seed, epoch, row) alone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset

from ...processing.datasets.manifest import opens_with_its_only_video
from .mixture import POSE_ONLY, column, count_kinds

Key = tuple[int, int]  # the epoch, and a position in `Epochs`


class Epochs:
    """The table's rows, then floor(beta x M) pose-only rows for its M posed ones, spread evenly over their clips.

    Up to `questions_per_video` rows about one video take a single position. Each epoch groups them anew.
    """

    def __init__(
        self, table: Dataset, interleave_ratio: float, use_poses: bool, seed: int, questions_per_video: int = 1
    ) -> None:
        self.table, self.seed = table, seed
        kinds, clips = column(table, "kind"), column(table, "clip")
        posed = np.flatnonzero(kinds <= POSE_ONLY)
        self.rows = np.arange(len(table)) if use_poses else np.flatnonzero(kinds != POSE_ONLY)
        self.added = int(interleave_ratio * len(posed) + 1e-9) if use_poses else 0
        self.clip_rows = np.random.default_rng(seed).permutation(posed[np.unique(clips[posed], return_index=True)[1]])
        self.counts, self.posed = count_kinds(table), len(posed) * use_poses
        if not use_poses:
            self.counts["QA-only video"] += self.counts["joint"]
            self.counts |= {"joint": 0, "pose-only": 0}
        self.views = _views(table)[self.rows] if questions_per_video > 1 else self.rows
        ordered = np.sort(self.views)
        place_in_view = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
        self.bounds = np.append(np.flatnonzero(place_in_view % questions_per_video == 0), len(ordered))
        self.groups = len(self.bounds) - 1
        self._order = -1, self.rows

    def __len__(self) -> int:
        return self.groups + self.added

    def _grouped(self, epoch: int) -> np.ndarray:
        if self.groups < len(self.rows) and self._order[0] != epoch:
            draws = np.random.default_rng([self.seed, epoch]).random(len(self.rows))
            self._order = epoch, self.rows[np.lexsort((draws, self.views))]
        return self._order[1]

    def group(self, epoch: int, position: int) -> list[tuple[dict[str, Any], bool, np.random.Generator]]:
        """Each row at a position, whether it is an added one, and its random numbers, which are the same for all."""
        if is_added := position >= self.groups:
            turn = epoch * self.added + position - self.groups  # later epochs go on where this one stops
            indices, stream = [int(self.clip_rows[turn % len(self.clip_rows)])], len(self.table) + turn
        else:
            indices = self._grouped(epoch)[self.bounds[position] : self.bounds[position + 1]].tolist()
            stream = indices[0]
        seeds = [self.seed, epoch, stream]
        return [(json.loads(self.table[index]["row"]), is_added, np.random.default_rng(seeds)) for index in indices]

    def sizes(self) -> np.ndarray:
        """For each position, a number that orders rows by kind, and within a kind by the length of their text."""
        lengths = pc.binary_length(self.table.select_columns("row").with_format("arrow")[:]["row"]).to_numpy()
        rows, starts = self._grouped(0), self.bounds[:-1]
        kinds = column(self.table, "kind")[rows[starts]].astype(np.int64)
        return np.append((kinds << 32) + np.add.reduceat(lengths[rows], starts), np.full(self.added, POSE_ONLY << 32))

    def describe(self) -> str:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())
        shared = f", in {len(self):,} groups that share a video" * (self.groups < len(self.rows))
        total = len(self.rows) + self.added
        return f"Rows: {counts}; {self.added:,} pose-only added by interleaving; {total:,} an epoch{shared}"


def _views(table: Dataset) -> np.ndarray:
    """A number that is the same for rows that differ only in their questions about one video."""
    numbers: dict[str | int, int] = {}
    views: list[int] = []
    for batch in table.select_columns("row").iter(10_000):
        for row in map(json.loads, batch["row"]):
            view = repr(sorted(item for item in row.items() if item[0] not in ("messages", "origin")))
            views.append(numbers.setdefault(view if opens_with_its_only_video(row) else len(views), len(numbers)))
    return np.array(views, int)


@dataclass
class Batches:
    """One rank's batches. A step sees the same rows however it is split into ranks and accumulation steps."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    seed: int | None  # None keeps the order
    drop_last: bool = False
    accumulation: int = 1
    sizes: np.ndarray | None = None  # with these, ranks get rows of like size, so that none waits for another
    epoch: int = 0
    skip: int = 0

    def __len__(self) -> int:
        full, rest = divmod(self.length, self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last) - self.skip

    def __iter__(self) -> Iterator[list[Key]]:
        order = np.arange(self.length)
        if self.seed is not None:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        size, count = self.batch_size * self.world_size, self.skip + len(self)
        for batch in range(self.skip, count):
            if self.sizes is None:
                positions = order[batch * size : (batch + 1) * size][self.rank :: self.world_size]
            else:
                first = batch - batch % self.accumulation
                last = min(first + self.accumulation, count)
                step = order[first * size : last * size]
                # Sort the step's rows by size and assign them to ranks in snake order, so that each rank gets about as
                # many tokens. The rounds of that go to the step's batches in turn.
                rounds, slots = np.divmod(np.arange(len(step)), self.world_size)
                is_mine = np.where(rounds % 2, self.world_size - 1 - slots, slots) == self.rank
                is_now = rounds % (last - first) == batch - first
                positions = step[np.argsort(-self.sizes[step], kind="stable")][is_mine & is_now]
            yield [(self.epoch, position) for position in positions.tolist()]
