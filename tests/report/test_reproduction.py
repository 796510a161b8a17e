"""Checks that the report's recipes run as they are, and tell nothing private."""

import base64
import html
import json
import re
import shlex
from contextlib import chdir

import msgspec
import pytest
import yaml

from servemake.dispatch.reproduction import reproduction_of
from servemake.study.selection import select
from servemake.study.study import open_study
from tests.report.stored import section
from tests.studies import RECIPE, StudyFolder, merged

REAL = merged(RECIPE, {"model": {"path": "hf:org/model", "container": "vllm/vllm-openai:0.5.10.1"}})


@pytest.fixture
def planned(tmp_path_factory):
    def plan(recipe, site=None, **config):
        root = tmp_path_factory.mktemp("study")
        (root / "r.yaml").write_text(recipe if isinstance(recipe, str) else yaml.safe_dump(recipe))
        if site:
            (root / "srtslurm.yaml").write_text(yaml.safe_dump(site))
        with chdir(root):
            study = open_study({"recipes": ["r.yaml"]} | config)
            (variant,) = select(study.settings, study.catalog).variants
            return variant, reproduction_of(study, variant)

    return plan


def test_what_the_call_and_the_site_added_is_in_the_recipe(planned):
    site = {
        "model_paths": {"alias": "hf:org/model"},
        "containers": {"front": "nvcr.io/nvidia/frontend:1"},
        "recipe_defaults": {"*": {"environment": {"NCCL_DEBUG": "WARN"}}},
    }
    paths = {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64:/opt/ucx/lib", "BIND": "tcp://*:20080"}
    changes = {"model": {"path": "alias"}, "frontend": {"container_image": "front"}}
    slos = [{"name": "tight", "tpot_p95_ms": 7}]
    config = {"search": True, "repeats": 2, "accuracy": {"needle": True}, "slos": slos}
    image = "vllm/vllm-openai@sha256:" + "1" * 64
    first, reproduction = planned(
        merged(REAL, changes | {"environment": paths}), site, image=image, **config
    )
    again, _ = planned(
        reproduction.recipe, **{key: json.loads(text) for key, text in reproduction.config.items()}
    )
    assert (again.deployment.key, again.points) == (first.deployment.key, first.points)
    assert reproduction.masked == ()
    assert "--max-num-seqs 64" in reproduction.commands["decode on node1"]


def test_nothing_private_is_stored_and_the_reader_is_told_what_to_fill_in(planned):
    token = "hf_" + "a" * 34
    private = {
        "model": {"path": "/lustre/alice/model", "container": "reg.corp.example/team/vllm:1"},
        "slurm": {"account": "proj-x", "partition": "hush", "time_limit": "01:00:00"},
        "sbatch_directives": {"mail-user": "alice@corp.example", "nodelist": "gpu-7"},
        "container_mounts": {"/home/alice/patches": "/patches/a/b"},
        "environment": {
            "HF_TOKEN": token,
            "PEER": "gpu-7",
            "PROXY": "http://bob:swordfish@10.1.2.3:80",
            "LOCAL": "http://localhost:swordfish@corp.example/",
            "CACHE": "/scratch/alice",
            "PATCH": "/patches/a/b/c.diff",
        },
        "roles": {"decode": {"extra_args": ["--api-key", "swordfish"]}},
    }
    _, reproduction = planned(merged(REAL, private), {"hosts": ["gpu-7"]})
    stored = msgspec.json.encode(reproduction).decode()
    for word in "alice", "corp.example", "proj-x", "hush", "gpu-7", "10.1.2.3", "swordfish", token:
        assert word not in stored
    keys = yaml.safe_load(reproduction.recipe)
    assert keys["environment"]["PATCH"] == "/patches/a/b/c.diff"
    assert "HF_TOKEN" not in keys["environment"]
    assert {"model.path", "environment.HF_TOKEN", "environment.PEER"} <= set(reproduction.masked)
    assert planned(reproduction.recipe)[0].name == "small"


def test_the_url_of_an_endpoint_is_not_in_its_recipe(planned, monkeypatch):
    recipe = {"name": "e", "endpoint": "http://127.0.0.1:9", "benchmark": RECIPE["benchmark"]}
    first, reproduction = planned(recipe)
    assert "127.0.0.1" not in reproduction.recipe
    monkeypatch.setenv("ENDPOINT_URL", "http://127.0.0.1:9")
    assert planned(reproduction.recipe)[0].deployment.key == first.deployment.key


def test_a_recipe_from_the_quickstarts_report_measures_the_same_in_a_new_study(study, tmp_path):
    study.edit("recipes/quickstart/1p1d.yaml", "[2, 8, 24, 64]", "[24]")
    study.run("--config", "only=quickstart-1p1d")
    page = study.report()
    assert re.findall(r'"role">(\w+)', section(page, "inside")) == ["client", "prefill", "decode"]
    name, content = re.search(r'download="(\S+yaml)" href="[^,]+,([^"]+)', page).groups()
    _, *arguments = shlex.split(html.unescape(re.search("<pre>(snakemake .*?)</pre>", page)[1]))
    with StudyFolder(tmp_path / "new" / "study") as new:
        new.write(name, base64.b64decode(content).decode())
        new.run("results/points.csv", *arguments)
        (first,), (again,) = study.points("history.csv"), new.points("history.csv")
    assert again["valid"] == "true"
    assert again["file"].split("-")[0] == first["file"].split("-")[0]  # deployment and point keys
