"""Compares `servemake plan --json` with what srt-slurm planned for the public recipes."""

import gzip
import json
from contextlib import chdir

import pytest

from servemake.planning.benchmark.accuracy import EVAL_TYPES
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.command_line import servemake
from tests.conftest import ROOT


def run_plan(folder, *arguments, status=0):
    with chdir(folder):
        return servemake("plan", "--json", *arguments, status=status)


@pytest.fixture(scope="module")
def planned(shared):
    lines = run_plan(shared / "corpus", "inferencex", "srt-slurm", "schema2").json_lines
    return {(line["path"], line["variant"]): line for line in lines}


@pytest.fixture(scope="module")
def expected(shared):
    with gzip.open(shared / "corpus/placements.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def test_every_placement_agrees(planned, expected):
    assert len(expected) > 1000
    for line in expected:
        ours = planned[line["path"], line["variant"]]
        for key in line.keys() - {"benchmark"}:
            assert ours[key] == line[key], (line["path"], key)
        for key in ("type", "node_index", "isl", "osl"):
            assert ours["benchmark"][key] == line["benchmark"][key], (line["path"], key)


def test_external_harnesses_get_the_same_arguments(planned, expected):
    built_in = ("sa-bench", *EVAL_TYPES)
    external = [
        line
        for line in expected
        if line["benchmark"]["argv"] and line["benchmark"]["type"] not in built_in
    ]
    assert external
    for line in external:
        theirs, ours = line["benchmark"], planned[line["path"], line["variant"]]["benchmark"]
        if theirs["type"] == "custom":
            assert (ours["argv"], ours["env"]) == (theirs["argv"], theirs["env"])
        else:
            host = theirs["env"]["SRT_FRONTEND_HOST"]
            assert ours["argv"] == [word.replace("localhost", host) for word in theirs["argv"]]


def test_recipes_that_srt_slurm_refuses_are_planned(shared, planned):
    for line in (shared / "corpus/refused.jsonl").read_text().splitlines():
        assert (json.loads(line)["path"], None) in planned


def test_a_recipe_has_the_same_plan_in_both_layouts(shared, planned):
    for pair in json.loads((shared / "corpus/schema2/pairs.json").read_text()):
        folder = "srt-slurm/" if "srt-slurm" in pair["twin_repo"] else "inferencex/"
        old = planned[folder + pair["twin"].partition("recipes/")[2], None]
        new = planned["schema2/" + pair["schema2"], None]
        assert old | {"path": ""} == new | {"path": ""}


def test_master_entries_are_planned_unless_their_recipe_is_absent(shared):
    masters = sorted((shared / "cases/master").glob("*-master.yaml"))
    folders = ("--recipe-folder=inferencex", "--recipe-folder=srt-slurm")
    done = run_plan(shared / "corpus", *masters, *folders, status=2)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error")]
    assert len(done.json_lines) == 469
    assert len(errors) == 29
    for error in errors:
        link = error.partition(" is in none of ")[0].rpartition(" recipes/")[2]
        assert link.endswith(".yaml")
        assert not list((shared / "corpus").glob(f"*/{link}"))


def test_an_18_node_recipe_has_its_topology_request_counts_and_faked_work(shared):
    [path] = (shared / "cases/pr1164/reviewed").rglob("disagg-gb200-7p1d-dep8-dep16.yaml")
    [recipe] = load_recipes(str(path), Site())
    result = plan(recipe, Site())
    assert (result.deployment.topology, result.deployment.nodes) == ("7p1d-dep8-dep16", 18)
    assert [(point.requests, point.warmup) for point in result.points] == [
        (40960, 256),
        (81920, 256),
    ]
    assert result.deployment.faked_work == ("VLLM_MOE_ROUTING_SIMULATION_STRATEGY=uniform_random",)


def test_a_bad_file_does_not_stop_the_others(tmp_path):
    (tmp_path / "bad.yaml").write_text("name: [")
    done = run_plan(tmp_path, "bad.yaml", ROOT / "recipes/quickstart", status=2)
    assert len(done.json_lines) == 3
    assert done.stderr.startswith("error: bad.yaml:2: ")


def test_shipped_recipes_plan_with_every_key_in_effect():
    done = run_plan(ROOT, "recipes")
    lines = done.json_lines
    assert done.stderr == f"In all: {len(lines)} planned.\n"
    assert len({line["key"] for line in lines}) == len(lines) >= 23
