"""A job's nodes, and the values that its symbols get on them."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

from servemake.cluster.launch import Launch
from servemake.cluster.programs import run_program
from servemake.cluster.scripts import shell
from servemake.cluster.scripts.render import places
from servemake.errors import LaunchError
from servemake.formats.keys import content_key
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.watch import Failure
from servemake.job.nodes.inspection import (
    NodeInfo,
    fabric_of,
    objections,
    parse_facts,
    rdma_devices,
)
from servemake.job.nodes.remote_folder import RemoteFolder
from servemake.planning import symbols
from servemake.planning.plan import Listener
from servemake.store.layout import JobFolder

T = TypeVar("T")


class Nodes:
    def __init__(self, launch: Launch, folder: JobFolder, hosts: list[str], job_id: str) -> None:
        self.hosts = hosts
        self.facts: list[NodeInfo] = []
        self.values = {
            "JOB_ID": job_id,
            "RANDOM_HEX": secrets.token_hex(16),
            "SERVEMAKE_PYTHON": launch.python,
            "IMAGE_KEY": content_key(launch.assets.image_digest),
        }
        self._launch = launch
        self._folder = folder
        self._remote = [
            RemoteFolder(
                launch.launcher, host, f"/tmp/servemake-{self.values['RANDOM_HEX']}-{index}"
            )
            for index, host in enumerate(hosts if not launch.launcher.shares_files else ())
        ]

    def hold_folders(self, stack: ExitStack) -> None:
        for remote in self._remote:
            stack.enter_context(remote.held())
        stack.callback(self.download_logs)

    def examine(self) -> None:
        """Fails if a node cannot run its part. Otherwise the scripts are ready to run."""
        launch = self._launch
        paths = launch.assets.needed_paths
        self.facts = self.each(lambda index: parse_facts(self.run(index, "facts.sh", *paths)))
        for index, (host, facts) in enumerate(zip(self.hosts, self.facts, strict=True)):
            local = launch.launcher.is_local
            interface, address = ("lo", host) if local else fabric_of(facts, launch.site, host)
            if objection := next(objections(launch.plan, index, host, address, facts), None):
                raise Failure(objection)
            self._place(index, host, interface, address, rdma_devices(facts, launch.site))
        self._write_files()

    def stand_in_for_all(self) -> None:
        """Lets the scripts run on one node that need not be fit for the plan."""
        for index in range(self._launch.plan.deployment.nodes):
            self._place(index, self.hosts[0], "lo", "127.0.0.1", [])
        self._write_files()

    def define(self, name: str, value: str) -> None:
        if self.values[name] == value:
            return
        self.values[name] = value
        self._write_values()
        if self._remote:
            self.each(lambda index: self._remote[index].upload(self._folder, ["scripts/job.env"]))

    def check_peers(self) -> Diagnosis | None:
        addresses = [self.address(index) for index in range(len(self.hosts))]
        port = str(self._launch.plan.endpoint.port)
        unreached = self.each(lambda index: self.run(index, "peers.sh", port, *addresses).split())
        for host, missing in zip(self.hosts, unreached, strict=True):
            if missing:
                return Diagnosis(
                    cause=f"{host} cannot reach {', '.join(missing)}.",
                    advice="Set network_interface or fabric_subnet in the site file.",
                )
        return None

    def activity(self) -> int:
        tag = f"{self.values['RANDOM_HEX']}.worker."
        return sum(self.each(lambda index: int(self.run(index, "activity.sh", tag).split()[-1])))

    def download_logs(self) -> None:
        for remote in self._remote:
            with suppress(LaunchError):  # a host that is gone must not hide why the job failed
                remote.download_logs(self._folder)

    def address(self, index: int) -> str:
        return self.values[f"NODE{index}_IP"]

    def url(self, listener: Listener, path: str = "") -> str:
        return f"http://{self.address(listener.node_index)}:{listener.port}{path}"

    def command(self, index: int, argv: Sequence[str]) -> list[str]:
        return self._launch.launcher.on_host(self.hosts[index], argv)

    def run(self, index: int, script: str, *arguments: str) -> str:
        text = (shell.NODE_SCRIPTS / script).read_text()
        return run_program(self.command(index, ["bash", "-c", text, script, *arguments]))

    def each(self, action: Callable[[int], T]) -> list[T]:
        with ThreadPoolExecutor(len(self.hosts)) as pool:
            return list(pool.map(action, range(len(self.hosts))))

    def _place(self, index: int, host: str, interface: str, address: str, rdma: list[str]) -> None:
        folder = self._remote[index].path if self._remote else self._folder.root.absolute()
        self.values |= {
            f"NODE{index}_NAME": host,
            f"NODE{index}_IP": address,
            f"NODE{index}_INTERFACE": interface,
            f"NODE{index}_RDMA_DEVICES": ",".join(rdma),
            f"NODE{index}_JOB_DIR": str(folder),
        }

    def _write_values(self) -> None:
        lines = (f"{name}={shell.quote(value)}\n" for name, value in self.values.items())
        (self._folder.scripts / "job.env").write_text("".join(lines))

    def _write_files(self) -> None:
        launch, folder = self._launch, self._folder
        self._write_values()
        if stage := launch.plan.model_stage_dir:  # a runtime mounts only what exists
            self.each(lambda index: run_program(self.command(index, ["mkdir", "-p", stage])))
        for name, content in launch.plan.files.items():
            readers = [p for p in launch.plan.processes if name in " ".join(p.argv)]
            known = places(launch, (readers or launch.plan.processes)[0])
            text = symbols.substitute(content, lambda key: known.get(key, symbols.symbol(key)))  # noqa: B023
            (folder.logs / name).write_text(symbols.substitute(text, self.values.__getitem__))
        if self._remote:
            names = ["--no-recursion", "logs", *(f"logs/{name}" for name in launch.plan.files)]
            self.each(
                lambda i: self._remote[i].upload(
                    folder, ["scripts", *launch.assets.uploads, *names]
                )
            )
