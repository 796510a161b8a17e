import gzip
import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest
import yaml

from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.conftest import ROOT
from tests.programs import MODEL, short_llama_recipe
from tests.studies import MOCK_RECIPE, until

HOST, KEY = "127.0.0.77", "sk-do-not-store-me"


def free_port():
    with socket.socket() as trial:
        trial.bind((HOST, 0))
        return trial.getsockname()[1]


@contextmanager
def started_by_hand(port, *command):
    def is_up():
        with suppress(OSError), urlopen(f"http://{HOST}:{port}/health"):
            return True

    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(is_up)
            yield f"http://{HOST}:{port}"
        finally:
            server.kill()


def documented_recipe(study, **changes):
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/endpoint.md").read_text(), re.DOTALL)[1]
    recipe = yaml.safe_load(text) | {"benchmark": MOCK_RECIPE["benchmark"]} | changes
    study.write("recipes/mine/staging.yaml", recipe)


def published(study):
    files = [p for p in study.results.rglob("*") if p.is_file() and p.suffix != ".lock"]
    files = [
        p for p in files if not {"jobs", ".work", "work"} & set(p.relative_to(study.results).parts)
    ]
    return b"".join(
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files
    )


def test_an_endpoint_is_measured_and_follows_its_version(study):
    study.mock_recipe().unlink()
    documented_recipe(study)
    port, engine = free_port(), study.root / "bin/mock-engine"
    assert "needs the variable STAGING_URL" in study.measure(status=1)
    study.env |= {"STAGING_URL": f"http://{HOST}:{port}/v1", "STAGING_KEY": KEY}
    assert "Cannot reach" in study.measure(status=1)

    with started_by_hand(port, engine):
        study.measure()
        assert study.status()["staging"]["state"] == "fresh"
    assert {(p["valid"], p["gpus"], p["gpu_type"]) for p in study.points()} == {
        ("true", "8", "h200")
    }
    assert study.status()["staging"]["state"] == "fresh", "a server that is down has not changed"

    elsewhere = study.json("status", STAGING_URL=f"http://{HOST}:{port}/other")
    assert "endpoint address" in elsewhere[0]["reasons"][0]

    study.edit("bin/mock-engine", "STEP_MS = 2", "STEP_MS = 20")
    with started_by_hand(port, engine):
        assert study.status()["staging"]["reasons"] == ["server version 0.2 -> 0.20"]
        study.run()
    assert "0.20" in study.run("compare", "staging~1", "staging", program="servemake", status=1)
    assert not re.search(f"{HOST}|{KEY}|:{port}".encode(), published(study))


def test_a_real_server_stands_beside_a_launched_one(study, need):
    program, model = need("llama-server"), MODEL
    study.env["PATH"] += f":{program.parent}"
    study.site(model_paths={"smollm2": str(model)})
    study.configure(recipes=["recipes/mine"])
    launched = short_llama_recipe()
    study.write("recipes/mine/launched.yaml", launched)
    with started_by_hand(free_port(), program, "--model", model / "model.gguf", "-t", 1) as url:
        for version in ("one", "two"):
            endpoint = {"url": url, "version": version}
            documented_recipe(
                study, endpoint=endpoint, model={"path": "smollm2"}, benchmark=launched["benchmark"]
            )
            assert study.status()["staging"]["state"] != "fresh"
            study.measure()
    assert {(p["recipe"], p["model"], p["valid"]) for p in study.points()} == {
        ("staging", "smollm2", "true"),
        ("smollm2-llama-server", "smollm2", "true"),
    }
    assert study.jobs()[-1]["provenance"]["engine_versions"]["server"]
    assert re.search(
        "version.*one.*two",
        study.run("compare", "staging~1", "staging", program="servemake", status=None),
    )
    assert str(model).encode() not in published(study)


def test_the_command_line_saves_into_the_study(study):
    study.mock_recipe().unlink()
    with started_by_hand(free_port(), study.root / "bin/mock-engine") as url:
        for command in (
            "load --isl 32 --osl 8 --concurrency 1,2 --requests 6 --gpus 2",
            "load --isl 32 --osl 8 --concurrency 2,3 --requests 6 --gpus 2",
            "search --isl 48 --osl 4 --rounds 2 --min-concurrency 4 --max-concurrency 4",
            "needle --lengths 300 --depths 50",
        ):
            verb, *options = command.split()
            study.run(verb, url, *options, "--save", "mine", program="servemake", status=None)
    study.run("report")
    shown = {
        (p["recipe"], p["isl"], p["concurrency"], p["gpus"], p["stale"]) for p in study.points()
    }
    lengths = [("32", "1"), ("32", "2"), ("32", "3"), ("48", "4")]
    assert shown == {("mine", isl, level, "2", "false") for isl, level in lengths}
    assert "needle" in study.report().lower()
    assert HOST.encode() not in published(study)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"roles": {"agg": {"workers": 1}}}, "`roles` has no effect beside `endpoint`"),
        ({"model": {"path": "m", "container": "x"}}, "`model.container` has no effect"),
        ({"endpoint": "https://me:word@example.org"}, "holds a credential"),
        ({"endpoint": "https://example.org/v1?api-key=abc"}, "holds a credential"),
        ({"endpoint": {"url": "u", "api_key_env": "sk-abc"}}, "not the key"),
        ({"endpoint": {"url": "u", "gpus": 8, "prefill_gpus": 2, "decode_gpus": 2}}, "add up"),
        ({"endpoint": {"gpus": 8}}, "url"),
        ({"benchmark": {"type": "manual"}}, "needs a deployment that servemake launches"),
    ],
)
def test_what_cannot_take_effect_is_refused(study, keys, cause):
    recipe = {"name": "e", "endpoint": "http://localhost:1", "benchmark": MOCK_RECIPE["benchmark"]}
    with pytest.raises(InputError, match=re.escape(cause)) as raised:
        (loaded,) = load_recipes(str(study.write("e.yaml", recipe | keys)), Site())
        if isinstance(loaded, InputError):
            raise loaded
        plan(loaded, Site())
    assert raised.value.line


@pytest.mark.parametrize("trusts", [False, True])
def test_the_sites_trust_in_remote_code_reaches_an_endpoint(study, trusts):
    recipe = {"name": "e", "endpoint": "http://localhost:1", "benchmark": MOCK_RECIPE["benchmark"]}
    site = Site(trust_remote_code=trusts)
    (loaded,) = load_recipes(str(study.write("e.yaml", recipe)), site)
    assert plan(loaded, site).trusts_remote_code == trusts
