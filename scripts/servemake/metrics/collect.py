"""Stored measurements and imports -> tables. Each stored file is read once, then cached."""

import msgspec
from msgspec.structs import replace

from servemake.formats.deployment import Deployment
from servemake.formats.imports import ImportedFile, Setup
from servemake.formats.results import JobRecord, Provenance
from servemake.masking.published import mask, mask_image, printable
from servemake.metrics.accuracy import as_runs, gated
from servemake.metrics.importers.fields import model_name
from servemake.metrics.importers.grouping import Workloads, with_imports
from servemake.metrics.recipe_metrics import read_outcomes
from servemake.metrics.rows import completed
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Outcome, Row, Series, Tables
from servemake.store import files
from servemake.store.inventory import Entry, Inventory, Version
from servemake.store.layout import Layout


def collect(layout: Layout, inventory: Inventory, settings: ReportSettings) -> Tables:
    """All series, the hidden ones too."""
    assembler = _Assembler(_outcomes(layout, inventory, settings), inventory, settings)
    imports = [
        assembler.take_scores(files.load(layout.root / name, ImportedFile))
        for name in inventory.imports
    ]
    measured = [assembler.entry(entry) for entry in sorted(inventory.entries, key=_first_launch)]
    return Tables(series=with_imports(measured, imports, settings), rehearsal=inventory.rehearsal)


def without_hidden(tables: Tables, settings: ReportSettings) -> Tables:
    shown = [one for one in tables.series if not any(map(one.matches, settings.hide))]
    return replace(tables, series=shown, hidden=len(tables.series) - len(shown))


def _outcomes(layout: Layout, inventory: Inventory, settings: ReportSettings) -> dict[str, Outcome]:
    """Returns the outcome of each stored file. An inventory may leave out the metrics files."""
    recipes = inventory.metrics or {
        entry.name: [point.file for one in (entry.shown, *entry.history) for point in one.points]
        for entry in inventory.entries
    }
    return read_outcomes(layout, settings, recipes)


class _Assembler:
    def __init__(
        self, outcomes: dict[str, Outcome], inventory: Inventory, settings: ReportSettings
    ) -> None:
        self.outcomes = outcomes
        self.settings = settings
        self.workloads = Workloads([])
        # Accuracy is a deployment's, whichever of the recipes that share it asked.
        self.checks: dict[str, dict[str, Outcome]] = {
            version.deployment.key: {}
            for entry in inventory.entries
            for version in (entry.shown, *entry.history)
        }
        for entry in inventory.entries:
            for point in entry.shown.points:
                if (outcome := outcomes[point.file]).cells or outcome.grades:
                    self.checks[entry.shown.deployment.key][point.file] = outcome

    def take_scores(self, file: ImportedFile) -> ImportedFile:
        """What is left of an import when its scores have joined the deployment that they gate."""
        if not file.deployment_key or file.deployment_key not in self.checks:
            return file
        self.checks[file.deployment_key][file.digest] = Outcome(grades=as_runs(file.scores))
        return replace(file, scores=[])

    def entry(self, entry: Entry) -> Series:
        name = printable(entry.name)
        earlier = enumerate(reversed(entry.history), 1)
        history = [self._version(f"{name}~{back}", version) for back, version in earlier]
        return replace(
            self._version(name, entry.shown),
            selector=mask(entry.selector),
            state=entry.state,
            reasons=[mask(reason) for reason in entry.reasons],
            stale=entry.outdated,
            failure=entry.failure and _public_job(entry.failure),
            history=history[::-1],
        )

    def _version(self, name: str, version: Version) -> Series:
        deployment = _public(version.deployment)
        faked = bool(deployment.faked_work)
        series = Series(name=name, setup=_setup(deployment), deployment=deployment, faked=faked)
        outcomes = [(point, self.outcomes[point.file]) for point in version.points]
        rows = [
            completed(self._placed(series, row, point.attempts), series.setup, self.settings)
            for point, outcome in outcomes
            for row in outcome.rows
        ]
        own = {point.file: outcome for point, outcome in outcomes}
        checks = (self.checks[version.deployment.key] | own).values()
        series = replace(series, cells=[cell for outcome in checks for cell in outcome.cells])
        runs = (grade for outcome in checks for grade in outcome.grades)
        return replace(
            gated(series, runs, self.settings),
            findings=[finding for _, outcome in outcomes for finding in outcome.findings],
            rows=sorted(rows, key=lambda row: (row.isl or 0, row.osl or 0, row.load, row.repeat)),
            remarks=[remark for _, outcome in outcomes for remark in outcome.remarks],
            jobs=[_public_job(job) for job in version.jobs],
            provenance=_provenance(version.jobs),
        )

    def _placed(self, series: Series, row: Row, attempts: int) -> Row:
        row = replace(row, attempts=attempts)
        return self.workloads.place(series.model_key, row) if row.workload.measured else row


def _first_launch(entry: Entry) -> tuple[float, str]:
    versions = (entry.shown, *entry.history)
    times = [job.submitted_at.timestamp() for version in versions for job in version.jobs]
    return min(times, default=float("inf")), entry.name


def _setup(deployment: Deployment) -> Setup:
    gpus = {role.name: role.gpus for role in deployment.roles}
    return Setup(
        model=deployment.model,
        gpus=deployment.gpus,
        prefill_gpus=gpus.get("prefill"),
        decode_gpus=gpus.get("decode"),
        topology=deployment.topology,
        gpu_type=deployment.gpu_type,
        engine=deployment.engine,
        precision=deployment.precision,
        speculative=deployment.speculative,
        image=deployment.image,
        simulated=deployment.simulated or deployment.engine == "mocker",
    )


def _public(deployment: Deployment) -> Deployment:
    settings = {
        name: mask_image(value)
        if name.endswith(("image", "container"))
        else mask(f"{name}={value}")[len(name) + 1 :]
        for name, value in deployment.settings.items()
    }
    model = printable(model_name(deployment.model.removeprefix("hf:")) or "")
    return replace(deployment, settings=settings, model=model, image=mask_image(deployment.image))


def _public_job(job: JobRecord) -> JobRecord:
    if (found := job.diagnosis) is None:
        return job
    lines = [mask(line[:2000]) for line in found.log_lines]
    advice = found.advice and mask(found.advice)
    return replace(
        job, diagnosis=replace(found, cause=mask(found.cause), log_lines=lines, advice=advice)
    )


def _provenance(jobs: list[JobRecord]) -> Provenance:
    """The latest value of each field that a job which measured something has told."""
    measuring = [job for job in jobs if any(phase.kind == "point" for phase in job.timeline)]
    told = {
        field: value
        for job in measuring or jobs
        for field, value in msgspec.structs.asdict(job.provenance).items()
        if value
    }
    if digest := told.get("image_digest"):
        told["image_digest"] = mask_image(digest)
    return Provenance(**told)
