"""Starts a plan's processes on its nodes, runs points on them, and stops them."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

from msgspec.structs import replace

from servemake.client.accuracy.coherence import garbage
from servemake.client.endpoint import Endpoint
from servemake.client.http.target import Target
from servemake.client.prompts.tokenizer import prompt_kind, resolve_tokenizer
from servemake.client.run_options import Observer, RunOptions
from servemake.client.telemetry.engine_metrics import read_version
from servemake.cluster.job_spec import JobSpec, Measuring, Task
from servemake.errors import EndpointError, LaunchError
from servemake.formats.points import Aiperf, Limits, Profile
from servemake.formats.records import CommandRecords, Records
from servemake.formats.results import PROMPTS, Diagnosis
from servemake.job.conditions import ConditionObserver
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.journal import Journal
from servemake.job.measuring.client_process import ClientProcess, MeasureRequest, PrepareRequest
from servemake.job.measuring.sampler import Sampler
from servemake.job.measuring.silence import SilenceTimeout
from servemake.job.measuring.tool_results import ToolResults
from servemake.job.nodes.group import Nodes
from servemake.job.preparation.run import Preparation
from servemake.job.processes import Running, stop_all
from servemake.job.readiness import Readiness
from servemake.job.serving import ProbeStyle, ServingProbe
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.store.layout import Layout

NO_TIMEOUT_S = 1e9
STEADY_S = 30  # a shorter point is first run unmeasured


class LiveDeployment:
    def __init__(self, spec: JobSpec, layout: Layout, nodes: Nodes, watch: Watch) -> None:
        self.spec, self.nodes, self.watch = spec, nodes, watch
        plan = spec.launch.plan
        self.plan = plan = replace(plan, workers=()) if plan.client_serves else plan
        self.measuring = measuring = spec.measuring
        self._points = [task.point for task in measuring.tasks]
        self.serving = ServingProbe(
            plan, ProbeStyle.of(self._points), measuring.timeouts, nodes, watch
        )
        self.readiness = Readiness(plan, measuring.timeouts, nodes, watch)
        self.sampler = Sampler(plan, measuring.telemetry, nodes, watch)
        self.layout = layout
        self._folder = layout.job(spec.id)
        self._tool_results = ToolResults(layout.root, self._folder.logs)
        self._running: list[Running] = []
        self._client: ClientProcess | None = None

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(
            url=self.nodes.url(self.plan.endpoint),
            model=self.nodes.served_model_name,
            tokenizer=self._tokenizer,
            trusts_remote_code=self.plan.trusts_remote_code,
        )

    @cached_property
    def _tokenizer(self) -> str | None:
        """A model that only the nodes have could not be read before the queue."""
        assets = self.spec.launch.assets
        is_unseen = not self.spec.launch.site.preflight and not self.plan.deployment.simulated
        return assets.tokenizer or (resolve_tokenizer(assets.model) if is_unseen else None)

    def start(self, journal: Journal) -> None:
        observer = ConditionObserver(self.spec, self.nodes.hosts)
        self._launch(journal)
        self._get_ready(journal)
        expected = journal.record.provenance
        journal.record.provenance = self.watch.during(lambda: observer.when_ready(expected))

    def _launch(self, journal: Journal) -> None:
        watch, plan = self.watch, self.plan
        start_s = self.measuring.timeouts.start_s
        watch.during(lambda: self.nodes.examine(start_s, watch.pause, journal.say))
        gpus = [gpu.name for facts in self.nodes.facts for gpu in facts.gpus if gpu.name]
        if gpus and plan.gpu_vendor and not plan.deployment.simulated:
            journal.observe(observed_gpu=gpus[0])
        if digest := Preparation(self.spec.launch, self._folder, self.nodes, watch).provide():
            journal.observe(image_digest=digest)
        for process in () if plan.client_serves else plan.processes:
            self._start(process)

    def _get_ready(self, journal: Journal) -> None:
        watch, plan = self.watch, self.plan
        journal.begin("load")
        self.sampler.start()
        if plan.client_serves:
            return
        if not self.spec.launch.launcher.is_local:
            threading.Thread(target=self._check_peers, daemon=True).start()
        self.prepare_for(self.measuring)
        prompts = watch.during(lambda: prompt_kind(self.endpoint.tokenizer))
        journal.observe(inputs=journal.record.provenance.inputs | {PROMPTS: prompts})
        self.sampler.wait_for_power()
        watch.during(lambda: self.readiness.wait_until_registered(journal.show))
        self.serving.wait_until_serving()
        watch.during(lambda: self._record_versions(journal))
        # A profiler may count steps from the engine's start, and the probe would use them up.
        is_profiled = any(isinstance(point, Profile) for point in self._points)
        can_judge = self._points and not plan.deployment.faked_work and not is_profiled
        if self.measuring.probes_coherence and can_judge:
            self._check_coherence()
        self.sampler.deployment_is_up()
        self.forget_log_lines()

    def prepare_for(self, measuring: Measuring) -> None:
        """Starts a load client for these points. Their settings count from here on."""
        self.measuring = measuring
        if self._client:
            self._client.close()
        self._client = client = ClientProcess(self._client_command(), os.environ)
        log = str(self._folder.process_log("lm-eval").absolute())
        points = [task.point for task in measuring.tasks]
        setup = PrepareRequest(self.endpoint, points, measuring.lm_eval, log, measuring.aiperf)
        self.watch.during(lambda: client.ask(setup, Observer()))

    def forget_log_lines(self) -> None:
        """The deployment has just served, so it has lived through all that it logged."""
        self.watch.forget_log_lines()
        for running in self._running:
            running.forget_log_lines()

    def log_dir(self, role: str) -> str:
        """Returns the log folder's path as that role's workers see it."""
        process = next(one for one in self.plan.processes if one.role == role)
        return self.nodes.fill(symbols.LOG_DIR, process)

    def take(
        self,
        task: Task,
        salt: str,
        progress: Callable[[int, int], None],
        limits: Limits = (),
        *,
        is_probe: bool = False,
    ) -> Records:
        """Runs one point. `salt` makes its prompts differ from those of every other."""
        records: Records
        if process := task.client:
            records = self._tool_results.collect(lambda: self._run_harness(process))
        elif isinstance(task.point, Aiperf):
            folder = self._folder.logs.absolute() / f"aiperf-{salt[-8:]}"
            request = MeasureRequest(task.point, RunOptions(salt=salt, folder=str(folder)))
            records = self._tool_results.collect(lambda: self._ask_client(request, Observer()))
        else:
            options = RunOptions(
                salt=salt,
                stall_timeout_s=self.measuring.timeouts.token_s,
                warmup_timeout_s=NO_TIMEOUT_S,  # SilenceTimeout decides
                steady_s=0 if is_probe or self.plan.deployment.simulated else STEADY_S,
                give_up_above=self.measuring.max_failed_fraction,
                limits=limits,
            )
            records = self._ask_client(
                MeasureRequest(task.point, options), self._observer(progress)
            )
        self._check_unchanged()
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

    def _ask_client(self, request: MeasureRequest, observer: Observer) -> Records:
        assert self._client
        records = self.watch.during(partial(self._client.ask, request, observer))
        assert records
        return records

    def _observer(self, progress: Callable[[int, int], None]) -> Observer:
        silence = SilenceTimeout(self.plan, self.measuring.timeouts, self.nodes, self.watch)

        def end_warmup() -> None:
            silence.is_measuring = True
            self.sampler.end_warmup()

        return Observer(progress=progress, warmed_up=end_warmup, silent=silence.check)

    def _check_unchanged(self) -> None:
        """Nobody else can change a deployment that this job has started."""

    def _start(self, process: Process) -> Running:
        self._running.append(
            Running(process, self._folder, os.environ, self.watch, self.plan.log_rules)
        )
        return self._running[-1]

    def _check_coherence(self) -> None:
        workers = max((role.workers for role in self.plan.deployment.roles), default=1)
        timeout_s = self.measuring.timeouts.token_s
        if sample := self.watch.during(lambda: garbage(self.endpoint, workers, timeout_s)):
            cause = f"The model answers with garbage, such as {sample[:60]!r}."
            advice = (
                "Check the weights, the precision and the KV transfer. If the model is not meant "
                "to make sense, set accuracy.coherence to false in the config."
            )
            raise self.watch.explain(Diagnosis(cause=cause, advice=advice))

    def _record_versions(self, journal: Journal) -> None:
        """Records what the running programs say that they are, whatever the recipe says."""
        plan = self.plan
        url = self.nodes.url(plan.workers[0].control or plan.endpoint)
        if version := read_version(url, Target(url).headers):
            journal.observe(engine_versions={plan.deployment.engine: version})
        for asked in dict.fromkeys((self.endpoint.url, url)):  # a real router may hide the owner
            with suppress(EndpointError):
                if any(model.is_simulated for model in Target(asked).models()):
                    journal.observe(simulated=True)

    def _check_peers(self) -> None:
        with suppress(LaunchError):  # a node that is gone shows as a process that has ended
            if diagnosis := self.nodes.check_peers():
                self.watch.end(diagnosis)

    def _client_command(self) -> list[str]:
        command = [sys.executable, "-m", "servemake.job.measuring.client_process"]
        index = self.plan.client_node_index
        if self.spec.launch.launcher.has_scheduler and index:
            return self.nodes.command(index, command)
        return command

    def _run_harness(self, process: Process) -> CommandRecords:
        started = time.monotonic()
        status = self.watch.during(self._start(process).wait)
        duration_s = time.monotonic() - started
        self.nodes.download_logs()
        return CommandRecords(exit_status=status, duration_s=duration_s, files=[])
