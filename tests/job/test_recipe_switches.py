"""The settings of a recipe that must reach its command or its job."""

import json

import pytest

from servemake.errors import InputError
from servemake.recipes.schema.site import Site


@pytest.fixture
def planned(make_launch):
    def plan(args, **changes):
        plan = make_launch(roles={"decode": {"args": args}}, **changes).plan
        return plan, next(one.argv for one in plan.processes if one.role == "decode")

    return plan


@pytest.mark.parametrize("name", ["enable-prefix-caching", "async_scheduling"])
def test_false_switches_off_what_vllm_has_on(planned, name):
    negated = f"no-{name.replace('_', '-')}"
    plan, argv = planned({name: False})
    assert f"--{negated}" in argv
    assert plan.deployment.key == planned({negated: True})[0].deployment.key
    assert plan.deployment.key != planned({})[0].deployment.key


def test_false_changes_nothing_where_it_is_the_default(planned):
    assert planned({"enforce-eager": False}) == planned({})


@pytest.mark.parametrize(("stages", "role"), [(1, "kv_both"), (2, "kv_consumer")])
def test_nixl_gets_a_role_that_vllm_accepts(planned, stages, role):
    _, argv = planned({"tensor-parallel-size": 2 // stages, "pipeline-parallel-size": stages})
    assert json.loads(argv[argv.index("--kv-transfer-config") + 1])["kv_role"] == role


def test_remote_code_is_trusted_only_where_the_recipe_or_the_site_says_so(planned):
    assert not planned({"trust-remote-code": False})[0].trusts_remote_code
    assert planned({"trust_remote_code": True})[0].trusts_remote_code
    assert planned({}, site=Site(trust_remote_code=True))[0].trusts_remote_code


def test_a_broken_fatal_pattern_is_refused_with_its_line(planned):
    with pytest.raises(InputError, match=r"recipe.yaml:\d+: .*not a regular expression"):
        planned({}, health_check={"extra_fatal_log_patterns": ["(open"]})
