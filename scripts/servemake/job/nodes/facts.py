"""Parses what the node scripts print about a node: its network, its GPUs and their users."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple


@dataclass(frozen=True)
class Gpu:
    total_mib: int
    free_mib: int
    name: str


class GpuUser(NamedTuple):
    gpu: int
    pid: int
    is_own: bool


@dataclass
class NodeFacts:
    machine: str = ""  # the CPU's architecture
    cpu_model: str = ""  # such as GenuineIntel-6-143
    addresses: list[tuple[str, IPv4Interface]] = field(default_factory=list)
    default_interface: str | None = None
    rdma: list[tuple[str, str]] = field(default_factory=list)  # device, interface
    gpus: list[Gpu] = field(default_factory=list)
    gpus_known: bool = True
    listening: set[tuple[str | None, int]] = field(default_factory=set)  # None: every address
    unreadable: list[str] = field(default_factory=list)
    buses: list[str] = field(default_factory=list)  # the PCI address of each AMD GPU
    loads: dict[int, tuple[int, int]] = field(default_factory=dict)  # GPU: percent, used MiB
    users: list[GpuUser] = field(default_factory=list)
    percent_of: dict[tuple[int, int], int] = field(default_factory=dict)  # by GPU and process
    loaded_bytes: int = 0
    cpu_s: float = 0

    @property
    def cpu(self) -> str:
        """Names the kind of CPU, for builds that run on no other."""
        return f"{self.machine}-{self.cpu_model}"

    def smi_index(self, gpu: int) -> int:
        """AMD's tools number GPUs by their PCI address, and HIP by their place in the topology."""
        return sorted(self.buses).index(self.buses[gpu]) if gpu < len(self.buses) else gpu


def parse_facts(text: str) -> NodeFacts:
    facts = NodeFacts()
    for line in text.splitlines():
        match line.split(" "):
            case ["address", interface, address]:
                facts.addresses.append((interface, IPv4Interface(address)))
            case ["default", interface]:
                facts.default_interface = facts.default_interface or interface
            case ["rdma", device, interface]:
                facts.rdma.append((device, interface))
            case ["gpu", total, free, *name] if _are_numbers(total, free):
                facts.gpus.append(Gpu(int(total), int(free), " ".join(name)))
            case ["gpu", *_] | ["unknown", "gpus"]:
                facts.gpus_known = False
            case ["listening", socket]:
                facts.listening.add(_listener(socket))
            case ["unreadable", *path]:
                facts.unreadable.append(" ".join(path))
            case ["machine", machine]:
                facts.machine = machine
            case ["cpu", model]:
                facts.cpu_model = model
            case words:
                _add_use(facts, words)
    return facts


def _add_use(facts: NodeFacts, words: list[str]) -> None:
    match words:
        case ["bus", address]:
            facts.buses.append(address)
        case ["load", gpu, percent, used] if _are_numbers(gpu, percent, used):
            facts.loads[int(gpu)] = int(percent), int(used)
        case ["user", gpu, pid, owner] if _are_numbers(gpu, pid):
            facts.users.append(GpuUser(int(gpu), int(pid), owner == "own"))
        case ["share", gpu, pid, percent] if _are_numbers(gpu, pid, percent):
            facts.percent_of[int(gpu), int(pid)] = int(percent)
        case ["activity", loaded, cpu_ms] if _are_numbers(loaded, cpu_ms):
            facts.loaded_bytes, facts.cpu_s = int(loaded), int(cpu_ms) / 1000


def _are_numbers(*words: str) -> bool:
    """The drivers print N/A, a dash or an error where they have no value."""
    return all(word.isdecimal() for word in words)


def _listener(socket: str) -> tuple[str | None, int]:
    address, port = socket.split(":")
    own = str(IPv4Address(bytes.fromhex(address[-8:])[::-1])) if int(address, 16) else None
    return own, int(port, 16)
