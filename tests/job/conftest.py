import pytest
import yaml

from servemake.cluster.job_spec import JobSpec
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.studies import RECIPE, merged


@pytest.fixture
def make_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(site=None, launcher="srun", runtime="pyxis", **changes):
        site = site or Site()
        real = merged(RECIPE, {"model": {"container": "vllm/vllm-openai:v1"}})
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(merged(real, changes)))
        (recipe,) = load_recipes("recipe.yaml", site)
        assert not isinstance(recipe, Exception), recipe
        return JobSpec(
            id="job",
            name=recipe.name,
            plan=plan(recipe, site),
            tasks=(),
            launcher=launcher,
            runtime=runtime,
            site=site,
            python="python",
        )

    return make
