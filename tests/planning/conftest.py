import pytest
import yaml

from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.structs import convert_struct
from tests.studies import merged

BASE = {
    "schema": 2,
    "name": "example",
    "model": {"path": "org/model", "container": "org/image:1", "precision": "fp8"},
    "resources": {"gpu_type": "h100", "gpus_per_node": 4},
    "engine": {"type": "vllm"},
    "frontend": {"type": "dynamo", "enable_multiple_frontends": False},
    "roles": {
        "prefill": {"nodes": 1, "workers": 1, "args": {"tensor-parallel-size": 4}},
        "decode": {"nodes": 1, "workers": 1, "args": {"tensor-parallel-size": 4}},
    },
    "benchmark": {"type": "sa-bench", "isl": 128, "osl": 16, "concurrencies": [2, 8]},
}


@pytest.fixture
def plan_with(tmp_path):
    """Plans the base recipe with some keys changed; None removes a key."""

    def plan_changed(site=None, **changes):
        site = convert_struct(site, Site, "site")
        path = tmp_path / "recipe.yaml"
        path.write_text(yaml.safe_dump(merged(BASE, changes), sort_keys=False))
        [recipe] = load_recipes(str(path), site)
        if isinstance(recipe, InputError):
            raise recipe
        return plan(recipe, site)

    return plan_changed
