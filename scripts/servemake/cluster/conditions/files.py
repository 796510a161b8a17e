"""Fingerprints files on this machine or on an ssh host. Both give the same digests."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from servemake.cluster.assets.disks import Disk, OnHost, RemoteDisk
from servemake.cluster.programs import run_program
from servemake.store.cache import Cache

# Weights and images are too large to read on every call, so a larger file is only sampled.
WHOLE_BYTES = 32 << 20
SAMPLE_BYTES = 1 << 16
MOST_FILES = 5000

_REMOTE_DIGESTS = f"""
while IFS= read -r file; do
    size=$(stat -Lc %s "$file")
    if [ "$size" -le {WHOLE_BYTES} ]; then cat "$file"; else
        head -c {SAMPLE_BYTES} "$file"
        tail -c +$((size / 2 + 1)) "$file" | head -c {SAMPLE_BYTES}
        tail -c {SAMPLE_BYTES} "$file"
    fi | sha256sum | cut -c1-16
done"""
_REMOTE_WALK = f"""find -L "$1" -mindepth 1 -name '.*' -prune -o -type f -printf '%s %P\\n' |
head -n {MOST_FILES}; [ ! -f "$1" ] || echo "$(stat -Lc %s "$1") " """


class Files:
    """The files of this machine."""

    def __init__(self, known: Cache[str] | None = None) -> None:
        self.disk = Disk()
        self._known = known

    def run(self, argv: Sequence[str], stdin: str = "") -> str:
        return run_program(argv, stdin=stdin, timeout_s=60)

    def walk(self, path: Path) -> dict[str, int]:
        """Returns the size of each file below a folder, by relative name. A file is named ""."""
        if path.is_file():
            return {"": path.stat().st_size}
        sizes = {}
        for folder, folders, names in os.walk(path, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                if file.is_file():
                    sizes[str(file.relative_to(path))] = file.stat().st_size
            if len(sizes) >= MOST_FILES:
                break
        return sizes

    def digests(self, paths: Sequence[Path]) -> list[str]:
        return [self._digest(path) for path in paths]

    def _digest(self, path: Path) -> str:
        status = path.stat()
        size, version = status.st_size, f"{path} {status.st_size} {status.st_ctime_ns}"
        if known := self._known and self._known.get(version):
            return known
        digest = hashlib.sha256()
        with path.open("rb") as file:
            if size <= WHOLE_BYTES:
                digest.update(file.read())
            for offset in (0, size // 2, size - SAMPLE_BYTES) if size > WHOLE_BYTES else ():
                file.seek(offset)
                digest.update(file.read(SAMPLE_BYTES))
        short = digest.hexdigest()[:16]
        return self._known.put(version, short) if self._known else short


class RemoteFiles(Files):
    def __init__(self, host: str, on_host: OnHost) -> None:
        self.disk = RemoteDisk([host], on_host)
        self._host, self._on_host = host, on_host

    def run(self, argv: Sequence[str], stdin: str = "") -> str:
        return super().run(self._on_host(self._host, argv), stdin)

    def walk(self, path: Path) -> dict[str, int]:
        lines = self.run(["sh", "-c", _REMOTE_WALK, "sh", str(path)]).splitlines()
        return {name: int(size) for size, _, name in (line.partition(" ") for line in lines)}

    def digests(self, paths: Sequence[Path]) -> list[str]:
        listed = "".join(f"{path}\n" for path in paths)
        return self.run(["sh", "-c", _REMOTE_DIGESTS], listed).split() if paths else []
