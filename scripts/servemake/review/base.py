"""Opens the state that a change is compared with: a folder, or a git ref written out as one."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from servemake.errors import InputError
from servemake.recipes.loading import find_recipe_files

_SUFFIXES = (".yaml", ".yml", ".jsonl")


@dataclass(frozen=True)
class Base:
    name: str
    folder: Path
    checkout: Path | None = None  # of a git ref: the folder that `folder` stands for

    def find(self, path: Path) -> Path | None:
        """Finds a path's earlier version. In a folder, the longest common end of paths wins."""
        whole = path.resolve()
        if self.checkout:
            is_inside = whole.is_relative_to(self.checkout)
            tails = [whole.relative_to(self.checkout)] if is_inside else []
        else:
            tails = [Path(*whole.parts[start:]) for start in range(1, len(whole.parts) + 1)]
        candidates = (self.folder / tail for tail in tails)
        return next((c for c in candidates if c.exists() and c.is_dir() == whole.is_dir()), None)


@contextmanager
def open_base(name: str, specs: list[str]) -> Iterator[Base]:
    if name and (folder := Path(name).expanduser()).is_dir():
        yield Base(name, folder)
        return
    near = find_recipe_files(specs[0])[0].resolve().parent
    try:
        checkout = Path(_git(near, "rev-parse", "--show-toplevel").decode().strip())
        tree = _git(checkout, "rev-parse", "--verify", "--end-of-options", f"{name}^{{tree}}")
    except (OSError, subprocess.CalledProcessError):
        raise InputError(f"--base: `{name}` is no folder, and no git ref in {near}.") from None
    with tempfile.TemporaryDirectory(prefix="servemake-base-") as scratch:
        _write_out(checkout, tree.decode().strip(), Path(scratch))
        yield Base(name, Path(scratch), checkout.resolve())


def _write_out(checkout: Path, tree: str, folder: Path) -> None:
    names = _git(checkout, "ls-tree", "-rz", "--name-only", tree).split(b"\0")
    # git refuses a pattern that matches nothing.
    globs = [f"*{end}" for end in _SUFFIXES if any(name.endswith(end.encode()) for name in names)]
    if globs:
        with tarfile.open(fileobj=io.BytesIO(_git(checkout, "archive", tree, "--", *globs))) as tar:
            for member in tar:
                inside = ".." not in Path(member.name).parts
                if inside and member.isfile() and (content := tar.extractfile(member)):
                    (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / member.name).write_bytes(content.read())


def _git(folder: Path, *arguments: str) -> bytes:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout
