"""Runs points on a server that somebody else has started."""

import os
from collections.abc import Callable
from functools import cached_property

from servemake.client.endpoint import Endpoint
from servemake.client.http.target import API_KEY_VARIABLES, Target
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.cluster.conditions.endpoints import (
    changes_since,
    observe_endpoint,
    private_words,
    served_model,
    url_of,
)
from servemake.cluster.job_spec import Task
from servemake.errors import InputError
from servemake.formats.points import Limits
from servemake.formats.records import Records
from servemake.formats.results import PROMPTS, Diagnosis, Provenance
from servemake.job.diagnosis.hangs import Activity
from servemake.job.diagnosis.watch import Failure
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Listener
from servemake.recipes.schema.endpoint import EndpointSpec


class NoNodes(Nodes):
    """Stands for the machines behind an endpoint, of which only the URL is known."""

    @property
    def remote(self) -> EndpointSpec:
        assert self._launch.plan.remote
        return self._launch.plan.remote

    @cached_property
    def served_model_name(self) -> str:
        return served_model(self.remote, Target(url_of(self.remote)).models()).id

    def url(self, listener: Listener, path: str = "") -> str:
        return url_of(self.remote) + path

    def activity(self) -> list[Activity]:
        return []


class LiveEndpoint(LiveDeployment):
    nodes: NoNodes
    _seen = Provenance()

    def start(self, journal: Journal) -> None:
        remote = self.nodes.remote
        journal.private_words |= private_words(url_of(remote))
        if remote.api_key_env:
            os.environ[API_KEY_VARIABLES[0]] = os.environ[remote.api_key_env]
        self._seen = self.watch.during(lambda: observe_endpoint(remote))
        self._get_ready(journal)

    @cached_property
    def endpoint(self) -> Endpoint:
        remote, model = self.nodes.remote, self.nodes.served_model_name
        if remote.tokenizer:
            if not (tokenizer := resolve_tokenizer(remote.tokenizer, named=True)):
                raise InputError(f"There is no tokenizer at {remote.tokenizer}.")
        else:
            tokenizer = None if self._seen.simulated else resolve_tokenizer(self.plan.model_path)
        return Endpoint(url=url_of(remote), model=model, tokenizer=tokenizer)

    def take(
        self,
        task: Task,
        salt: str,
        progress: Callable[[int, int], None],
        limits: Limits = (),
        *,
        is_probe: bool = False,
    ) -> Records:
        """Somebody may deploy a new version while a point runs. That point is of neither."""
        records = super().take(task, salt, progress, limits, is_probe=is_probe)
        if changed := self.watch.during(lambda: changes_since(self.nodes.remote, self._seen)):
            cause = f"The endpoint changed during a point: {'; '.join(map(str, changed))}."
            raise Failure(Diagnosis(cause=cause, advice="The next call measures the new one."))
        return records

    def _identify(self, journal: Journal) -> None:
        seen, prompts = self._seen, journal.record.provenance.inputs[PROMPTS]
        journal.observe(
            engine_versions=seen.engine_versions,
            simulated=seen.simulated,
            inputs=seen.inputs | {PROMPTS: prompts},
        )
