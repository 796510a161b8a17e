"""Stores in the study what a command such as `servemake load --save NAME` measures."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from servemake.cluster.conditions.endpoints import changes_since, observe_endpoint, private_words
from servemake.cluster.conditions.references import References
from servemake.errors import InputError
from servemake.formats.deployment import Deployment
from servemake.formats.differences import differences
from servemake.formats.points import Eval, Load, Point
from servemake.formats.records import Records, Telemetry
from servemake.formats.results import JobRecord, Measurement, Phase, RecipeRecord
from servemake.masking.logs import publishable
from servemake.messages import print_message
from servemake.planning.endpoints import describe_endpoint
from servemake.recipes.paths import file_digest
from servemake.recipes.schema.endpoint import EndpointSpec
from servemake.store import history
from servemake.store.files import save
from servemake.store.layout import Layout, numbered_job, unique
from servemake.study.catalog import Variant

SAVED = "saved with --save/"  # begins the selector, since no recipe file stands behind it
_NAME = re.compile(r"[\w][\w.+-]{0,99}")


class SavedRun:
    def __init__(self, name: str, remote: EndpointSpec, asked: Sequence[Point]) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(f"--save takes a name of letters, digits and dashes, not {name!r}.")
        if not Path("Snakefile").exists():
            raise InputError("--save needs a study. Go to its folder, or run `servemake init`.")
        self._layout, self._name, self._remote = Layout(Path("results")), name, remote
        self._asked = tuple(map(_without_paths, asked))
        self._since = datetime.now(UTC)
        self._seen = replace(observe_endpoint(remote), servemake_version=version("servemake"))
        histories = history.read_histories(self._layout)
        recipes = (record for one in histories.values() for record in one.recipes)
        self._deployment = _deployment_named(name, remote, [r for r in recipes if r.name == name])
        key = self._deployment.key
        self._job = JobRecord(
            id=unique(numbered_job(name, key, histories[key].last_job + 1)),
            deployment_key=key,
            state="finished",
            submitted_at=self._since,
            provenance=self._seen,
            asked=self._asked,
            partition="",
        )

    def store(self, point: Point, records: Records, telemetry: Telemetry | None = None) -> None:
        """Each point is stored at once, so that an interruption loses none."""
        layout, key, now = self._layout, self._deployment.key, datetime.now(UTC)
        point, private = _without_paths(point), private_words(self._remote.url)
        records.mask_errors(lambda text: publishable(text, private))
        self._job.timeline.append(Phase(kind="point", start=self._since, end=now, point=point))
        save(layout.job_record(key, self._job.id), self._job)
        if len(self._job.timeline) == 1:
            self._record_recipe()
        changed = changes_since(self._remote, self._seen)
        measurement = Measurement(
            deployment_key=key,
            point=point,
            job=self._job.id,
            measured_at=now,
            records=records,
            faults=[f"the endpoint changed meanwhile: {change}" for change in changed],
            telemetry=telemetry,
            provenance=self._seen,
        )
        history.append(layout, measurement)
        self._since = now

    def _record_recipe(self) -> None:
        record = RecipeRecord(
            selector=SAVED + self._name,
            name=self._name,
            deployment=self._deployment,
            points=self._asked,
            recorded_at=self._since,
            partition="",
        )
        history.save_recipe(self._layout, record)


def _deployment_named(name: str, remote: EndpointSpec, named: list[RecipeRecord]) -> Deployment:
    """Only `load` takes --gpus, so the other commands' results join its deployment."""
    if any(record.selector != SAVED + name for record in named):
        raise InputError(f"A recipe is already called {name}. Give --save another name.")
    deployment = describe_endpoint(name, remote.model, remote)
    earlier = max(named, key=lambda r: r.recorded_at).deployment if named else deployment
    if not deployment.gpus and earlier.model == deployment.model:
        return earlier
    if changed := "; ".join(map(str, differences(earlier.settings, deployment.settings))):
        print_message(f"This is a new version ({changed}). The earlier one becomes {name}~1.")
    return deployment


def saved_variant(records: Sequence[RecipeRecord]) -> Variant:
    """All that was saved under one name and with the same labels is one recipe."""
    last = records[-1]
    own = (record for record in records if record.deployment.key == last.deployment.key)
    return Variant(
        selector=last.selector,
        name=last.name,
        deployment=last.deployment,
        points=tuple(dict.fromkeys(point for record in own for point in record.points)),
        references=References(),
        partition="",
        time_limit_minutes=0,
    )


def _without_paths(point: Point) -> Point:
    """A data file is stored by its name and digest, since its path may name an account."""
    if isinstance(point, Eval) and point.dataset and point.data_digest:
        return replace(point, dataset=Path(point.dataset).name)
    if not isinstance(point, Load) or not (file := point.dataset or point.trace):
        return point
    name, digest = Path(file).name, point.data_digest or str(file_digest(Path(file)))[:16]
    return replace(
        point, dataset=point.dataset and name, trace=point.trace and name, data_digest=digest
    )
