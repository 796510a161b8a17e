"""Reads the command line and environment of the process that the simulator stands in for."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servemake.errors import InputError


class EngineCommand:
    def __init__(self, argv: Sequence[str]) -> None:
        self.argv = list(argv)
        self._uses: list[tuple[str, list[str]]] = []
        for word in argv:
            if word.startswith("--") or (len(word) <= 4 and word[:1] == "-" and word[1:].isalpha()):
                name, equals, value = word.lstrip("-").partition("=")
                self._uses.append((name.replace("_", "-"), [value] if equals else []))
            elif self._uses:
                self._uses[-1][1].append(word)

    def uses(self, *names: str) -> list[list[str]]:
        """Returns the values after each use of any of these flags."""
        return [values for name, values in self._uses if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.uses(*names))

    def text(self, *names: str) -> str | None:
        """Returns a flag's value. As in the engines, its last use counts."""
        return next((values[0] for values in reversed(self.uses(*names)) if values), None)

    def number(self, *names: str, default: int = 0) -> int:
        value = self.text(*names)
        return int(value) if value and value.isdecimal() else default

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text(name) or "{}"))
        except (ValueError, TypeError) as error:
            raise InputError(f"--{name} is not a JSON object: {error}") from error

    def file(self, *names: str) -> str:
        path = self.text(*names)
        if path is None or not Path(path).is_file():
            raise InputError(f"the flag {names[0]} must name a file, but is {path!r}.")
        return Path(path).read_text()

    @property
    def address(self) -> str:
        return os.environ.get("SERVEMAKE_NODE_IP") or self.text("host") or "127.0.0.1"

    @property
    def planned_ports(self) -> list[int]:
        return [int(port) for port in os.environ.get("SERVEMAKE_PORTS", "").split(",") if port]

    def port(self, default: int) -> int:
        return self.number("port", "http-port", default=default)

    @property
    def role(self) -> str:
        by_connector = {"kv_producer": "prefill", "kv_consumer": "decode"}
        stated = (
            self.text("disaggregation-mode"),
            os.environ.get("SERVEMAKE_ROLE"),
            by_connector.get(self.json("kv-transfer-config").get("kv_role", "")),
        )
        return next((role for role in stated if role in ("prefill", "decode")), "agg")

    @property
    def model(self) -> str:
        after_serve = self.argv[self.argv.index("serve") + 1 :] if "serve" in self.argv else []
        return (
            self.text("served-model-name")
            or os.environ.get("SERVEMAKE_MODEL_NAME")
            or self.text("model", "model-path")
            or next((word for word in after_serve[:1] if word[:1] != "-"), "simulated")
        )

    @property
    def gpus(self) -> int:
        sizes = (
            self.number("tensor-parallel-size", "tp-size", "tp", default=1)
            * self.number("pipeline-parallel-size", "pp-size", "pp", default=1)
            * self.data_parallel_ranks
        )
        visible = self.text("device-ids") or os.environ.get("CUDA_VISIBLE_DEVICES", "")
        return max(sizes, visible.count(",") + 1)

    @property
    def data_parallel_ranks(self) -> int:
        """Returns the data-parallel ranks that this process serves with GPUs of their own."""
        if self.has("enable-dp-attention", "data-parallel-rank"):
            return 1
        total = self.number("data-parallel-size", "dp-size", "dp", default=1)
        return self.number("data-parallel-size-local", default=total) or 1


def log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
