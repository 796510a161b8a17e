"""Chooses the launches of a round, for as long as one is worth its cost."""

from collections.abc import Sequence

import numpy as np

from servemake.tuning.choice import Worlds
from servemake.tuning.inputs import Candidate, Goal, Launch
from servemake.tuning.options import Options

GRID_LOADS = 6
SMALLEST_GRID_GPU_S = 3600  # to skip a launch of a smaller grid saves too little for its risk


class Scheduler:
    """Translates between launches and the rows and columns of the options."""

    def __init__(
        self, candidates: Sequence[Candidate], options: Options, worlds: Worlds, running: str | None
    ) -> None:
        self._candidates, self._options, self._worlds = candidates, options, worlds
        startups = np.array([c.held_gpus * c.startup_s for c in candidates])
        self._startups = startups * [c.name != running for c in candidates]
        self._is_free = np.ones(len(candidates), dtype=bool)
        # Where no loads are listed, a grid would have about this many.
        points = np.array([len(c.loads) or GRID_LOADS for c in candidates])
        listed = np.maximum(options.is_allowed.sum(axis=1), 1)
        each = (options.gpu_seconds * options.is_allowed).sum(axis=1) / listed
        self.grid_gpu_seconds = float(startups.sum() + each @ points)

    def fill(
        self, in_flight: Sequence[Launch], places: int, budget: float, first: Goal, later: Goal
    ) -> list[Launch]:
        """Returns the launches in flight, followed by the new ones that are worth a place."""
        launches = list(in_flight)
        for launch in in_flight:
            self._count_on(launch)
        while len(launches) < places:
            left = budget - sum(launch.gpu_seconds for launch in launches)
            if not (chosen := self.choose(left, later if launches else first)):
                break
            self._count_on(chosen)
            launches.append(chosen)
        return launches

    def choose(self, budget: float, goal: Goal) -> Launch | None:
        if self._worlds.open_chance <= goal.risk:
            return None
        costs = self._startups, self._options.gpu_seconds
        if not (chosen := self._worlds.best_launch(*costs, self._is_free, budget)):
            return None
        row, columns = chosen
        seconds = self._startups[row] + self._options.gpu_seconds[row, columns].sum()
        share = seconds / max(self.grid_gpu_seconds, SMALLEST_GRID_GPU_S)
        if self._worlds.open_limits <= min(goal.thrift * share, 0.5):
            return None
        loads = tuple(int(load) for load in self._options.loads[row, columns])
        return Launch(self._candidates[row], loads, float(seconds))

    def _count_on(self, launch: Launch) -> None:
        for row, candidate in enumerate(self._candidates):
            if candidate.name == launch.candidate.name:
                loads = self._options.loads[row]
                self._worlds.assume(row, [int(abs(loads - one).argmin()) for one in launch.loads])
            # Another ratio of the same workers waits for what this launch will teach.
            if (candidate.platform, candidate.workers) == (
                launch.candidate.platform,
                launch.candidate.workers,
            ):
                self._is_free[row] = False
