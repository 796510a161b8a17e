"""Runs commands on a job's nodes, and holds the values that the plan's symbols have there."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from servemake.cluster.job_spec import Timeouts
from servemake.cluster.launch import Launch
from servemake.cluster.launchers.base import Pause
from servemake.cluster.programs import run_program
from servemake.cluster.scripts import shell
from servemake.cluster.scripts.render import places
from servemake.errors import LaunchError
from servemake.formats.keys import content_key
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.hangs import Activity
from servemake.job.diagnosis.watch import Failure
from servemake.job.nodes.checks import Occupation, fabric_of, objections, occupations, rdma_devices
from servemake.job.nodes.facts import NodeFacts, parse_facts
from servemake.job.nodes.remote_folder import RemoteFolder
from servemake.planning import symbols
from servemake.planning.plan import Listener, Process
from servemake.store.layout import JobFolder

T = TypeVar("T")

QUICK_FAILURES, SLOW_FAILURE_S = 3, 5
OWNER_EXIT_S = 10  # an earlier job's process may still be on its way out
DRAIN_PER_START = 1.5  # of the start's timeout; AMD's driver takes minutes to free its memory


class Nodes:
    def __init__(self, launch: Launch, folder: JobFolder, hosts: list[str], job_id: str) -> None:
        self.hosts = hosts
        self.facts: list[NodeFacts] = []
        self.values = {
            "JOB_ID": job_id,
            "RANDOM_HEX": secrets.token_hex(16),
            "SERVEMAKE_PYTHON": launch.python,
            "IMAGE_KEY": content_key(launch.assets.image_digest),
        }
        self._launch = launch
        self._retry_s = Timeouts().start_s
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

    def examine(self, start_s: float, pause: Pause, say: Callable[[str], None]) -> None:
        """Waits until every node can run its part, or fails. Then the scripts are ready to run."""
        self._retry_s = start_s
        started = last_freed = time.monotonic()
        most_free = 0
        while occupied := self._inspect():
            now, free = time.monotonic(), sum(g.free_mib for f in self.facts for g in f.gpus)
            if not most_free:
                say(f"waiting: {occupied[0].diagnosis.cause}")
            if free > most_free:
                most_free, last_freed = free, now
            owned = [one for one in occupied if one.has_owner]
            if owned and now - last_freed > min(OWNER_EXIT_S, start_s):
                raise Failure(owned[0].diagnosis)
            if now - started > DRAIN_PER_START * start_s:
                raise Failure(occupied[0].diagnosis)
            pause(min(0.5 + (now - started) / 10, 10))
        self._write_files()

    def read_facts(self, index: int) -> NodeFacts:
        return parse_facts(self.run(index, "facts.sh", *self._launch.assets.needed_paths))

    def stand_in_for_all(self, facts: NodeFacts) -> None:
        """Lets the scripts of every node run on this one, which need not be fit for the plan."""
        self.facts = [facts]
        for index in range(self._launch.plan.deployment.nodes):
            self._place(index, self.hosts[0], "lo", "127.0.0.1", facts)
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

    def tag(self, kind: str = "") -> str:
        """Returns how the tags of the job's processes begin, or those of one kind."""
        return f"{self.values['RANDOM_HEX']}.{kind}{'.' if kind else ''}"

    def activity(self) -> list[Activity]:
        plan = self._launch.plan
        with_gpus = ["gpus"] if plan.gpu_vendor and not plan.deployment.simulated else []

        def read(index: int) -> Activity:
            command = self.script_command(index, "activity.sh", self.tag("worker"), *with_gpus)
            told = parse_facts(run_program(command))
            percent = max((percent for percent, _ in told.loads.values()), default=0)
            return Activity(told.loaded_bytes, told.cpu_s, percent)

        return self.each(read)

    def finish_workers(self) -> None:
        """Asks the workers to end, and waits while their profilers write."""
        docker = ["docker"] if self._launch.runtime == "docker" else []
        if docker and self._launch.site.sudo_docker:
            docker = shell.script_command("docker.sh")
        self.each(lambda index: self.run(index, "finish.sh", self.tag("worker"), *docker))

    def download_logs(self) -> None:
        for remote in self._remote:
            with suppress(LaunchError):  # a host that is gone must not hide why the job failed
                remote.download_logs(self._folder)

    def fill(self, text: str, process: Process) -> str:
        """Replaces the symbols in a text by the values that this process sees."""
        known = places(self._launch, process)
        text = symbols.substitute(text, lambda key: known.get(key, symbols.symbol(key)))
        return symbols.substitute(text, self.values.__getitem__)

    @property
    def served_model_name(self) -> str:
        """The name may hold the model's path, as the workers see it."""
        plan = self._launch.plan
        worker = next(process for process in plan.processes if process.kind == "worker")
        return self.fill(plan.served_model_name, worker)

    def address(self, index: int) -> str:
        return self.values[f"NODE{index}_IP"]

    def url(self, listener: Listener, path: str = "") -> str:
        return f"http://{self.address(listener.node_index)}:{listener.port}{path}"

    def command(self, index: int, argv: Sequence[str]) -> list[str]:
        return self._launch.launcher.on_host(self.hosts[index], argv)

    def script_command(self, index: int, script: str, *arguments: str) -> list[str]:
        return self.command(index, shell.script_command(script, *arguments))

    def run(self, index: int, script: str, *arguments: str) -> str:
        return self._run_with_retries(self.script_command(index, script, *arguments))

    def each(self, action: Callable[[int], T]) -> list[T]:
        with ThreadPoolExecutor(len(self.hosts)) as pool:
            return list(pool.map(action, range(len(self.hosts))))

    def _inspect(self) -> list[Occupation]:
        launch, occupied = self._launch, list[Occupation]()
        self.facts = self.each(self.read_facts)
        for index, (host, facts) in enumerate(zip(self.hosts, self.facts, strict=True)):
            local = launch.launcher.is_local
            interface, address = ("lo", host) if local else fabric_of(facts, launch.site, host)
            if objection := next(objections(launch.plan, index, host, address, facts), None):
                raise Failure(objection)
            occupied += occupations(launch.plan, index, host, facts)
            self._place(index, host, interface, address, facts)
        return occupied

    def _run_with_retries(self, command: list[str]) -> str:
        """A step times out while its node runs a prolog, or while the scheduler is away.

        Such a slow failure is tried for as long as a start may take. A quick one is a real error.
        """
        waits_for_scheduler = self._launch.launcher.has_scheduler

        def gives_up(state: RetryCallState) -> bool:
            elapsed_s = state.seconds_since_start or 0
            is_slow = waits_for_scheduler and elapsed_s > SLOW_FAILURE_S * state.attempt_number
            may_wait = is_slow and elapsed_s < self._retry_s
            return state.attempt_number >= QUICK_FAILURES and not may_wait

        failed = retry_if_exception_type(LaunchError)
        retrying = Retrying(retry=failed, stop=gives_up, wait=wait_fixed(1), reraise=True)
        return retrying(run_program, command)

    def _place(self, index: int, host: str, interface: str, address: str, facts: NodeFacts) -> None:
        folder = self._remote[index].path if self._remote else self._folder.root.absolute()
        self.values |= {
            f"NODE{index}_NAME": host,
            f"NODE{index}_IP": address,
            f"NODE{index}_INTERFACE": interface,
            f"NODE{index}_RDMA_DEVICES": ",".join(rdma_devices(facts, self._launch.site)),
            f"NODE{index}_CPU": facts.cpu,
            f"NODE{index}_JOB_DIR": str(folder),
        }

    def _write_values(self) -> None:
        lines = (f"{name}={shell.quote(value)}\n" for name, value in self.values.items())
        (self._folder.scripts / "job.env").write_text("".join(lines), "utf-8")

    def _write_files(self) -> None:
        launch, folder = self._launch, self._folder
        self._write_values()
        if stage := launch.plan.model_stage_dir:  # a runtime mounts only what exists
            self.each(
                lambda index: self._run_with_retries(self.command(index, ["mkdir", "-p", stage]))
            )
        for name, content in launch.plan.files.items():
            readers = [p for p in launch.plan.processes if name in " ".join(p.argv)]
            (folder.logs / name).write_text(
                self.fill(content, (readers or launch.plan.processes)[0]), "utf-8"
            )
        if self._remote:
            names = ["--no-recursion", "logs", *(f"logs/{name}" for name in launch.plan.files)]
            self.each(
                lambda i: self._remote[i].upload(
                    folder, ["scripts", *launch.assets.uploads, *names]
                )
            )
