"""A working command line becomes a recipe that starts the server with the same flags."""

import shlex

import pytest

from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.from_command import draft_recipe
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site


def planned(tmp_path, words):
    draft = draft_recipe(words, name=None, image=None, gpu_type="h100")
    (tmp_path / "r.yaml").write_text(draft.text)
    (recipe,) = load_recipes(str(tmp_path / "r.yaml"), Site())
    return draft, plan(recipe, Site())


@pytest.mark.parametrize(
    ("line", "gpus", "kept"),
    [
        ("vllm serve a/b -tp 2 -pp 2 --max_model_len=8192", 4, "--max-model-len 8192"),
        ("/opt/bin/vllm serve a/b --no-enable-prefix-caching", 1, "--no-enable-prefix-caching"),
        ("vllm serve a/b --compilation-config '{\"level\": 3}'", 1, "'{\"level\": 3}'"),
        ("python -m vllm.entrypoints.openai.api_server --model a/b --seed -1", 1, "--seed -1"),
        (
            "python3 -m sglang.launch_server --model a/b --tp 4 --dp 2",
            8,
            "--tensor-parallel-size 4",
        ),
        (
            "sglang serve --model-path a/b --tp 8 --dp 8 --enable-dp-attention",
            8,
            "--data-parallel-size 8",
        ),
        ("sglang serve --model-path a/b \\\n --cuda-graph-bs 1 2 4", 1, "--cuda-graph-bs 1 2 4"),
    ],
)
def test_the_flags_reach_the_server(tmp_path, line, gpus, kept):
    _, result = planned(tmp_path, [line])
    assert result.deployment.gpus == gpus
    assert kept in shlex.join(result.processes[0].argv)


def test_variables_are_kept_and_secrets_are_not(tmp_path):
    words = shlex.split("HF_TOKEN=abcdef123456 A=1 vllm serve a/b --api-key k3y-k3y --port 1")
    draft, result = planned(tmp_path, words)
    assert result.processes[0].env["A"] == "1"
    assert "abcdef" not in draft.text
    assert "k3y" not in draft.text
    assert len(draft.notes) == 3


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("llama-server -m x", "neither"),
        ("docker run img vllm serve a/b", "--image"),
        ("vllm serve --port 1", "no model"),
        ("vllm serve a/b -tp two", "not a number"),
        ("sglang serve --model a/b --nnodes 2", "several machines"),
        ("vllm serve a/b --chat-template 'open", "No closing quotation"),
        ("sglang serve --model a/b --nnodes $NODES", "several machines"),
        ("vllm serve a/b --middleware x --middleware y", "--middleware is given twice"),
    ],
)
def test_a_line_that_cannot_become_a_recipe_is_refused_with_the_cause(tmp_path, line, told):
    with pytest.raises(InputError, match=told):
        planned(tmp_path, [line])


def test_every_size_counts_towards_the_gpus(tmp_path):
    assert planned(tmp_path, ["vllm serve a/b -tp 2 -pcp 2 -dcp 2"])[1].deployment.gpus == 4
