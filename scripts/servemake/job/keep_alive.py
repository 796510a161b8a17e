"""Keeps a deployment up after its own points, and runs on it those of later calls."""

import time

from msgspec.structs import replace

from servemake.cluster.endings import STOPPED
from servemake.cluster.job_spec import JobSpec, read_job_spec
from servemake.formats.points import Point
from servemake.formats.results import PhaseKind
from servemake.job.diagnosis.exceptions import diagnose_exception
from servemake.job.diagnosis.watch import Failure
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.measuring.sweep import Sweep


def keep_alive(live: LiveDeployment, journal: Journal, deadline: float) -> None:
    folder, endpoint = live.layout.job(live.spec.id), live.endpoint
    seconds = min(live.spec.measuring.keep_alive_s, deadline - time.monotonic() - 10)
    journal.say(
        f"serving {endpoint.model} at {endpoint.url} for {seconds / 60:.0f} min. "
        f"To stop it, press Ctrl-C or run: touch {folder.stop_request}"
    )
    end = time.monotonic() + seconds
    folder.kept_alive.touch()
    try:
        while time.monotonic() < end and not folder.stop_request.exists():
            for request in sorted(folder.guests.glob("[!.]*")):
                request.unlink()
                run_guest(live, journal, read_job_spec(live.layout.job(request.name)), deadline)
            live.watch.pause(0.5)
    except Failure as failure:
        if failure.diagnosis != STOPPED:
            raise
    finally:
        folder.kept_alive.unlink(missing_ok=True)


class _GuestJournal(Journal):
    def begin(self, kind: PhaseKind, label: str = "", *, ended: Point | None = None) -> None:
        """A guest that is cancelled ends between two points, since its host must live on."""
        if kind == "point" and self._folder.cancel_request.exists():
            raise Failure(STOPPED)
        super().begin(kind, label, ended=ended)


def run_guest(live: LiveDeployment, host: Journal, spec: JobSpec, deadline: float) -> None:
    """A guest is a later call's job, which measures on this deployment in place of its own."""
    journal = _GuestJournal(spec, live.layout, live.watch)
    journal.private_words, journal.record.provenance = host.private_words, host.record.provenance
    sweep = Sweep(live, journal, deadline)
    host.say(f"measuring {len(spec.measuring.tasks)} point(s) of another call")
    try:
        journal.begin("idle")
        live.prepare_for(spec.measuring)
        sweep.run(list(spec.measuring.tasks))
    except Failure as failure:
        journal.end(replace(live.with_log(failure).diagnosis, point=sweep.current))
    except Exception as error:
        journal.fail(diagnose_exception(error))
    finally:
        journal.close()
