import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.models import find_model
from servemake.cluster.assets.resolve import resolve_assets
from servemake.cluster.launch import Assets, Launch
from servemake.cluster.scripts.render import render_scripts
from servemake.cluster.scripts.shell import NODE_SCRIPTS, quote
from servemake.errors import InputError
from servemake.planning.plan import Mount
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from tests.conftest import ROOT
from tests.job.conftest import LAUNCHERS

WAYS = [("slurm", "pyxis"), ("ssh", "docker"), ("local", "podman"), ("slurm", "apptainer")]
ASSETS = Assets(
    model="/models/m",
    mounts=tuple(
        Mount(host=f"/site{to}", container=to) for to in ("/model", "/configs", "/servemake_cache")
    ),
)


@settings(max_examples=60)
@given(st.text(st.characters(exclude_characters="\0⟦", codec="utf-8")))
def test_any_text_stays_text(text):
    printed = subprocess.check_output(["bash", "-c", f"X='a b'; printf %s {quote(text + '⟦X⟧')}"])
    assert printed.decode() == text + "a b"


def shellcheck(need, folder, recipes, every_process):
    """Scripts that differ only in their numbers are alike to shellcheck."""
    scripts = {}
    for number, recipe in enumerate(r for r in recipes if isinstance(r, Recipe)):
        try:
            planned = plan(recipe, Site())
        except InputError:
            continue
        launcher, runtime = WAYS[number % len(WAYS)]
        launch = Launch(
            plan=planned,
            clients=(planned.client,) if planned.client else (),
            launcher=LAUNCHERS[launcher],
            runtime=runtime,
            site=Site(),
            python="python",
            assets=replace(ASSETS, setup_script=planned.setup_script),
        )
        for name, text in render_scripts(launch).items():
            if name.endswith(".sh"):
                shape = text.translate(str.maketrans("", "", "0123456789"))
                scripts[shape if every_process else (number, name.split("-")[0])] = text
    paths = [folder / f"{number}.sh" for number in range(len(scripts))]
    for path, text in zip(paths, scripts.values(), strict=True):
        path.write_text(text)
    done = subprocess.run(
        [need("shellcheck"), *paths, *NODE_SCRIPTS.glob("*.sh")], capture_output=True, text=True
    )
    assert not done.returncode, done.stdout[:3000]
    return len(paths)


def test_the_shipped_recipes_scripts_pass_shellcheck(need, tmp_path):
    assert shellcheck(need, tmp_path, load_recipes(str(ROOT / "recipes"), Site()), False) > 100


@pytest.mark.slow
def test_the_scripts_of_the_whole_corpus_pass_shellcheck(need, tmp_path, shared):
    assert shellcheck(need, tmp_path, load_recipes(str(shared / "corpus"), Site()), True) > 1000


def test_a_model_is_found_in_a_hugging_face_cache_by_its_main_branch(tmp_path):
    cache = tmp_path / "models--org--name"
    for revision in ("aaa", "bbb"):
        (cache / "snapshots" / revision).mkdir(parents=True)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("bbb")
    site = Site(model_folders=[str(tmp_path)])
    assert find_model("org/name", None, site, Disk()).name == "bbb"
    assert find_model("name", "aa", site, Disk()).name == "aaa"
    with pytest.raises(InputError, match="does not hold the revision ccc"):
        find_model("name", "ccc", site, Disk())


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"model": {"path": "absent"}}, "model absent was not found"),
        ({"model": {"path": "~nobody-here/model"}}, "model ~nobody-here/model was not found"),
        ({"model": {"container": "vlm"}}, "Did you mean `?vllm"),
        ({"model": {"container": "/images/absent.sqsh"}}, "does not exist"),
        ({"setup_script": "absent.sh"}, "absent.sh is not in"),
        (
            {"roles": {"decode": {"args": {"chat-template": "/configs/t.jinja"}}}},
            "calls /configs/t",
        ),
    ],
)
def test_what_is_missing_stops_a_recipe_before_the_queue(make_launch, tmp_path, changes, told):
    for folder in ("some-model", "configs"):
        (tmp_path / folder).mkdir()
    site = Site(srtctl_root=".", containers={"vllm": "vllm/vllm-openai:v1"})
    assert resolve_assets(make_launch(site), Disk()).model == str(tmp_path / "some-model")
    with pytest.raises(InputError, match=told):
        resolve_assets(make_launch(site, **changes), Disk())


def test_all_that_is_missing_is_named_at_once_unless_only_the_nodes_have_it(make_launch):
    model = {"path": "/raid/absent", "container": "/raid/absent.sqsh"}
    with pytest.raises(InputError, match=r"model /raid/absent .*preflight.* image /raid/absent"):
        resolve_assets(make_launch(Site(), model=model), Disk())
    assets = resolve_assets(make_launch(Site(preflight=False), model=model), Disk())
    assert assets.needed_paths == ("/raid/absent", "/raid/absent.sqsh")


def test_a_dataset_in_the_workspace_is_found_where_the_workspace_is_mounted_from(
    make_launch, tmp_path, monkeypatch
):
    monkeypatch.delenv("INFMAX_WORKSPACE", raising=False)
    (tmp_path / "root").mkdir()
    (file := tmp_path / "root/prompts.jsonl").write_text('{"prompt": "Hello"}')
    load = {"dataset_name": "custom", "dataset_path": "/infmax-workspace/prompts.jsonl"}
    launch = make_launch(Site(srtctl_root="root"), benchmark=load | {"isl": None})
    assert {point.dataset for point in launch.plan.points} == {str(file)}
