import pytest
import yaml

from servemake.cluster.launch import Launch
from servemake.cluster.launchers.local import Local
from servemake.cluster.launchers.slurm import Slurm
from servemake.cluster.launchers.ssh import Ssh
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.studies import RECIPE, merged

LAUNCHERS = {"local": Local(), "slurm": Slurm(), "ssh": Ssh(hosts=("gpu1",))}


@pytest.fixture
def make_launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(site=None, launcher="slurm", runtime="pyxis", **changes):
        site = site or Site()
        real = merged(RECIPE, {"model": {"container": "vllm/vllm-openai:v1"}})
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(merged(real, changes)))
        (recipe,) = load_recipes("recipe.yaml", site)
        assert not isinstance(recipe, Exception), recipe
        return Launch(
            plan=plan(recipe, site),
            launcher=LAUNCHERS[launcher],
            runtime=runtime,
            site=site,
            python="python",
        )

    return make
