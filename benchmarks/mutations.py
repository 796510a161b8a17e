"""Seeded one-line mistakes in real recipes, and whether `check` names their line."""

import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from servemake.checks.settings import CheckSettings
from servemake.checks.survey import Survey
from servemake.recipes.schema.site import Site

Edit = Callable[[re.Match[str], random.Random], str]


def times(factor: float) -> Edit:
    return lambda line, _: f"{line['head']}{max(1, int(int(line['value']) * factor))}"


def becomes(*options: str) -> Edit:
    return lambda line, _: line["head"] + next(o for o in options if o not in line["value"])


def misspelt(line: re.Match[str], rng: random.Random) -> str:
    key = line["key"]
    at = rng.choice([i for i in range(len(key) - 1) if key[i].isalpha() and key[i] != key[i + 1]])
    slips = (key[:at] + key[at + 1 :], key[:at] + key[at + 1] + key[at] + key[at + 2 :])
    return line[0].replace(key, rng.choice((*slips, key[: at + 1] + key[at:])), 1)


# The keys and values that each kind applies to, and its edit.
KINDS: dict[str, tuple[str, str, Edit]] = {
    "parallel size doubled": (r"(tensor|data|pipeline).parallel.size|[td]p-size", r"\d+", times(2)),
    "tensor size halved": (r"tensor.parallel.size|tp-size", r"[2468]|\d\d", times(0.5)),
    "nodes doubled": (r"(prefill|decode|agg)_nodes", r"[1-9]\d*", times(2)),
    "workers doubled": (r"(prefill|decode|agg)_workers", r"[1-9]\d*", times(2)),
    "GPUs doubled": (r"gpus_per_(prefill|decode|agg)", r"\d+", times(2)),
    "key misspelt": (r"[a-z][\w-]{3,}", r".*?", misspelt),
    "variable misspelt": (r"[A-Z]\w{3,}", r".*?", misspelt),
    "KV type changed": (r"kv-cache-dtype|dtype", r"\w+", becomes("fp8_e5m2")),
    "block size doubled": (r"(page|block)-size|tokens_per_block", r"\d+", times(2)),
    "connector changed": (r"disaggregation-transfer-backend", r"\w+", becomes("nixl", "mooncake")),
    "context cut": (r"context-length|max-model-len|max_seq_len", r"\d+", becomes("777")),
    "JSON cut": (r"[\w-]+", r"\{.*\}", lambda line, _: f"{line['head']}'{line['value'][:-1]}'"),
    "precision changed": (r"precision", r"\w+", becomes("fp4", "fp8")),
}
_NEEDS_BOTH_ROLES = ("KV type changed", "block size doubled", "connector changed")


class Outcome(NamedTuple):
    kind: str
    source: Path
    line: int
    text: str
    is_caught: bool


def try_mutations(corpus: Path, scratch: Path, count: int, seed: int = 0) -> Iterator[Outcome]:
    rng, files = random.Random(seed), sorted(corpus.rglob("*.yaml"))
    while count:
        kind, source = list(KINDS)[count % len(KINDS)], rng.choice(files)
        keys, values, edit = KINDS[kind]
        text = source.read_text(encoding="utf-8")
        pattern = rf"(?P<head> *(?P<key>{keys}):(?: +|$))[\"']?(?P<value>{values})[\"']?( +#.*)?"
        lines = text.split("\n")
        found = [(n, m) for n, line in enumerate(lines) if (m := re.fullmatch(pattern, line))]
        if not found or not _would_be_a_mistake(kind, text):
            continue
        index, match = rng.choice(found)
        path = scratch / str(count) / source.relative_to(corpus)
        path.parent.mkdir(parents=True)
        path.write_text(text, encoding="utf-8")
        before = _findings(path)
        lines[index] = edit(match, rng)
        path.write_text("\n".join(lines), encoding="utf-8")
        is_caught = any(line == index + 1 for line, _ in _findings(path) - before)
        yield Outcome(kind, source, index + 1, lines[index].strip(), is_caught)
        count -= 1


def _would_be_a_mistake(kind: str, text: str) -> bool:
    if kind in _NEEDS_BOTH_ROLES:
        return "prefill_workers" in text or "  prefill:" in text
    return kind != "context cut" or "sa-bench" in text


def _findings(path: Path) -> set[tuple[int, str]]:
    findings = Survey(Site(), CheckSettings()).run([str(path)]).checker.findings()
    return {(finding.line, finding.message) for finding in findings}
