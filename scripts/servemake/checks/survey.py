"""Checks files of any layout, with what they point to and what lies beside them."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from servemake.checks import table
from servemake.checks.checker import Checker
from servemake.checks.combinations import impossible_combinations
from servemake.checks.finding import problem_of
from servemake.checks.fitting import Fitter
from servemake.checks.masters import changed_keys, read_entries
from servemake.checks.reading import read_file, read_recipes, yaml_files_in
from servemake.checks.settings import CheckSettings
from servemake.checks.subjects import Changelog, File, Folder, MasterEntry, Subject
from servemake.errors import InputError, suggestion
from servemake.recipes.loading import (
    find_recipe_files,
    is_folder_spec,
    is_foreign,
    layout_of,
    load_document,
    split_selector,
)
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.reader import Unreadable

MOST_SIBLINGS = 60  # a fuller folder is not read for the sake of one recipe
CHANGELOG = "perf-changelog.yaml"
_MASTER_FOLDERS = (".", "configs", ".github/configs")

Earlier = Callable[[Path], Path | None]


class Survey:
    def __init__(self, site: Site, settings: CheckSettings, earlier: Earlier | None = None) -> None:
        """`earlier` finds the base's version of a file."""
        self.site, self.settings, self.earlier = site, settings, earlier
        self.checker = Checker(settings, Fitter(site))
        self.subjects: list[Subject] = []
        self.entries: list[MasterEntry] = []
        self.unreadable: list[InputError] = []
        self._files: dict[Path, File | None] = {}
        self._checked: set[tuple[str, str | None]] = set()
        self._changelogs: dict[str, File] = {}

    def run(self, specs: Iterable[str]) -> "Survey":
        for spec in specs:
            try:
                for path in find_recipe_files(spec):
                    self._check(path, split_selector(spec)[1], in_folder=is_folder_spec(spec))
            except InputError as error:
                self.unreadable.append(error)
        self._check_folders()
        self._check_changelogs()
        return self

    def _check(self, path: Path, selector: str | None, *, in_folder: bool) -> None:
        if (file := self._open(path, in_folder=in_folder)) is None:
            return
        match layout_of(file.document.data):
            case "changelog":
                self._changelogs[os.path.realpath(path)] = file
            case "master":
                self._check_master(file, selector)
            case "recipe" | "mad":
                try:
                    self._check_recipes(path, selector)
                except InputError as error:
                    self.unreadable.append(error)

    def _open(self, path: Path, *, in_folder: bool = False) -> File | None:
        """Each file is read once, however it is named."""
        identity = Path(os.path.realpath(path))
        if identity not in self._files:
            self._files[identity] = None
            try:
                file = read_file(path)
                if in_folder and is_foreign(file.document.data):
                    del self._files[identity]
                    return None
                self._files[identity] = file
                if layout_of(file.document.data) in ("recipe", "mad"):
                    recipes, mistakes = read_recipes(file.document, None, self.site)
                    file.subjects = [Subject(one, self.site, self.settings) for one in recipes]
                    self._refuse(mistakes, path)
                    for subject in file.subjects if mistakes else ():
                        subject.forget_missing_keys()
                self.checker.check_file(file)
            except InputError as error:
                self._refuse([error], path)
        return self._files[identity]

    def _refuse(self, errors: Iterable[InputError], path: Path) -> None:
        for error in errors:
            rule = table.UNREADABLE if isinstance(error, Unreadable) else table.INVALID
            self.unreadable += [error] if rule is table.UNREADABLE else []
            self.checker.report(rule, [problem_of(error)], path)

    def _check_recipes(self, path: Path, selector: str | None) -> list[Subject]:
        if (file := self._open(path)) is None:
            return []
        subjects = file.subjects
        if selector and subjects:
            recipes, mistakes = read_recipes(file.document, selector, self.site)
            if not recipes and mistakes and mistakes[0].line is None:
                raise mistakes[0]
            known = {subject.recipe.variant: subject for subject in subjects}
            subjects = [
                known.get(r.variant) or Subject(r, self.site, self.settings) for r in recipes
            ]
        recipes = [subject.recipe for subject in subjects]
        dropped, counted = impossible_combinations(recipes, self.site, self.settings)
        if counted:
            problem = problem_of(counted)._replace(is_certain=False)
            self.checker.report(table.UNPLANNABLE, [problem], path)
        subjects = [subject for subject in subjects if subject.recipe.selector not in dropped]
        for subject in subjects:
            self._check_subject(subject)
        return subjects

    def _check_subject(self, subject: Subject) -> None:
        if (key := (str(subject.recipe.path), subject.recipe.variant)) not in self._checked:
            self._checked.add(key)
            self.subjects.append(subject)
            self.checker.check_recipe(subject)

    def _check_master(self, file: File, selector: str | None) -> None:
        results = list(read_entries(file, selector, self.site, self.settings, self._check_recipes))
        if not results:
            hint = suggestion(str(selector), map(str, file.document.data))
            self.unreadable.append(InputError(f"has no entry `{selector}`. {hint}", file.path))
        for result in results:
            if isinstance(result, InputError):
                self._refuse([result], file.path)
                continue
            self.entries.append(result)
            self.checker.check("entry", result, file.path)
            for item in result.items:
                is_own_file = item.is_linked and not item.run.item.srt_recipe
                for subject in () if is_own_file else item.subjects:
                    self.subjects.append(subject)
                    self.checker.check_recipe(subject)

    def _check_folders(self) -> None:
        checked: dict[Path, list[Recipe]] = {}
        for subject in self.subjects:
            if not subject.is_generated:
                checked.setdefault(subject.recipe.path.parent, []).append(subject.recipe)
        for folder, recipes in checked.items():
            own = {str(recipe.path) for recipe in recipes}
            for path in yaml_files_in(folder, MOST_SIBLINGS):
                if str(path) not in own:
                    recipes += self._unchecked_recipes(path)
            self.checker.check("folder", Folder(recipes, own), folder)

    def _unchecked_recipes(self, path: Path) -> list[Recipe]:
        with suppress(InputError):
            document = read_file(path).document
            if layout_of(document.data) == "recipe":
                return [
                    r for r in load_document(document, None, self.site) if isinstance(r, Recipe)
                ]
        return []

    def _check_changelogs(self) -> None:
        for master in {entry.file.path for entry in self.entries} if self.earlier else ():
            for folder in (master.parent, *master.absolute().parents[1:3]):
                if (folder / CHANGELOG).is_file() and (file := self._open(folder / CHANGELOG)):
                    self._changelogs[os.path.realpath(file.path)] = file
                    break
        for file in self._changelogs.values():
            log = Changelog(file, self._base_of(file), keys=set())
            for master_file in _masters_near(file.path.parent):
                log.keys |= set(map(str, master_file.document.data))
                if log.base and (old := self._base_of(master_file)):
                    log.changed |= changed_keys(master_file, old, self.site)
            self.checker.check("changelog", log, file.path)

    def _base_of(self, file: File) -> File | None:
        try:
            return read_file(path) if self.earlier and (path := self.earlier(file.path)) else None
        except InputError as error:
            self.unreadable.append(InputError(f"in the base, it {error.cause}", file.path))
            return None


def _masters_near(folder: Path) -> Iterable[File]:
    for name in _MASTER_FOLDERS:
        for path in yaml_files_in(folder / name, MOST_SIBLINGS):
            with suppress(InputError):
                if (
                    path.name != CHANGELOG
                    and layout_of((file := read_file(path)).document.data) == "master"
                ):
                    yield file
