"""Decides from a node's facts whether the plan can run on it, and at which address."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Interface, IPv4Network
from typing import NamedTuple

from servemake.errors import LaunchError
from servemake.formats.results import Diagnosis
from servemake.job.nodes.facts import Gpu, NodeFacts
from servemake.planning.plan import Plan
from servemake.recipes.schema.site import Site

LEAST_FREE_SHARE = 0.9
BUSY_PERCENT = 10
LEAST_CONTEXT_MIB = 200  # less is the driver's own, and a process needs more
OCCUPIED_ADVICE = "End that process, or wait for it. On a cluster, exclude the node if it stays."
_GPU_MODEL = re.compile(r"(?<![a-z])g?([abhl]|mi)(\d{2,3})(?!\d)")


class Occupation(NamedTuple):
    diagnosis: Diagnosis
    has_owner: bool  # without one, the driver is still freeing the memory of an earlier job


def fabric_of(facts: NodeFacts, site: Site, host: str) -> tuple[str, str]:
    """Returns the interface and the address by which the other nodes reach this one."""
    if site.network_interface:
        found = [pair for pair in facts.addresses if pair[0] == site.network_interface]
    elif site.fabric_subnet:
        found = _in_subnet(facts, site.fabric_subnet)
    else:
        found = sorted(facts.addresses, key=lambda pair: pair[0] != facts.default_interface)
    if not found:
        has = ", ".join(f"{name} ({address})" for name, address in facts.addresses) or "none"
        wanted = site.network_interface or site.fabric_subnet or "any interface"
        raise LaunchError(
            f"{host} has no address on {wanted}. It has: {has}. "
            "Set network_interface or fabric_subnet in the site file."
        )
    return found[0][0], str(found[0][1].ip)


def rdma_devices(facts: NodeFacts, site: Site) -> list[str]:
    """Sorts the devices by address, so that rank i uses the same rail on every node."""
    if not site.fabric_subnet:
        return list(dict.fromkeys(device for device, _ in facts.rdma))
    rails = [interface for interface, _ in _in_subnet(facts, site.fabric_subnet)]
    return list(dict.fromkeys(d for rail in rails for d, name in facts.rdma if name == rail))


def _in_subnet(facts: NodeFacts, subnet: str) -> list[tuple[str, IPv4Interface]]:
    network = IPv4Network(subnet, strict=False)
    return sorted((p for p in facts.addresses if p[1].ip in network), key=lambda pair: pair[1].ip)


def objections(
    plan: Plan, index: int, host: str, address: str, facts: NodeFacts
) -> Iterator[Diagnosis]:
    for path in facts.unreadable:
        advice = "Check that it is mounted on the compute nodes."
        yield Diagnosis(cause=f"{host} cannot read {path}.", advice=advice)
    if _has_gpus_to_check(plan, facts):
        for cause in _gpu_faults(plan, index, facts.gpus):
            advice = "Check the partition and the recipe's resources, or exclude this node."
            yield Diagnosis(cause=f"{host} {cause}.", advice=advice)
    for process in plan.processes:
        for port in process.ports if process.node_index == index else ():
            if {(None, port), (address, port)} & facts.listening:
                yield Diagnosis(
                    cause=f"Port {port} of {process.name} is taken on {host}.",
                    process=process.name,
                    advice="Look for a leftover process on that node.",
                    outlook="transient",
                )


def _gpu_faults(plan: Plan, index: int, gpus: list[Gpu]) -> Iterator[str]:
    used = _planned_gpus(plan, index)
    if used and used[-1] >= len(gpus):
        yield f"has {len(gpus)} GPUs, but the plan needs {used[-1] + 1}"
        return
    claimed = _GPU_MODEL.search(plan.deployment.gpu_type.lower())
    for number in used:
        gpu = gpus[number]
        seen = _GPU_MODEL.search(gpu.name.lower())
        if claimed and seen and claimed.groups() != seen.groups():
            yield f"has {gpu.name}, but the recipe says {plan.deployment.gpu_type}"


def occupations(plan: Plan, index: int, host: str, facts: NodeFacts) -> Iterator[Occupation]:
    """Yields each planned GPU that is not free yet. Call it once the node has no objections."""
    for number in _planned_gpus(plan, index) if _has_gpus_to_check(plan, facts) else ():
        gpu, (percent, used_mib) = facts.gpus[number], facts.loads.get(number, (0, 0))
        pids = [str(user.pid) for user in facts.users if user.gpu == number]
        # An idle GPU can report load, and in a container NVIDIA's driver may hide the process.
        has_context = bool(pids) or (plan.gpu_vendor == "nvidia" and used_mib > LEAST_CONTEXT_MIB)
        is_busy = has_context and percent >= BUSY_PERCENT
        owner = f"another process ({', '.join(pids)})" if pids else "another process"
        if gpu.free_mib < LEAST_FREE_SHARE * gpu.total_mib:
            cause = f"{host} has only {gpu.free_mib} of {gpu.total_mib} MiB free on GPU {number}"
            cause += f", which {owner} uses." if pids or is_busy else "."
        elif is_busy:
            cause = f"GPU {number} of {host} is {percent}% busy with {owner}."
        else:
            continue
        has_owner = bool(pids) or is_busy
        advice = OCCUPIED_ADVICE if has_owner else "No process owns it. The GPU may need a reset."
        yield Occupation(Diagnosis(cause=cause, advice=advice), has_owner)


def _has_gpus_to_check(plan: Plan, facts: NodeFacts) -> bool:
    return bool(plan.gpu_vendor) and facts.gpus_known and not plan.deployment.simulated


def _planned_gpus(plan: Plan, index: int) -> list[int]:
    return sorted({g for s in plan.deployment.slots if s.node_index == index for g in s.gpus})
