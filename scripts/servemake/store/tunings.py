"""Keeps the summaries of tunings in results/tunings/. Each call writes its own file."""

from contextlib import suppress

from servemake.formats.keys import content_key
from servemake.formats.tuning import Tuning
from servemake.store.files import DamagedFile, load, save
from servemake.store.layout import Layout


def save_tuning(layout: Layout, tuning: Tuning, call_id: str) -> None:
    save(layout.tunings / f"{content_key((tuning.name, tuning.cluster))}_{call_id}.json", tuning)


def latest_tunings(layout: Layout) -> list[Tuning]:
    found = []
    for path in sorted(layout.tunings.glob("*.json")):
        with suppress(DamagedFile):  # the next call that tunes writes it again
            found.append(load(path, Tuning))
    found.sort(key=lambda tuning: tuning.at)
    return list({(tuning.name, tuning.cluster): tuning for tuning in found}.values())
