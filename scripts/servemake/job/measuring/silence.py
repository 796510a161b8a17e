"""Decides how long a point may go without a token."""

from servemake.cluster.job_spec import Timeouts
from servemake.formats.records import STALL
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.hangs import HangDetector, HangLimits
from servemake.job.diagnosis.watch import Watch
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Plan


class SilenceTimeout:
    """In the warm-up, workers may compile for as long as their recipe allows.

    In the measurement, a long silence spoils the point anyway, so the client ends it at its own
    timeout. Only a fatal log line shortens that wait.
    """

    def __init__(self, plan: Plan, timeouts: Timeouts, nodes: Nodes, watch: Watch) -> None:
        longest_s = plan.readiness.longest_step_s
        self._limits = HangLimits(timeouts.token_s, longest_s, longest_s)
        self._nodes, self._watch = nodes, watch
        self._detector: HangDetector | None = None
        self._silent_s = 0.0
        self.is_measuring = False

    def check(self, silent_s: float) -> None:
        """Takes the seconds since the last token, and raises a Failure if the workers have hung."""
        if not self._detector or silent_s < self._silent_s or not silent_s:
            self._detector = HangDetector(self._nodes.activity, self._watch, self._limits, silent_s)
        self._silent_s = silent_s
        if self.is_measuring and not self._watch.suspects:
            return
        if why := self._detector.why_hung():
            raise self._watch.explain(
                Diagnosis(
                    cause=f"The deployment stopped serving: {STALL}, and {why}.",
                    advice="Read the workers' logs from the time of the last token. If they were "
                    "compiling, raise health_check in the recipe.",
                )
            )
