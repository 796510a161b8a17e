"""Fetches images, builds Dynamo and checks flags: ahead of the queue, or as the job starts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from servemake.cluster.containers.images import is_file_image, is_imported, recorded_digest
from servemake.cluster.launch import Launch
from servemake.cluster.scripts import preparation_steps
from servemake.cluster.scripts.render import STARTING
from servemake.formats.keys import content_key
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.signatures import REFUSED_FLAG, recognise
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.nodes.group import Nodes
from servemake.job.processes import Running, stop_all
from servemake.job.progress import say
from servemake.planning.plan import Process
from servemake.store.files import write_atomically
from servemake.store.layout import JobFolder

Outcome = tuple[Process, int, list[str]]  # with its exit status and last lines
_DIGEST = re.compile(r"^servemake: digest (\S+)", re.MULTILINE)
_REFUSAL = re.compile(f"({REFUSED_FLAG}).*")
_FOLDER_TROUBLE = re.compile(r"Permission denied|Operation not |No space left|Read-only|whiteout")
_FOLDER_VARIABLES = {
    "pyxis": "ENROOT_CACHE_PATH, ENROOT_TEMP_PATH, ENROOT_DATA_PATH and ENROOT_RUNTIME_PATH",
    "apptainer": "APPTAINER_TMPDIR",
}


class Preparation:
    def __init__(self, launch: Launch, folder: JobFolder, nodes: Nodes, watch: Watch) -> None:
        self._launch, self._folder, self._nodes, self._watch = launch, folder, nodes, watch

    def provide(self) -> str | None:
        """Fetches and builds what is missing. Returns the image's digest, if it is known."""
        launch = self._launch
        digests = {image: self._fetch(image) for image in preparation_steps.registry_images(launch)}
        for process, status, lines in self._run(_missing_builds(launch, self._nodes.facts[0].cpu)):
            if status:
                advice = "The build needs apt, GitHub, crates.io and PyPI. Check its commit too."
                raise _failure("Dynamo could not be built.", advice, process, lines)
        image = launch.plan.deployment.image or ""
        fetched = None if "@sha256:" in image else digests.get(image)
        digest = fetched or launch.assets.image_digest
        self._nodes.define("IMAGE_KEY", content_key(digest))
        return digest

    def check(self) -> None:
        """Only a refusal counts: a program may fail here for want of its GPUs or its peers."""
        launch = self._launch
        for process in _open_checks(launch, self._folder):
            ((_, status, lines),) = self._run([process])
            log = self._folder.process_log(process.name)
            _, has_run, output = log.read_text("utf-8", "replace").partition(STARTING)
            refusal = _REFUSAL.search(output) if status else None
            role = process.name.split("-", 2)[2]
            where = f"The image {process.image}" if process.image else "The installed program"
            if refusal:
                cause = f"{where} refuses a flag of {role}: {refusal[0][:300]}"
                known = recognise(refusal[0])
                raise _failure(cause, known.advice if known else "", process, lines)
            if any(line.startswith("servemake: lacks ") for line in lines):
                places = f"{process.image} and in /configs" if process.image else "the nodes' PATH"
                cause = f"{process.argv[-1]} is missing in {places}."
                advice = "Put the program into the site's configs folder, or use another image."
                raise _failure(cause, advice, process, lines)
            if status:
                say(self._folder, f"the check of {role} was inconclusive: see {log}")
            if (note := _note_of(launch, self._folder, process)) and has_run:
                write_atomically(note, "\n".join(lines[-1:]).encode())

    def _fetch(self, image: str) -> str | None:
        launch = self._launch
        target = launch.assets.images[image]
        is_shared = launch.launcher.shares_files and is_file_image(target)
        if is_shared and is_imported(Path(target), self._nodes.facts[0].machine):
            return recorded_digest(Path(target))
        digests: dict[str, str] = {}
        for process, status, lines in self._run(preparation_steps.fetch(launch, image)):
            host = f"Node {process.node_index}"
            if status:
                advice = _fetch_advice("\n".join(lines), launch.runtime)
                raise _failure(f"{host} could not fetch {image}.", advice, process, lines)
            digests |= dict.fromkeys(_DIGEST.findall("\n".join(lines)), host)
        if len(digests) > 1:
            cause = f"{' and '.join(digests.values())} hold different images as {image}."
            advice = "Pull it again on every node, or pin it with @sha256."
            raise Failure(Diagnosis(cause=cause, advice=advice))
        return next(iter(digests), None)

    def _run(self, processes: list[Process]) -> list[Outcome]:
        here = (p for p in processes if p.node_index < len(self._nodes.hosts))
        running = [Running(process, self._folder, os.environ, self._watch) for process in here]
        try:
            return self._watch.during(
                lambda: [(one.process, one.wait(), one.last_lines()) for one in running]
            )
        finally:
            stop_all(running)
            self._watch.forget_log_lines()


def _fetch_advice(log: str, runtime: str) -> str:
    if runtime == "docker" and re.search(r"permission denied.*docker", log, re.IGNORECASE):
        return "Join the group docker on the nodes, or set sudo_docker in the site file."
    if runtime in _FOLDER_VARIABLES and _FOLDER_TROUBLE.search(log):
        return (
            f"Point {_FOLDER_VARIABLES[runtime]} at folders on the node's own disk, under "
            "runtime_environment in the site file."
        )
    return "Check its name, and that the node may reach and log in to its registry."


def lacks_files(launch: Launch, machine: str) -> bool:
    """Whether an image or a build is missing. A login node knows only the CPU's architecture."""
    targets = (launch.assets.images[image] for image in preparation_steps.registry_images(launch))
    is_missing = any(
        is_file_image(file) and not is_imported(Path(file), machine) for file in targets
    )
    return is_missing or bool(_missing_builds(launch, f"{machine}*"))


def lacks_checks(launch: Launch, folder: JobFolder) -> bool:
    return any(_open_checks(launch, folder))


def _missing_builds(launch: Launch, cpu_pattern: str) -> list[Process]:
    def is_built(process: Process) -> bool:
        wheels = Path(launch.assets.cache, preparation_steps.wheel_folder(launch, process))
        return any(wheels.glob(f"{cpu_pattern}/complete"))

    return [process for process in preparation_steps.builds(launch) if not is_built(process)]


def _open_checks(launch: Launch, folder: JobFolder) -> Iterator[Process]:
    for process in preparation_steps.checks(launch):
        if not ((note := _note_of(launch, folder, process)) and note.exists()):
            yield process


def _note_of(launch: Launch, folder: JobFolder, process: Process) -> Path | None:
    """Returns the file that exists once this check has run and raised no objection."""
    if not (image := launch.assets.images.get(process.image or "")):
        return None
    if is_file_image(image) and not Path(image).exists():
        return None
    version = Path(image).stat().st_mtime_ns if is_file_image(image) else None
    setup = folder.scripts / "setup.sh"
    prepared = (setup.exists() and setup.read_bytes().hex(), launch.plan.dynamo_install)
    key = content_key((image, version, process.argv, process.env, process.prepared and prepared))
    return Path(launch.assets.cache, "checked", key)


def _failure(cause: str, advice: str, process: Process, lines: list[str]) -> Failure:
    return Failure(Diagnosis(cause=cause, process=process.name, log_lines=lines, advice=advice))
