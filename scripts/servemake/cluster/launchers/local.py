"""Runs a job on this machine. Each of its nodes is a loopback address."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from servemake.cluster.launchers.base import HeldNodes, Launcher, Pause
from servemake.cluster.launchers.leases import lease
from servemake.errors import InputError
from servemake.formats.deployment import Deployment


class Local(Launcher, frozen=True, kw_only=True, tag="local"):
    is_local: ClassVar[bool] = True

    def check_size(self, deployment: Deployment, *, uses_gpus: bool) -> None:
        if uses_gpus and deployment.nodes > 1:
            raise InputError(
                f"It needs {deployment.nodes} nodes. "
                "Use --profile slurm or ssh, or --config rehearse=true."
            )

    @contextmanager
    def hold_nodes(self, deployment: Deployment, pause: Pause) -> Iterator[HeldNodes]:
        """Simulated deployments run side by side, so each takes a subnet of its own."""
        subnet = "127.0.0"
        if deployment.simulated:
            subnet = f"127.{random.randint(1, 254)}.{random.randint(0, 254)}"
        with lease(["localhost"], 1, pause, shared=deployment.simulated):
            yield HeldNodes([f"{subnet}.{index + 1}" for index in range(deployment.nodes)])

    def on_host(self, host: str, argv: Sequence[str]) -> list[str]:
        return list(argv)
