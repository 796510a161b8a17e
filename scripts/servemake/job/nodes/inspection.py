"""What a node says about itself, and whether the plan can run on it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from servemake.errors import LaunchError
from servemake.formats.results import Diagnosis
from servemake.planning.plan import Plan
from servemake.recipes.schema.site import Site

LEAST_FREE_SHARE = 0.9
_GPU_MODEL = re.compile(r"(?<![a-z])g?([abhl]|mi)(\d{2,3})(?!\d)")


@dataclass(frozen=True)
class Gpu:
    total_mib: int
    free_mib: int
    name: str


@dataclass
class NodeInfo:
    addresses: list[tuple[str, IPv4Interface]] = field(default_factory=list)
    default_interface: str | None = None
    rdma: list[tuple[str, str]] = field(default_factory=list)  # device, interface
    gpus: list[Gpu] = field(default_factory=list)
    gpus_known: bool = True
    listening: set[tuple[str | None, int]] = field(default_factory=set)  # None: every address
    unreadable: list[str] = field(default_factory=list)


def parse_facts(text: str) -> NodeInfo:
    facts = NodeInfo()
    for line in text.splitlines():
        match line.split(" "):
            case ["address", interface, address]:
                facts.addresses.append((interface, IPv4Interface(address)))
            case ["default", interface]:
                facts.default_interface = facts.default_interface or interface
            case ["rdma", device, interface]:
                facts.rdma.append((device, interface))
            case ["gpu", total, free, *name] if total.isdigit() and free.isdigit():
                facts.gpus.append(Gpu(int(total), int(free), " ".join(name)))
            case ["gpu", *_] | ["unknown", "gpus"]:
                facts.gpus_known = False
            case ["listening", socket]:
                facts.listening.add(_listener(socket))
            case ["unreadable", *path]:
                facts.unreadable.append(" ".join(path))
    return facts


def _listener(socket: str) -> tuple[str | None, int]:
    address, port = socket.split(":")
    own = str(IPv4Address(bytes.fromhex(address[-8:])[::-1])) if int(address, 16) else None
    return own, int(port, 16)


def fabric_of(facts: NodeInfo, site: Site, host: str) -> tuple[str, str]:
    """The interface and the address by which the other nodes reach this one."""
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


def rdma_devices(facts: NodeInfo, site: Site) -> list[str]:
    """In the order of their addresses, so that rank i uses the same rail on every node."""
    if not site.fabric_subnet:
        return list(dict.fromkeys(device for device, _ in facts.rdma))
    rails = [interface for interface, _ in _in_subnet(facts, site.fabric_subnet)]
    return list(dict.fromkeys(d for rail in rails for d, name in facts.rdma if name == rail))


def _in_subnet(facts: NodeInfo, subnet: str) -> list[tuple[str, IPv4Interface]]:
    network = IPv4Network(subnet, strict=False)
    return sorted((p for p in facts.addresses if p[1].ip in network), key=lambda pair: pair[1].ip)


def objections(
    plan: Plan, index: int, host: str, address: str, facts: NodeInfo
) -> Iterator[Diagnosis]:
    for path in facts.unreadable:
        advice = "Check that it is mounted on the compute nodes."
        yield Diagnosis(cause=f"{host} cannot read {path}.", advice=advice)
    if plan.gpu_vendor and facts.gpus_known and not plan.deployment.simulated:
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
    used = sorted({g for s in plan.deployment.slots if s.node_index == index for g in s.gpus})
    if used and used[-1] >= len(gpus):
        yield f"has {len(gpus)} GPUs, but the plan needs {used[-1] + 1}"
        return
    claimed = _GPU_MODEL.search(plan.deployment.gpu_type.lower())
    for number in used:
        gpu = gpus[number]
        seen = _GPU_MODEL.search(gpu.name.lower())
        if claimed and seen and claimed.groups() != seen.groups():
            yield f"has {gpu.name}, but the recipe says {plan.deployment.gpu_type}"
        if gpu.free_mib < LEAST_FREE_SHARE * gpu.total_mib:
            yield f"has only {gpu.free_mib} of {gpu.total_mib} MiB free on GPU {number}"
