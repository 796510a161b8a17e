"""Loads the recipes of an InferenceX master config: those it points to, and those built here."""

import fnmatch
import functools
import os.path
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from servemake.errors import InputError, Skipped, suggestion
from servemake.recipes import variants
from servemake.recipes.builder import build_recipe, read_concurrencies, to_schema2
from servemake.recipes.catalogs import amd, fragments, single_node, synthetic_acceptance
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.catalogs.master_spec import Entry, FixedLengths, Run, Scenario, Workers
from servemake.recipes.paths import with_home
from servemake.recipes.recipe import Recipe, UnusedKey
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import Block, error_at, find_place, find_value, located, merge
from servemake.recipes.yaml.reader import Document, read_document
from servemake.recipes.yaml.structs import convert_struct

RECIPES_FOLDER = "benchmarks/multi_node/srt-slurm-recipes"
MODELS_FOLDER = "benchmarks/multi_node/amd_utils"

_LINKING_FRAMEWORKS = ("dynamo-*", "vllm", "sglang", "trt", "trtllm")
_SAID_BY_RECIPE = ("CONFIG_FILE", "PREFILL_NODES", "DECODE_NODES", *synthetic_acceptance.SETTINGS)


def is_master(data: Block) -> bool:
    return any(
        isinstance(entry, dict) and {"scenarios", "seq-len-configs", "model-prefix"} & entry.keys()
        for entry in data.values()
    )


def load_master(
    document: Document, selector: str | None, site: Site, filters: MasterFilters
) -> Iterator[Recipe | InputError]:
    reader = MasterReader(document, site, filters)
    results = list(reader.load(selector))
    yield from results
    if all(isinstance(result, Skipped) for result in results):
        is_known = not selector or results or selector in document.data
        hint = "" if is_known else suggestion(str(selector), map(str, document.data))
        raise InputError(f"has no entry that is selected and can be planned. {hint}".strip())


class MasterReader:
    def __init__(self, document: Document, site: Site, filters: MasterFilters) -> None:
        self.document, self.site, self.filters = document, site, filters
        self.read: Callable[[Path], Document] = functools.cache(read_document)

    def load(self, selector: str | None) -> Iterator[Recipe | InputError]:
        data = self.document.data
        keys = [key for key in data if self.is_selected(str(key), data[key], selector)]
        single = [key for key in keys if needs_own_script(data[key]) and not self.checkout]
        for key in (key for key in keys if key not in single):
            try:
                yield from self._load_entry(key, selector)
            except InputError as error:
                yield error if error.path else error_at(error.cause, data.places[key])
        if single:
            cause = (
                f"{len(single)} single-node entries are left out, as they need InferenceX's "
                "scripts. Name its checkout in the site's `workspace_folder` or `recipe_folders`."
            )
            yield Skipped(cause, self.document.path, data.places[single[0]].line)

    def is_selected(self, key: str, entry: object, selector: str | None) -> bool:
        is_named = selector is None or selector.startswith(f"{key}_") or _matches(key, selector)
        return is_named and self.filters.takes_entry(key, entry)

    def _load_entry(self, key: str, selector: str | None) -> Iterator[Recipe | InputError]:
        written = self.document.data[key]
        place, entry = self.document.data.places[key], convert_struct(written, Entry, None)
        if not is_supported(entry) and not needs_own_script(written):
            cause = f"{key}: the framework {entry.framework} is not supported."
            raise Skipped(cause, place.path, place.line)
        seen = Counter[str]()
        for run in runs_of(str(key), entry, written):
            name = f"{key}_{run.lengths}_{_label(run)}"
            seen[name] += 1
            name += f"_{seen[name]}" if seen[name] > 1 else ""
            is_named = selector is None or _matches(key, selector) or selector.startswith(name)
            if not is_named or not self._has_lengths(run):
                continue
            try:
                for recipe in self.load_run(run, name):
                    if selector in (None, name, recipe.variant) or _matches(key, selector):
                        yield recipe
            except InputError as error:
                if selector in (None, name) or _matches(key, selector):
                    yield _placed(error, name, run)

    def _has_lengths(self, run: Run) -> bool:
        scenario = run.scenario
        exact = f"{scenario.isl}_{scenario.osl}" if isinstance(scenario, FixedLengths) else ""
        return self.filters.takes_lengths(run.lengths, exact)

    def load_run(self, run: Run, name: str) -> Iterator[Recipe]:
        if link := run.link:
            file, _, selector = link.partition(":")
            source = self.read(self.find_recipe(file))
            if not isinstance(source.data, Block) or not source.data:
                raise InputError("is no recipe.", source.path)
            found = variants.expand(source.data, selector or None)
            drafts, unused = [(one.name, one.data) for one in found], _unused_settings(run)
            if run.item.srt_recipe:
                drafts = list(fragments.bind(run, found, unused))
        elif not run.entry.multinode and self.checkout:
            source, unused = self.document._replace(duplicates=()), []
            drafts = [(None, single_node.build(run, self.checkout, self.site, self.read))]
        elif run.entry.framework in amd.FRAMEWORKS:
            source = self.read(self.find_models(amd.models_file(run)))
            drafts, unused = [(None, amd.build(run, source, self.site))], []
        else:
            raise InputError(
                "it has no `srt-recipe`, and no CONFIG_FILE among its `additional-settings`."
            )
        for variant, data in drafts:
            written, unused_in_file = to_schema2(data, source.path)
            full_name = f"{name}+{variant}" if len(drafts) > 1 else name
            if self._complete(written, run, full_name):
                documents = [self.document._replace(duplicates=()), source]
                unused_keys = unused + unused_in_file
                recipe = build_recipe(written, self.site, documents, full_name, unused_keys)
                yield replace(recipe, is_from_master=True)

    def _complete(self, written: Block, run: Run, name: str) -> bool:
        """Adds the item's name, load and image. Returns False if the filters leave no load."""
        benchmark, model = written.child("benchmark"), written["model"]
        levels = self.filters.concurrencies(read_concurrencies(written) or run.concurrencies)
        if not levels:
            return False
        written["name"] = name
        if run.link:
            synthetic_acceptance.apply(run, written)
        if isinstance(run.scenario, Scenario) and run.link:
            env = located(_replay_env(run, run.scenario, levels), run.place)
            benchmark["env"] = merge(env, benchmark.child("env"))
        benchmark["concurrencies"] = list(levels)
        # InferenceX's launcher makes every bare alias mean the entry's image.
        image = model["container"]
        if image not in self.site.containers and not set(image) & set("/:."):
            model["container"] = run.entry.image
        return True

    def find_recipe(self, link: str) -> Path:
        return self._find(link, self.recipe_paths(link))

    @functools.cached_property
    def _roots(self) -> list[Path]:
        """Returns the config's folder and those of the checkouts that it may be part of."""
        folder = self.document.path.parent
        around = [p for p in folder.resolve().parents[:3] if (p / "benchmarks").is_dir()]
        named = (self.site.workspace_folder, self.site.srtctl_root, *self.site.recipe_folders)
        return [folder, *around, *(with_home(name) for name in named if name)]

    @functools.cached_property
    def checkout(self) -> Path | None:
        """The folder that has InferenceX's single-node scripts."""
        found = (root for root in self._roots if os.path.isdir(root / single_node.SCRIPTS_FOLDER))  # noqa: PTH112
        return next((root.resolve() for root in found), None)

    def recipe_paths(self, link: str) -> Iterator[Path]:
        inner = link.removeprefix(f"{RECIPES_FOLDER}/").removeprefix("recipes/")
        for root in self._roots:
            yield from (root / RECIPES_FOLDER / inner, root / link, root / "recipes" / inner)
            yield root / inner

    def find_models(self, name: str) -> Path:
        paths = (root / inner / name for root in self._roots for inner in ("", MODELS_FOLDER))
        return self._find(name, paths)

    def _find(self, name: str, candidates: Iterator[Path]) -> Path:
        for path in candidates:
            with suppress(OSError):  # as in a folder of someone else
                if path.is_file():
                    return path
        raise InputError(
            f"{name} is in none of {', '.join(map(str, self._roots))}. "
            "It may be in srt-slurm. Name the checkout that holds it in the site's "
            "`recipe_folders`, or with --recipe-folder."
        )


def _placed(error: InputError, name: str, run: Run) -> InputError:
    if error.path or not run.place:
        return error
    return type(error)(f"{name}: {error.cause}", run.place.path, run.place.line)


def _matches(key: object, selector: str) -> bool:
    return fnmatch.fnmatchcase(str(key), selector)


def is_supported(entry: Entry) -> bool:
    return any(fnmatch.fnmatch(entry.framework, n) for n in (*_LINKING_FRAMEWORKS, *amd.FRAMEWORKS))


def needs_own_script(entry: object) -> bool:
    """On one node, only fixed lengths with an `srt-recipe` need no script of InferenceX."""
    if str(find_value(entry, "multinode")).lower() != "false":
        return False
    return "'srt-recipe':" not in repr(find_value(entry, "scenarios", "fixed-seq-len"))


def runs_of(key: str, entry: Entry, written: Block) -> Iterator[Run]:
    groups: dict[tuple[str, ...], list[FixedLengths] | list[Scenario]] = {
        ("seq-len-configs",): entry.seq_len_configs,
        ("scenarios", "fixed-seq-len"): entry.scenarios.fixed_seq_len,
        ("scenarios", "agentic-coding"): entry.scenarios.agentic_coding,
    }
    for keys, scenarios in groups.items():
        for outer in range(len(scenarios)):
            scenario = scenarios[outer]
            for inner, item in enumerate(scenario.search_space):
                place = find_place(written, *keys, outer, "search-space", inner)
                block = find_value(written, *keys)[outer]
                yield Run(key, entry, scenario, item, place, block, inner)


def _label(run: Run) -> str:
    if not run.entry.multinode:
        return _sizes(run.item)
    if link := run.link:
        file, _, selector = link.partition(":")
        variant = selector.partition("override_")[2].replace("[", "_").replace("]", "")
        return "_".join(filter(None, (Path(file).stem, variant or selector)))
    pools = run.item.prefill, run.item.decode
    return "-".join((f"{pools[0].num_worker}p{pools[1].num_worker}d", *map(_sizes, pools)))


def _sizes(pool: Workers) -> str:
    return f"{'d' if pool.dp_attn else 't'}{'ep' if pool.ep > 1 else 'p'}{pool.tp}"


def _unused_settings(run: Run) -> list[UnusedKey]:
    reason = "only InferenceX's launcher reads it"
    return [UnusedKey(key, reason, run.place) for key in run.settings if key not in _SAID_BY_RECIPE]


def _replay_env(run: Run, replay: Scenario, levels: tuple[int, ...]) -> dict[str, str]:
    """Returns the variables that InferenceX's trace replay script expects."""
    return {
        "MODEL": run.entry.model,
        "MODEL_PREFIX": run.entry.model_prefix,
        "FRAMEWORK": run.entry.framework,
        "PRECISION": run.entry.precision,
        "SPEC_DECODING": run.item.spec_decoding,
        "KV_OFFLOADING": run.item.kv_offloading or "none",
        "CONC": str(levels[0]),
        "CONC_LIST": " ".join(map(str, levels)),
        "DURATION": str(replay.duration),
        "RESULT_FILENAME": "agentic",
    }
