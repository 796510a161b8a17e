"""Made-up stored studies of any size, for the report's benchmark and tests."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import numpy as np
from msgspec.structs import replace

from servemake.formats.deployment import Deployment, RoleShape, Slot
from servemake.formats.keys import point_key
from servemake.formats.points import Load
from servemake.formats.records import LoadRecords
from servemake.formats.results import JobRecord, Measurement, Phase, Provenance, Reproduction
from servemake.metrics.course import QUANTITIES, STEPS
from servemake.metrics.settings import ReportSettings
from servemake.store import files
from servemake.store.inventory import Entry, Inventory, StoredPoint, Version
from servemake.store.layout import Layout
from servemake.workflow.reporting import Report

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
ROLES = dict.fromkeys(("prefill", "decode"), dict.fromkeys(QUANTITIES, [0.5] * STEPS))
REPRODUCTION = Reproduction(
    recipe="some-flag: 4096\n" * 150,
    commands=dict.fromkeys(("prefill", "decode", "frontend"), "--some-flag 4096 " * 80),
)


def deployment(prefill=1, decode=1, gpus=4, model="example-70b", **settings) -> Deployment:
    roles = (
        RoleShape(name="prefill", workers=prefill, gpus_per_worker=gpus),
        RoleShape(name="decode", workers=decode, gpus_per_worker=gpus),
    )
    workers = [(role.name, index) for role in roles for index in range(role.workers)]
    slots = tuple(
        Slot(node_index=place * gpus // 8, role=role, worker_index=index, gpus=tuple(range(gpus)))
        for place, (role, index) in enumerate(workers)
    )
    shape = {"model": model, "prefill workers": prefill, "decode workers": decode, "gpus": gpus}
    return Deployment(
        settings={name: str(value) for name, value in (shape | settings).items()},
        topology=f"{prefill}p{decode}d-tp{gpus}-tp{gpus}",
        model=model,
        precision="fp8",
        gpu_type="h200",
        engine="vllm",
        frontend="dynamo",
        image="vllm/vllm-openai:v0.21.0",
        nodes=slots[-1].node_index + 1,
        gpus_per_node=8,
        roles=roles,
        slots=slots,
    )


def records(point: Load, shape: Deployment, speed=1.0, failed=0) -> LoadRecords:
    """A closed loop over a prefill pool of fixed capacity and a decode step that grows."""
    prefill, decode = shape.roles
    random = np.random.default_rng([point.concurrency, point.repeat, shape.gpus])
    capacity = prefill.gpus * 12_000 / point.isl
    ttft, batch = point.isl / 12_000 / prefill.gpus_per_worker + 0.02, float(point.concurrency)
    for _ in range(30):
        tpot = (0.016 / decode.gpus_per_worker**0.4 + 0.0008 * batch / decode.gpus) / speed
        rate = min(capacity, point.concurrency / (ttft + tpot * point.osl))
        batch = rate * tpot * point.osl
    ttft = point.concurrency / rate - tpot * point.osl
    sent = np.arange(point.requests) // point.concurrency * point.concurrency / rate
    first = sent + ttft * random.lognormal(0, 0.08, point.requests)
    last = first + tpot * (point.osl - 1) * random.lognormal(0, 0.01, point.requests)
    return LoadRecords(
        sent_s=sent.round(6).tolist(),
        first_token_s=first.round(6).tolist(),
        last_token_s=last.round(6).tolist(),
        prompt_tokens=[point.isl] * point.requests,
        output_tokens=[point.osl] * point.requests,
        asked_prompt_tokens=[point.isl] * point.requests,
        asked_output_tokens=[point.osl] * point.requests,
        errors=["HTTP 500"] * failed + [None] * (point.requests - failed),
    )


def version(
    layout, shape, concurrencies, isl=8192, repeats=1, speed=1.0, failed=None, roles=None
) -> Version:
    points = [
        Load(isl=isl, osl=1024, concurrency=load, requests=10 * load, repeat=repeat)
        for load in concurrencies
        for repeat in range(repeats)
    ]
    stored = []
    for point in points:
        key = point_key(shape.key, point)
        raw = records(point, shape, speed, (failed or {}).get(point.concurrency, 0))
        measurement = Measurement(
            deployment_key=shape.key,
            point=point,
            job="1",
            measured_at=START,
            records=raw,
            role_series=roles or {},
        )
        files.save(layout.root / f"points/{key}.json.gz", measurement, durable=False)
        stored.append(StoredPoint(key=key, file=f"points/{key}.json.gz", attempts=1))
    return Version(deployment=shape, asked=tuple(points), points=stored, jobs=[job(shape, points)])


def job(shape: Deployment, points: list[Load]) -> JobRecord:
    steps = [("queue", "", 900), ("start-up", "", 300 + 10 * shape.gpus)]
    steps += [("point", f"c{point.concurrency}", 100 + point.concurrency / 2) for point in points]
    timeline, now = [], START
    for kind, label, seconds in [*steps, ("teardown", "", 15)]:
        end = now + timedelta(seconds=seconds)
        timeline.append(Phase(kind=kind, label=label, start=now, end=end))
        now = end
    return JobRecord(
        id=shape.key,
        deployment_key=shape.key,
        state="finished",
        submitted_at=START,
        timeline=timeline,
        provenance=Provenance(git_commit="0123abc", engine_versions={"vllm": "0.21.0"}),
    )


def entry(name: str, shown: Version, **fields) -> Entry:
    defaults = {"state": "fresh", "reasons": [], "outdated": False, "history": []}
    return Entry(name=name, selector=f"recipes/{name}.yaml", shown=shown, **defaults | fields)


def sweep(
    layout: Layout, deployments: int, models: int = 1, points: int = 10, detailed: bool = False
) -> list[Entry]:
    """A detailed study has what a launch stores today: its recipe, and each role's series."""
    entries = []
    for number in range(deployments):
        index, model = divmod(number, models)
        gpus = (4, 8, 2)[index // 16 % 3]
        shape = deployment(1 + index % 4, 1 + index // 4 % 4, gpus, f"model-{model}", seed=number)
        loads = [2**power for power in range(1, points + 1)]
        shown = version(
            layout, shape, loads, speed=1 + number * 7 % 10 / 40, roles=ROLES if detailed else None
        )
        shown = replace(shown, reproductions=(REPRODUCTION,) * detailed)
        entries.append(entry(f"disagg-h200-{shape.topology}-{number}", shown))
    return entries


def build_report(layout: Layout, inventory: Inventory, settings: ReportSettings) -> None:
    """Runs the bodies of the rules from the tables on, as Snakemake would."""
    with ExitStack() as held, ThreadPoolExecutor(16) as threads:
        report = Report(layout, settings, held)
        report.write_tables(lambda: inventory)
        list(
            threads.map(report.draw_plot, [n for n in report.plots if not report.has_fresh_plot(n)])
        )
        report.write_page()
