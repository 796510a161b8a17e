"""Looks at the model, image, programs and files that a deployment names, as they are now."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from servemake.cluster.assets.models import find_model
from servemake.cluster.conditions.files import Files
from servemake.cluster.conditions.references import References
from servemake.cluster.conditions.scripts import with_files_used
from servemake.cluster.conditions.versions import image_digest, model_revision
from servemake.cluster.launchers.base import Launcher
from servemake.errors import ServemakeError
from servemake.formats.keys import content_key
from servemake.formats.results import Conditions, Provenance
from servemake.planning.plan import Mount
from servemake.recipes.schema.site import Runtime, Site
from servemake.recipes.site_folders import expand, find_setup_script, mounted_folders

_NO_EFFECT = re.compile(
    r"(^|/)(readme|license|notice|use_policy)[^/]*$|__pycache__"
    r"|\.(md|pdf|png|jpe?g|gif|svg|mp4|log|lock|metadata|incomplete|pyc)$",
    re.IGNORECASE,
)
_CODE_TARGET = re.compile(r"(site|dist)-packages|/(sgl-workspace|vllm-workspace)\b")
_ENGINE_PACKAGE = re.compile(
    r"(vllm|sglang|sgl_kernel|tensorrt_llm|ai_dynamo|transformers|torch|flashinfer|nixl)\w*"
    r"-.+\.dist-info"
)
_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/opt/")


class Inspector:
    """Reads each file once, so it serves one moment: one call, or one look of a job."""

    def __init__(
        self, site: Site, launcher: Launcher, runtime: Runtime, hosts: Sequence[Files]
    ) -> None:
        self._site, self._launcher, self._runtime, self._hosts = site, launcher, runtime, hosts
        self._here = Files()
        self.provenance = cache(self._provenance)
        self._model, self._program = cache(self._model_of), cache(self._program_of)
        self._script, self._mounted = cache(self._script_of), cache(self._mounted_of)

    def _provenance(self, references: References) -> Provenance:
        model, revision = references.model, references.model_revision
        looks: list[tuple[str, Callable[[Files], str | None]]] = [
            ("model files", partial(self._model, model, revision))
        ]
        looks += [
            (f"program {Path(p).name}", partial(self._program, p)) for p in references.programs
        ]
        looks += [(f"mounted {m.container}", partial(self._mounted, m)) for m in references.mounts]
        for name in references.files:
            look = partial(self._script, self._on_host(references.mounts, name), references.mounts)
            looks.append((f"file {Path(name).name}", look))
        if setup := references.setup_script and find_setup_script(
            self._site, references.setup_script
        ):
            looks.append(("setup files", partial(self._script, setup, references.mounts)))
        inputs = {name: self._on_all_hosts(look) for name, look in looks}
        return Provenance(
            image_digest=self._on_all_hosts(partial(self._image, references.image)),
            model_revision=self._revision(model, revision),
            inputs={name: value for name, value in inputs.items() if value},
        )

    def harness(self, scripts: Sequence[str], mounts: tuple[Mount, ...]) -> Conditions:
        """Returns the condition that only an external harness's point has."""
        paths = (self._on_host(mounts, name) for name in scripts)
        digests = [self._script(path, mounts, self._here) for path in paths]
        return {"harness scripts": f"#{content_key(digests)[:8]}"} if any(digests) else {}

    def _on_all_hosts(self, look: Callable[[Files], str | None]) -> str | None:
        """Whatever cannot be read is unknown, and so makes nothing stale."""
        with suppress(OSError, ServemakeError):
            return "+".join(sorted(set(filter(None, map(look, self._hosts))))) or None
        return None

    def _revision(self, reference: str, revision: str | None) -> str | None:
        if not self._launcher.shares_files:
            return None
        with suppress(OSError, ServemakeError):
            model = find_model(reference, revision, self._site, self._here.disk)
            return model_revision(model) if model else None
        return None

    def _image(self, image: str | None, files: Files) -> str | None:
        if not image:
            return None
        return image_digest(image, self._runtime, self._site, self._launcher, files)

    def _model_of(self, reference: str, revision: str | None, files: Files) -> str | None:
        model = find_model(reference, revision, self._site, files.disk) if reference else None
        return (
            _fingerprint(files, model, lambda name: not _NO_EFFECT.search(name)) if model else None
        )

    def _program_of(self, name: str, files: Files) -> str | None:
        program = files.disk.which(name)
        # A login node's system programs say nothing about a compute node's.
        if not program or (
            self._launcher.has_scheduler and str(program).startswith(_SYSTEM_FOLDERS)
        ):
            return None
        # An upgrade by pip leaves the entry script as it is, but renames the package's metadata.
        library = program.parent.parent / "lib"
        folders = [
            library / n / "site-packages" for n in files.disk.names(library) if "python" in n
        ]
        packages = [n for f in folders for n in files.disk.names(f) if _ENGINE_PACKAGE.match(n)]
        return "#" + content_key(packages or files.digests([program]))[:8]

    def _mounted_of(self, mount: Mount, files: Files) -> str | None:
        """A mounted folder counts if it replaces code. Others hold data, caches or output."""
        path = files.disk.locate(mount.host)
        if _CODE_TARGET.search(mount.container):
            return _fingerprint(files, path, lambda name: not _NO_EFFECT.search(name))
        return _fingerprint(files, path, lambda name: not name) if path.suffix else None

    def _script_of(self, path: Path, mounts: tuple[Mount, ...], files: Files) -> str | None:
        """The site's own folders are copied to ssh hosts, so they are read here."""
        is_ours = any(
            path.is_relative_to(folder) for folder in mounted_folders(self._site).values()
        )
        if not (is_ours or self._launcher.shares_files):
            return _fingerprint(files, path, lambda name: not name)
        if not path.is_file():
            return None
        used = with_files_used(path, partial(self._on_host, mounts))
        return "#" + content_key(sorted(self._here.digests(used)))[:8]

    def _on_host(self, mounts: tuple[Mount, ...], name: str) -> Path:
        """Translates a path that a container sees."""
        folders = mounted_folders(self._site) | {
            mount.container: expand(mount.host) for mount in mounts
        }
        holders = [target for target in folders if Path(name).is_relative_to(target)]
        target = max(holders, key=len, default=None)
        return folders[target] / Path(name).relative_to(target) if target else Path(name)


def _fingerprint(files: Files, path: Path, counts: Callable[[str], bool]) -> str | None:
    sizes = {name: size for name, size in sorted(files.walk(path).items()) if counts(name)}
    digests = files.digests([path / name for name in sizes])
    return f"#{content_key((sizes, digests))[:8]}" if sizes else None


def host_marks(hosts: Sequence[str]) -> Conditions:
    """Results are published, so they tell hosts apart without naming them."""
    return {f"#{content_key(host)[:4]}": host for host in hosts}
