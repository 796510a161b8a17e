"""Looks at files as the nodes will see them, on this machine or on an ssh host."""

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from servemake.cluster.programs import run_program
from servemake.recipes.site_folders import expand

OnHost = Callable[[str, Sequence[str]], list[str]]


class Disk:
    def locate(self, path: str) -> Path:
        return expand(path)

    def exists(self, path: Path) -> bool:
        return bool(self.first_existing([path]))

    def first_existing(self, paths: Sequence[Path]) -> Path | None:
        return next((path for path in paths if os.access(path, os.R_OK)), None)

    def names(self, folder: Path) -> list[str]:
        return sorted(entry.name for entry in folder.glob("*"))

    def read(self, path: Path) -> str:
        return path.read_text()

    def which(self, program: str) -> Path | None:
        return Path(found).absolute() if (found := shutil.which(program)) else None

    def make_folders(self, folders: list[Path]) -> None:
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)


class RemoteDisk(Disk):
    """Every host is taken to be laid out like the first. Each is checked when the job starts."""

    def __init__(self, hosts: Sequence[str], on_host: OnHost) -> None:
        self._hosts, self._on_host = hosts, on_host
        self._home = _home(*on_host(hosts[0], ["sh", "-c", 'printf %s "$HOME"']))

    def locate(self, path: str) -> Path:
        return Path(self._home, os.path.expandvars(path.replace("$HOME", "~").removeprefix("~/")))

    def first_existing(self, paths: Sequence[Path]) -> Path | None:
        found = self._run('for path; do [ ! -r "$path" ] || exec printf %s "$path"; done', *paths)
        return Path(found) if found else None

    def names(self, folder: Path) -> list[str]:
        return self._run('ls "$1" 2>/dev/null; true', folder).splitlines()

    def read(self, path: Path) -> str:
        return self._run('cat "$1"', path)

    def which(self, program: str) -> Path | None:
        found = self._run('command -v "$1"; true', program).strip()
        return Path(found) if "/" in found else None

    def make_folders(self, folders: list[Path]) -> None:
        mkdir = ["mkdir", "-p", *map(str, folders)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(run_program, (self._on_host(host, mkdir) for host in self._hosts)))

    def _run(self, script: str, *arguments: Path | str) -> str:
        command = ["sh", "-c", script, "sh", *map(str, arguments)]
        return run_program(self._on_host(self._hosts[0], command))


@cache
def _home(*command: str) -> str:
    return run_program(command)
