"""Runs points on a server that somebody else has started."""

import os
from functools import cached_property

from servemake.client.http.target import API_KEY_VARIABLES, ServedModel, Target
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.cluster.conditions.endpoints import (
    changes_since,
    observe_endpoint,
    private_words,
    served_model,
    url_of,
)
from servemake.formats.results import PROMPTS, Diagnosis, Provenance
from servemake.job.diagnosis.hangs import Activity
from servemake.job.diagnosis.watch import Failure
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Listener
from servemake.recipes.schema.endpoint import EndpointSpec


class EndpointNodes(Nodes):
    """Stands for the machines behind an endpoint, of which only the URL is known."""

    @property
    def remote(self) -> EndpointSpec:
        assert self._launch.plan.remote
        return self._launch.plan.remote

    @cached_property
    def listed_models(self) -> list[ServedModel]:
        return Target(url_of(self.remote)).models()

    @property
    def served_model_name(self) -> str:
        return served_model(self.remote, self.listed_models).id

    def url(self, listener: Listener, path: str = "") -> str:
        return url_of(self.remote) + path

    def activity(self) -> list[Activity]:
        return []


class LiveEndpoint(LiveDeployment):
    nodes: EndpointNodes
    _seen = Provenance()

    def start(self, journal: Journal) -> None:
        remote = self.nodes.remote
        journal.private_words |= private_words(url_of(remote))
        if remote.api_key_env:
            os.environ[API_KEY_VARIABLES[0]] = os.environ[remote.api_key_env]
        self._seen = self.watch.during(lambda: observe_endpoint(remote, self.nodes.listed_models))
        self._get_ready(journal)

    @cached_property
    def _tokenizer(self) -> str | None:
        model = None if self._seen.simulated else self.plan.model_path
        return resolve_tokenizer(model, self.nodes.remote.tokenizer)

    def _check_unchanged(self) -> None:
        """Somebody may deploy a new version while a point runs. That point measured neither."""
        if changed := self.watch.during(lambda: changes_since(self.nodes.remote, self._seen)):
            cause = f"The endpoint changed during a point: {'; '.join(map(str, changed))}."
            raise Failure(Diagnosis(cause=cause, advice="The next call measures the new one."))

    def _record_versions(self, journal: Journal) -> None:
        seen, prompts = self._seen, journal.record.provenance.inputs[PROMPTS]
        journal.observe(
            engine_versions=seen.engine_versions,
            simulated=seen.simulated,
            inputs=seen.inputs | {PROMPTS: prompts},
        )
