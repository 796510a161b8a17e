"""One start of a plan's processes on its nodes."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from servemake.client.accuracy.coherence import garbage
from servemake.client.endpoint import Endpoint
from servemake.client.http.target import API_KEY_VARIABLES, Target
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.client.telemetry.engine_metrics import read_version
from servemake.cluster.job_spec import JobSpec, Task
from servemake.cluster.scripts.render import places
from servemake.errors import LaunchError
from servemake.formats.points import Limits, unwrapped
from servemake.formats.records import CommandRecords, Records
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.journal import Journal
from servemake.job.measuring.client_process import ClientProcess, MeasureRequest, PrepareRequest
from servemake.job.measuring.sampler import Sampler
from servemake.job.nodes.group import Nodes
from servemake.job.preparation.run import Preparation
from servemake.job.processes import Running, stop_all
from servemake.job.readiness import Readiness
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.store.layout import Layout


class LiveDeployment:
    def __init__(self, spec: JobSpec, layout: Layout, nodes: Nodes, watch: Watch) -> None:
        self.spec, self.nodes, self.watch = spec, nodes, watch
        plan, measuring = spec.launch.plan, spec.measuring
        self.readiness = Readiness(
            plan, measuring.timeouts, nodes, watch, os.environ.get(API_KEY_VARIABLES[0])
        )
        self.sampler = Sampler(plan, measuring.telemetry, nodes, watch)
        self.layout = layout
        self._folder = layout.job(spec.id)
        self._running: list[Running] = []
        self._client: ClientProcess | None = None

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(
            url=self.nodes.url(self.spec.launch.plan.endpoint),
            model=self.spec.launch.plan.served_model_name,
            tokenizer=self._tokenizer,
        )

    @cached_property
    def _tokenizer(self) -> str | None:
        """A model that only the nodes have could not be read before the queue."""
        assets = self.spec.launch.assets
        is_unseen = (
            not self.spec.launch.site.preflight and not self.spec.launch.plan.deployment.simulated
        )
        return assets.tokenizer or (resolve_tokenizer(assets.model) if is_unseen else None)

    def start(self, journal: Journal) -> None:
        watch, plan = self.watch, self.spec.launch.plan
        watch.during(self.nodes.examine)
        gpus = [gpu.name for facts in self.nodes.facts for gpu in facts.gpus if gpu.name]
        if gpus and plan.gpu_vendor and not plan.deployment.simulated:
            journal.observe(observed_gpu=gpus[0])
        if digest := Preparation(self.spec.launch, self._folder, self.nodes, watch).provide():
            journal.observe(image_digest=digest)
        watch.last_progress = time.monotonic()
        for process in plan.processes:
            self._start(process)
        journal.begin("load")
        self.sampler.start()
        if not self.spec.launch.launcher.is_local:
            threading.Thread(target=self._check_peers, daemon=True).start()
        self._client = client = ClientProcess(self._client_command(), os.environ)
        points = [unwrapped(task.point) for task in self.spec.measuring.tasks]
        log = str(self._folder.process_log("lm-eval").absolute())
        setup = PrepareRequest(self.endpoint, points, self.spec.measuring.lm_eval, log)
        watch.during(lambda: client.ask(setup, lambda *_: None))
        self.sampler.wait_for_power()
        watch.during(self.readiness.wait_until_registered)
        threading.Thread(target=self._note_version, args=[journal], daemon=True).start()
        watch.during(self.readiness.wait_until_serving)
        if (
            self.spec.measuring.probes_coherence
            and self.spec.measuring.tasks
            and not plan.deployment.faked_work
        ):
            self._check_coherence()

    def log_dir(self, role: str) -> str:
        """As that role's workers see it."""
        process = next(one for one in self.spec.launch.plan.processes if one.role == role)
        return symbols.substitute(
            places(self.spec.launch, process)["LOG_DIR"], self.nodes.values.__getitem__
        )

    def take(
        self, task: Task, salt: str, progress: Callable[[int, int], None], limits: Limits = ()
    ) -> Records:
        self.watch.forget_hints()
        for running in self._running:
            running.forget_hints()
        if task.client:
            return self._run_harness(task.client)
        spec, client = self.spec, self._client
        assert client
        timeout_s, failures = spec.measuring.timeouts.token_s, spec.measuring.max_failed_fraction
        request = MeasureRequest(self.endpoint, task.point, salt, timeout_s, failures, limits)
        records = self.watch.during(lambda: client.ask(request, progress, self.sampler.end_warmup))
        assert records
        return records

    def with_log(self, failure: Failure) -> Failure:
        diagnosis = failure.diagnosis
        for running in self._running:
            if running.process.name == diagnosis.process and not diagnosis.log_lines:
                return Failure(replace(diagnosis, log_lines=running.last_lines()))
        return failure

    def stop(self) -> None:
        self.sampler.stop()
        if self._client:
            self._client.close()
        stop_all(self._running)

    def _start(self, process: Process) -> Running:
        self._running.append(Running(process, self._folder, os.environ, self.watch))
        return self._running[-1]

    def _check_coherence(self) -> None:
        workers = max(role.workers for role in self.spec.launch.plan.deployment.roles)
        timeout_s = self.spec.measuring.timeouts.token_s
        if sample := self.watch.during(lambda: garbage(self.endpoint, workers, timeout_s)):
            cause = f"The model answers with garbage, such as {sample[:60]!r}."
            advice = (
                "Check the weights, the precision and the KV transfer. If the model is not meant "
                "to make sense, set accuracy.coherence to false in the config."
            )
            raise self.watch.explain(Diagnosis(cause=cause, advice=advice))

    def _note_version(self, journal: Journal) -> None:
        plan = self.spec.launch.plan
        url = self.nodes.url(plan.workers[0].control or plan.endpoint)
        if version := read_version(url, Target(url).headers):
            journal.observe(engine_versions={plan.deployment.engine: version})

    def _check_peers(self) -> None:
        with suppress(LaunchError):  # a node that is gone shows as a process that has ended
            if diagnosis := self.nodes.check_peers():
                self.watch.end(diagnosis)

    def _client_command(self) -> list[str]:
        command = [sys.executable, "-m", "servemake.job.measuring.client_process"]
        index = self.spec.launch.plan.client_node_index
        if self.spec.launch.launcher.has_scheduler and index:
            return self.nodes.command(index, command)
        return command

    def _run_harness(self, process: Process) -> CommandRecords:
        logs = self._folder.logs
        before, started = set(logs.rglob("*")), time.monotonic()
        status = self.watch.during(self._start(process).wait)
        duration_s = time.monotonic() - started
        self.nodes.download_logs()
        files = sorted(path for path in set(logs.rglob("*")) - before if path.is_file())
        return CommandRecords(
            exit_status=status,
            duration_s=duration_s,
            files=[str(path.relative_to(self.layout.root)) for path in files],
        )
