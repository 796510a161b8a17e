"""Writes the winners of a contest as ordinary recipes."""

import re

from msgspec.structs import replace

from servemake.dispatch.tuning.contests import Contest
from servemake.formats.tuning import Tuning, Winner
from servemake.recipes.dumping import as_yaml, recipe_keys
from servemake.study.study import Study

MOST_NAME_CHARACTERS = 150


class WinnerRecipes:
    def __init__(self, study: Study) -> None:
        self._study = study
        self.texts: dict[str, str] = {}  # by file, relative to results/

    def add(self, contest: Contest, tuning: Tuning) -> Tuning:
        """Returns the summary with the file of each winner."""
        winners = [
            replace(winner, recipe_file=self._add(contest, winner.name, tuning.winners))
            for winner in tuning.winners
        ]
        return replace(tuning, winners=winners)

    def _add(self, contest: Contest, name: str, winners: list[Winner]) -> str:
        variant = contest.entrants[name].state.variant
        keys = recipe_keys(self._study.catalog.recipe(variant, self._study.settings.filters))
        keys["name"] = name
        load = keys["benchmark"]
        load.pop("search", None)
        load["concurrencies"] = sorted(one.concurrency for one in winners if one.name == name)
        load |= {key: value for key in ("isl", "osl") if (value := getattr(contest.workload, key))}
        if variant.image_given:
            keys["model"]["container"] = variant.image_given
        simulated = ", on the simulator" * variant.deployment.simulated
        text = f"# Tuning chose this for {contest.words}{simulated}.\n{as_yaml(keys)}"
        stem = re.sub(r"[^\w.+-]+", "-", name)[:MOST_NAME_CHARACTERS]
        while self.texts.setdefault(file := f"tunings/{stem}.yaml", text) != text:
            stem += "_"  # it has won another contest too
        return file
