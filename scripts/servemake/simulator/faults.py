"""Plays the faults that SERVEMAKE_SIM_FAULT switches on, with the real engines' log lines."""

import asyncio
import os
import signal
from typing import NamedTuple, NoReturn

from servemake.errors import InputError
from servemake.simulator.command import log

# Each fault's default for the N of NAME:N.
FAULTS = {
    "die-at-start": 0,
    "die-after": 10,
    "hang-at-start": 0,
    "slow-load": 10,
    "no-tokens": 0,
    "stall-after": 10,
    "oom-above": 8,
    "port-in-use": 0,
    "kv-transfer": 0,
    "ignore-sigterm": 0,
    "unregistered": 0,
    "garbage": 0,
    "corrupt-kv": 32768,
}
OUT_OF_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 79.11 GiB of which 1.19 GiB is free."
)


class Fault(NamedTuple):
    name: str = ""
    number: int = 0

    def strikes(self, name: str, count: int) -> bool:
        return self.name == name and count > self.number


def chosen_fault(is_worker: bool) -> Fault:
    """Returns this process's fault. By default, every worker has it and nothing else does."""
    name, _, number = os.environ.get("SERVEMAKE_SIM_FAULT", "").partition(":")
    if not name:
        return Fault()
    if name not in FAULTS or (number and not number.isdecimal()):
        raise InputError(f"SERVEMAKE_SIM_FAULT must be NAME or NAME:N, with one of {list(FAULTS)}.")
    role = os.environ.get("SERVEMAKE_SIM_FAULT_ROLE")
    index = os.environ.get("SERVEMAKE_SIM_FAULT_WORKER")
    has_role = role == os.environ.get("SERVEMAKE_ROLE") if role else is_worker
    has_index = not index or index == os.environ.get("SERVEMAKE_WORKER_INDEX", "0")
    return Fault(name, int(number or FAULTS[name])) if has_role and has_index else Fault()


async def disturb_start(fault: Fault) -> None:
    match fault.name:
        case "die-at-start":
            crash("RuntimeError: Engine core initialization failed (simulated fault).")
        case "port-in-use":
            crash("OSError: [Errno 98] Address already in use")
        case "hang-at-start":
            await asyncio.Event().wait()
        case "ignore-sigterm":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        case "slow-load":
            shards = fault.number * 4
            for shard in range(1, shards + 1):
                await asyncio.sleep(0.25)
                done = f"{100 * shard // shards}% Completed | {shard}/{shards}"
                log(f"Loading safetensors checkpoint shards: {done}")


def crash(line: str) -> NoReturn:
    log(line)
    os._exit(1)
