"""Checks in the engines' metrics that a point ran on the deployment that its recipe describes."""

from dataclasses import dataclass, field

from servemake.client.telemetry.engine_metrics import Reading
from servemake.formats.points import Load
from servemake.job.measuring.engine_readings import Readings
from servemake.planning.plan import Plan, Worker

# With fewer requests in flight for each worker, a router may rightly leave one idle.
REQUESTS_PER_WORKER = 4
# A cache-aware router keeps prompts that begin alike on one worker until that leads by 64.
REQUESTS_PER_WORKER_IF_ALIKE = 128
# Decode always computes the end of a prompt itself: its last token, or up to a block.
OWN_TOKENS_PER_PROMPT, OWN_SHARE, MOST_OWN_SHARE = 64, 0.05, 0.5

Gains = list[tuple[Worker, Reading]]


@dataclass
class WorkerFindings:
    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)


def check_workers(plan: Plan, point: Load, before: Readings, after: Readings) -> WorkerFindings:
    gains = [
        (worker, {name: value - old.get(name, 0) for name, value in new.items()})
        for worker, old, new in zip(plan.workers, before, after, strict=True)
        if old is not None and new is not None
    ]
    findings = WorkerFindings()
    for role in plan.deployment.roles:
        own = [(worker, gain) for worker, gain in gains if worker.role == role.name]
        # A counter with labels appears only once it has counted something.
        has_metrics = len(own) == role.workers and any("work" in gain for _, gain in own)
        lack = "" if has_metrics else _why_no_metrics(plan)
        if role.workers > 1:
            _check_idle(findings, f"idle {role.name} workers", own, point, lack)
        elif has_metrics and point.concurrency >= REQUESTS_PER_WORKER:
            findings.faults += _idle(own)
        if role.name == "decode":
            _check_transfer(findings, own, point, lack)
        is_spread = role.dp_attention and role.gpus_per_worker > plan.deployment.gpus_per_node
        if is_spread and has_metrics and not own[0][0].follower_metrics:
            findings.unchecked.append(
                f"the queues and KV use of {role.name}'s ranks beyond a worker's first node"
            )
    return findings


def _why_no_metrics(plan: Plan) -> str:
    if plan.deployment.engine == "sglang":
        return "SGLang serves /metrics only with `enable-metrics: true`"
    return "the engine serves no known /metrics"


def _idle(gains: Gains) -> list[str]:
    return [
        f"{one.role} worker {one.index} sat idle" for one, gain in gains if not gain.get("work")
    ]


def _check_idle(findings: WorkerFindings, what: str, gains: Gains, point: Load, lack: str) -> None:
    if lack:
        findings.unchecked.append(f"{what}: {lack}")
    elif point.concurrency >= REQUESTS_PER_WORKER * len(gains) and (idle := _idle(gains)):
        if point.shares_prefixes and point.concurrency < REQUESTS_PER_WORKER_IF_ALIKE * len(gains):
            findings.unchecked.append(
                f"{what}: {idle[0]}, which a cache-aware router intends if prompts begin alike"
            )
        else:
            findings.faults += idle


def _check_transfer(findings: WorkerFindings, gains: Gains, point: Load, lack: str) -> None:
    told = [(worker, gain) for worker, gain in gains if gain.get("prompt_tokens_by_source")]
    if not told:
        reason = lack or "the engine does not count prompt tokens by their source"
        findings.unchecked.append(f"whether decode received its KV: {reason}")
        return
    computed = sum(gain.get("computed_tokens", 0) for _, gain in told)
    total = sum(gain["prompt_tokens_by_source"] for _, gain in told)
    findings.figures["decode_computed_share"] = round(computed / total, 4)
    mean_prompt = total / point.requests
    allowed = min(OWN_SHARE + OWN_TOKENS_PER_PROMPT / mean_prompt, MOST_OWN_SHARE)
    for worker, gain in told:
        share = gain.get("computed_tokens", 0) / gain["prompt_tokens_by_source"]
        if not gain.get("transferred_tokens") and share > 0:
            fault = "computed its prompts itself: no KV was transferred"
        elif share > allowed:
            fault = f"computed {share:.0%} of its prompt tokens itself, in place of prefill"
        else:
            continue
        findings.faults.append(f"decode worker {worker.index} {fault}")
