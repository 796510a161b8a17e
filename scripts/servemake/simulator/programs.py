"""Chooses the stand-in for a command line."""

import asyncio
import os
import resource
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import uvloop

from servemake.simulator import backends, frontends
from servemake.simulator.command import EngineCommand, log
from servemake.simulator.faults import chosen_fault, crash, disturb_start

StandIn = Callable[[EngineCommand], Awaitable[None]]

WORKERS: dict[str, StandIn] = {
    "vllm": backends.vllm,
    "vllm.entrypoints.openai.api_server": backends.vllm,
    "sglang": backends.sglang,
    "sglang.launch_server": backends.sglang,
    "trtllm-serve": backends.trtllm,
    "dynamo.vllm": backends.dynamo_vllm,
    "dynamo.sglang": backends.dynamo_sglang,
    "dynamo.trtllm": backends.dynamo_trtllm,
    "dynamo.mocker": backends.dynamo_mocker,
}
OTHERS: dict[str, StandIn] = {
    "dynamo.frontend": frontends.dynamo_frontend,
    "sglang_router.launch_router": frontends.sglang_router,
    "sglang-router": frontends.sglang_router,
    "vllm_router.launch_router": frontends.vllm_router,
    "vllm-router": frontends.vllm_router,
    "trtllm-serve disaggregated": frontends.trtllm_router,
    "nginx": frontends.nginx,
    "etcd": backends.etcd_server,
    "nats-server": backends.nats_server,
}


def stand_in_for(argv: Sequence[str]) -> None:
    """Runs until a signal ends the process."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS states a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with suppress(KeyboardInterrupt):
        uvloop.run(_run(EngineCommand(argv)))


async def _run(command: EngineCommand) -> None:
    name, stand_in = _recognise(command.argv)
    log(f"Simulating {name}: no model is loaded, and no number from it is real.")
    is_worker = stand_in in WORKERS.values() or stand_in is backends.plain_server
    await disturb_start(chosen_fault(is_worker))
    try:
        await stand_in(command)
    except OSError as error:
        crash(f"OSError: [Errno {error.errno}] {os.strerror(error.errno or 0)}: {error.strerror}")
    await asyncio.Event().wait()


def _recognise(argv: list[str]) -> tuple[str, StandIn]:
    """Looks past wrappers such as numactl, but not at the values of flags such as --backend."""
    known = WORKERS | OTHERS
    for before, word, after in zip(["", *argv], argv, [*argv[1:], ""], strict=False):
        program = word.rpartition("/")[2]
        if not before.startswith("--") or "=" in before or before == "--":
            for name in (f"{program} {after}", program):
                if name in known:
                    return name, known[name]
    if os.environ.get("SERVEMAKE_KIND") == "service":
        return "a service", backends.service
    return "an OpenAI-compatible server", backends.plain_server
