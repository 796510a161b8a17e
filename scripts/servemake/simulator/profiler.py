"""Stands in for the profilers. A trace holds nothing, but lies where the real one would."""

import os
from pathlib import Path

from servemake.simulator.command import EngineCommand
from servemake.simulator.server import Exchange, Routes


class Profiler:
    def __init__(self, command: EngineCommand) -> None:
        self._folder = command.json("profiler-config").get("torch_profiler_dir")
        if command.argv[:1] == ["nsys"]:
            _write(Path(command.text("o") or "nsys").parent)
        elif command.argv[:1] == ["rocprofv3"]:
            _write(Path(command.text("d") or "."))

    def routes(self) -> Routes:
        verbs = {"start": self._start, "stop": self._stop}
        return {
            f"{prefix}/{verb}_profile": handler
            for verb, handler in verbs.items()
            for prefix in ("", "/engine/control")
        }

    async def _start(self, exchange: Exchange) -> None:
        # Only a launch that asked for a profiler lets a request name a folder.
        if os.environ.get("PROFILE_TYPE") == "torch":
            self._folder = self._folder or exchange.json().get("output_dir")
        exchange.reply({})

    async def _stop(self, exchange: Exchange) -> None:
        if self._folder:
            _write(Path(self._folder))
        exchange.reply({})


def _write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"simulated-{os.getpid()}.trace.json").write_text('{"traceEvents": []}\n')
