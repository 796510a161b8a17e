"""Runs Slurm's commands, and tells trouble that will pass from a refusal that will not."""

import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, wait_exponential

from servemake.cluster.programs import run_program
from servemake.errors import LaunchError

T = TypeVar("T")
LONGEST_WAIT_S = 30

_OUTAGE = re.compile(
    r"Unable to contact slurm controller|Socket timed out|did not answer within|Connection re"
    r"|temporarily una|Zero Bytes were|in standby mode|Communication \w+ failure|backing off"
    r"|Transport endpoint|Unexpected message received|Protocol authentication|failed: -\d+$",
    re.IGNORECASE,
)
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)SubmitJob")


class SlurmBusy(LaunchError):
    """The same command may succeed later."""


class SubmitLimit(SlurmBusy):
    """The user or the account has as many jobs in the queue as the site allows."""


def ask_slurm(
    *argv: str, stdin: str = "", env: Mapping[str, str] | None = None, timeout_s: float = 120
) -> str:
    try:
        return run_program(argv, stdin=stdin, env=env, timeout_s=timeout_s)
    except LaunchError as error:
        text = " ".join(str(error).split())
        if _SUBMIT_LIMIT.search(text):
            raise SubmitLimit(text) from None
        if _OUTAGE.search(text) or ("node configuration is not" in text and _is_restarting()):
            raise SlurmBusy(text) from None
        raise


def retry_while_busy(
    step: Callable[[], T],
    say: Callable[[str], None],
    pause: Callable[[float], None] = time.sleep,
) -> T:
    """Repeats a step for as long as Slurm is busy. `pause` may raise to give up."""
    said: set[type] = set()

    def explain(error: BaseException | None) -> None:
        if type(error) not in said:
            said.add(type(error))
            why = "its turn" if isinstance(error, SubmitLimit) else "Slurm to answer"
            say(f"waiting for {why} ({error})")

    return Retrying(
        retry=retry_if_exception_type(SlurmBusy),
        wait=wait_exponential(exp_base=1.3, max=LONGEST_WAIT_S),
        sleep=pause,
        before_sleep=lambda state: explain(state.outcome.exception() if state.outcome else None),
    )(step)


def _is_restarting() -> bool:
    """Until the nodes have registered with a new slurmctld, it finds none of them fit."""
    return "unk" in ask_slurm("sinfo", "--all", "-h", "-o", "%t")
