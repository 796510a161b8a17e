import pytest

from servemake.checks.settings import CheckSettings
from servemake.checks.survey import Survey
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.structs import convert_struct

RECIPE = """\
schema: 2
name: qwen-h200-fp8-1p2d-tp8-tp4
model:
  path: org/model
  container: lmsysorg/sglang:v0.5.8
  precision: fp8
resources:
  gpu_type: h200
  gpus_per_node: 8
engine: sglang
frontend: {type: sglang-router, enable_multiple_frontends: false}
roles:
  prefill:
    nodes: 1
    workers: 1
    args:
      tp-size: 8
      kv-cache-dtype: fp8_e4m3
      page-size: 64
  decode:
    nodes: 1
    workers: 2
    gpus: 4
    env: {NCCL_DEBUG: WARN}
    args:
      tp-size: 4
      kv-cache-dtype: fp8
      page-size: "64"
      context-length: 9216
      max-running-requests: 64
benchmark:
  type: sa-bench
  isl: 8192
  osl: 1024
  concurrencies: [8, 128]
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a correct recipe, or other text, after replacing (old, new) pairs."""
    monkeypatch.chdir(tmp_path)

    def write_file(*edits, name="recipe.yaml", text=RECIPE):
        for old, new in edits:
            assert old in text
            text = text.replace(old, new, 1)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write_file


@pytest.fixture(scope="session")
def check():
    def findings(*paths, base=None, **settings):
        survey = Survey(Site(), convert_struct(settings, CheckSettings, "config"), base)
        return survey.run(map(str, paths)).checker.findings()

    return findings
