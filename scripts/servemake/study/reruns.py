"""Remembers what rerun= has asked for until it is done, so that repeating it resumes it."""

from contextlib import suppress

from servemake.errors import InputError
from servemake.formats.keys import point_key
from servemake.formats.points import Point
from servemake.store.files import load, save
from servemake.study.catalog import Variant
from servemake.study.study import Study

# For each deployment and point, its last attempt at the time when the rerun was asked for.
Asked = dict[str, dict[str, int]]


class Reruns:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._asked: Asked = {}
        with suppress(FileNotFoundError, InputError):
            self._asked = load(study.layout.reruns, Asked)

    def ask(self, variant: Variant) -> list[Point]:
        """The points that are still to be measured again."""
        key = variant.deployment.key
        history, asked = self._study.ledger.histories[key], self._asked.setdefault(key, {})
        last = {point: history.last_attempt(point_key(key, point)) for point in variant.points}
        return [p for p, n in last.items() if n <= asked.setdefault(point_key(key, p), n)]

    def forget_finished(self) -> None:
        histories = self._study.ledger.histories
        self._asked = {
            key: asked
            for key, asked in self._asked.items()
            if any(histories[key].last_attempt(point) <= last for point, last in asked.items())
        }
        self.save()

    def save(self) -> None:
        if self._asked:
            save(self._study.layout.reruns, self._asked)
        else:
            self._study.layout.reruns.unlink(missing_ok=True)
