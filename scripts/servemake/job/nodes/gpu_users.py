"""Finds other processes that compute on a deployment's GPUs while it is measured."""

import time
from collections import deque
from collections.abc import Iterable, Sequence

from servemake.client.telemetry.sampling import FollowedCommand
from servemake.job.nodes.facts import GpuUser, NodeFacts, parse_facts

LEAST_PERCENT = 2  # of a GPU's time
_KEPT_LOOKS = 50_000  # about a day


class GpuUserLog:
    """Watches one node from now until `close`. The command is node/gpu_users.sh."""

    def __init__(self, command: Sequence[str], gpus: set[int], at_start: NodeFacts) -> None:
        self._gpus = gpus
        # These were on the GPUs before the job, and the node's check found them idle.
        self._harmless = {user.pid for user in at_start.users}
        self._looks: deque[tuple[float, NodeFacts]] = deque(maxlen=_KEPT_LOOKS)
        self._engine_pids: set[int] = set()
        self._command = FollowedCommand(command, self._read)

    def sees_processes(self, since: float) -> bool:
        return any(look.users for look in self._since(since))

    def deployment_is_up(self) -> None:
        """Where the driver's process ids are not ours, the engines are whatever is there now."""
        for look in self._since(time.monotonic()):
            if not any(user.is_own for user in look.users):
                self._engine_pids = {user.pid for user in look.users} - self._harmless

    def intruders(self, since: float) -> list[GpuUser]:
        """Returns the other processes that have computed since this monotonic time."""
        found = {}
        for look in self._since(since):
            # A mask in the user's environment may have moved the workers to other GPUs.
            gpus = {user.gpu for user in look.users if user.is_own} or self._gpus
            for user in look.users:
                if user.gpu in gpus and not user.is_own and self._computes(user, look):
                    found[user.gpu, user.pid] = user
        return list(found.values())

    def close(self) -> None:
        self._command.close()

    def _computes(self, user: GpuUser, look: NodeFacts) -> bool:
        knows_engines = self._engine_pids or any(one.is_own for one in look.users)
        if user.pid in self._engine_pids or not knows_engines:
            return False
        if look.percent_of:  # the driver tells each process's share, and leaves out the idle ones
            return look.percent_of.get((user.gpu, user.pid), 0) >= LEAST_PERCENT
        return user.pid not in self._harmless

    def _since(self, since: float) -> list[NodeFacts]:
        """A short point may lie between two looks. The last look then stands for it."""
        looks = list(self._looks)
        return [look for at, look in looks if at >= since] or [look for _, look in looks[-1:]]

    def _read(self, output: Iterable[str]) -> None:
        lines: list[str] = []
        for line in output:
            lines.append(line)
            if line == "end\n":
                self._looks.append((time.monotonic(), parse_facts("".join(lines))))
                lines.clear()
