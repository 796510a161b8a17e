"""Edits a measured study in many ways, and checks exactly which points go stale."""

import shutil

import pytest
import yaml

from servemake.store import cache
from servemake.study.inventory import take_inventory
from servemake.study.selection import select
from servemake.study.staleness import assess
from servemake.study.study import open_study
from tests.studies import RECIPE, StudyFolder, merged

A, B = {("a", 1), ("a", 4)}, {("b", 1), ("b", 4)}
SITE = {
    "cluster": "north",
    "configs_folder": "configs",
    "model_paths": {"some-model": "models/one"},
}
BASE = {
    "setup_script": "setup.sh",
    "environment": {"HF_TOKEN": "the first secret"},
    "roles": {"prefill": {"env": {"ONLY_PREFILL": "1"}}},
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with StudyFolder(tmp_path_factory.mktemp("measured") / "study") as study:
        study.site(**SITE)
        study.write("configs/setup.sh", "pip install this\n")
        study.write("models/one/config.json", "{}")
        study.write("models/one/model.safetensors", "weights")
        study.recipe("a.yaml", **BASE, name="a")
        study.recipe("b.yaml", name="b", roles={"decode": {"args": {"max-num-seqs": 32}}})
        study.measure()
        return study.root


@pytest.fixture
def study(study, measured):
    """A copy of the measured study, which a test may edit."""
    shutil.copytree(measured, study.root, dirs_exist_ok=True)
    return study


def recipe(**changes):
    def edit(study):
        study.write("recipes/mine/a.yaml", merged(merged(RECIPE, BASE | {"name": "a"}), changes))

    return edit


def text(change):
    def edit(study):
        path = study.root / "recipes/mine/a.yaml"
        path.write_bytes(change(path.read_text()).encode())

    return edit


def decode_args(args):
    return recipe(roles={"decode": {"args": args}})


def reversed_keys(value):
    if not isinstance(value, dict):
        return value
    return {key: reversed_keys(value[key]) for key in reversed(value)}


def move(study):
    study.root = study.root.rename(study.root.with_name("elsewhere"))


def rename(study):
    (study.root / "recipes/mine/a.yaml").rename(study.root / "recipes/mine/z.yaml")


def copy_model(study):
    shutil.move(study.root / "models/one", study.root / "models/old")
    shutil.copytree(study.root / "models/old", study.root / "models/one", copy_function=shutil.copy)


EDITS = {
    "nothing": (lambda study: None, set()),
    "a comment": (text(lambda t: f"# why\n{t}"), set()),
    "key order": (
        text(lambda t: yaml.safe_dump(reversed_keys(yaml.safe_load(t)), sort_keys=False)),
        set(),
    ),
    "CRLF and a BOM": (text(lambda t: "\ufeff" + t.replace("\n", "\r\n")), set()),
    "a quoted number": (decode_args({"max-num-seqs": "64"}), set()),
    "a flag's spelling": (decode_args({"max-num-seqs": None, "max_num_seqs": 64}), set()),
    "a default spelt out": (recipe(benchmark={"seed": 0, "req_rate": "inf"}), set()),
    "the file's name": (rename, set()),
    "the recipe's name": (recipe(name="another"), set()),
    "the study's place": (move, set()),
    "a price": (lambda study: study.configure(prices={"h100": 9}), set()),
    "an SLO": (lambda study: study.configure(slos=[{"tpot_p95_ms": 1}]), set()),
    "the time limit": (recipe(slurm={"time_limit": "8:00:00"}), set()),
    "the account": (lambda study: study.site(default_account="other"), set()),
    "the partition": (recipe(slurm={"partition": "other"}), set()),
    "a secret": (recipe(environment={"HF_TOKEN": "the second secret"}), set()),
    "a copy of the model": (copy_model, set()),
    "a model that is out of sight": (lambda study: shutil.rmtree(study.root / "models"), set()),
    "one concurrency fewer": (recipe(benchmark={"concurrencies": [4]}), set()),
    "one more concurrency": (recipe(benchmark={"concurrencies": [1, 2, 4]}), {("a", 2)}),
    "a length": (recipe(benchmark={"osl": 17}), A),
    "the request count": (recipe(benchmark={"num_prompts_mult": 4}), A),
    "a decode flag": (decode_args({"max-num-seqs": 65}), A),
    "a prefill-only variable": (recipe(roles={"prefill": {"env": {"ONLY_PREFILL": "2"}}}), A),
    "a frontend flag": (recipe(frontend={"args": {"router-mode": "kv"}}), A),
    "one more worker": (recipe(roles={"prefill": {"nodes": 2, "workers": 2}}), A),
    "the GPU type": (recipe(resources={"gpu_type": "h200"}), A),
    "a setup script's content": (lambda study: study.write("configs/setup.sh", "other\n"), A),
    "a comment as the site's preamble": (lambda s: s.site(default_bash_preamble="# no"), set()),
    "the site's preamble": (lambda s: s.site(default_bash_preamble="export NCCL_ALGO=Ring"), A | B),
    "the cluster": (lambda study: study.site(cluster="south"), A | B),
    "the model's weights": (
        lambda study: study.write("models/one/model.safetensors", "tuned!!"),
        A | B,
    ),
}


def stale_points(root, monkeypatch):
    monkeypatch.chdir(root)
    study = open_study()
    variants = select(study.settings, study.catalog).variants
    assert len(variants) == 2
    return {
        (v.name, point.concurrency)
        for v in variants
        for point in assess(v, study.snapshot()).missing
    }


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_makes_exactly_these_points_stale(study, monkeypatch, name):
    edit, expected = EDITS[name]
    edit(study)
    assert stale_points(study.root, monkeypatch) == expected


def test_an_upgrade_makes_nothing_stale(measured, monkeypatch):
    monkeypatch.setattr(cache, "code_stamp", lambda: "a later version")
    assert stale_points(measured, monkeypatch) == set()


def test_a_renamed_recipe_is_shown_once(study):
    rename(study)
    study.measure()
    assert sorted(point["recipe"] for point in study.points()) == ["a", "a", "b", "b"]
    assert len(study.jobs()) == 2


def test_a_reader_without_the_site_file_sees_current_points(study, monkeypatch):
    (study.root / "config/site.yaml").unlink()
    monkeypatch.chdir(study.root)
    assert [entry.state for entry in take_inventory(open_study()).entries] == ["fresh", "fresh"]


def test_status_says_why_and_at_what_cost(study):
    decode_args({"max-num-seqs": 512})(study)
    status = study.status()
    assert status["a"]["reasons"] == ["decode max-num-seqs 64 -> 512"]
    assert status["a"]["cost"].startswith("about")
    assert 0 < status["a"]["gpu_hours"] < 4  # the time limit allows an hour on 4 GPUs
    assert status["b"]["state"] == "fresh"
