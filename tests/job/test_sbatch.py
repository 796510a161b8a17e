"""What only a newer Slurm than the test cluster's can be asked."""

import pytest

from servemake.cluster.slurm import cluster, directives
from servemake.recipes.schema.site import Site


@pytest.mark.parametrize(
    ("version", "site", "own", "segment"),
    [
        ("25.05.1", Site(), {}, None),
        ("25.05.1", Site(), {"segment": 1}, "1"),
        ("25.05.1", Site(use_segment_sbatch_directive=True), {}, "2"),
        ("22.05.8", Site(use_segment_sbatch_directive=True), {}, None),
    ],
)
def test_a_segment_is_passed_only_if_it_is_asked_for_and_sbatch_knows_it(
    make_launch, monkeypatch, version, site, own, segment
):
    monkeypatch.setattr(cluster, "_ask", lambda *argv: f"slurm {version}")
    launch = make_launch(site, sbatch_directives=own)
    assert directives.directives(launch).get("segment") == segment
