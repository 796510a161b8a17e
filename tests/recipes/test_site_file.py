"""Checks how a site file is read, and what it may not hold."""

import pytest

from servemake.errors import InputError, Skipped
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from servemake.recipes.site_file import read_site


def test_srtslurm_yaml_is_a_site_file(tmp_path):
    path = tmp_path / "srtslurm.yaml"
    path.write_text("default_time_limit: 4:00:00\ndefault_gpu_type: b200\noutput_dir: /x\ncloud:\n")
    assert read_site(path) == (Site(default_time_limit="4:00:00", gpu_type="b200"), ["output_dir"])
    assert isinstance(next(load_recipes(str(tmp_path), Site())), Skipped)
    path.write_text("cluster: a\ndefault_acount: b\n")
    with pytest.raises(InputError, match=r":2: .*Did you mean `default_account`"):
        read_site(path)


@pytest.mark.parametrize(
    "text",
    [
        "runtime_environment:\n  APPTAINER_DOCKER_PASSWORD: hunter2hunter2\n",
        f"default_sbatch_directives:\n  export: ALL,HF_TOKEN=hf_{'a' * 34}\n",
    ],
)
def test_a_secret_that_would_reach_a_script_is_refused_in_the_site_file(tmp_path, text):
    (path := tmp_path / "site.yaml").write_text(text)
    with pytest.raises(InputError, match=r"site\.yaml:2: .* holds a credential"):
        read_site(path)
