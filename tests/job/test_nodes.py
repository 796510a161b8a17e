import subprocess

import pytest

from servemake.cluster.scripts.shell import NODE_SCRIPTS
from servemake.errors import LaunchError
from servemake.job.nodes.inspection import fabric_of, objections, parse_facts, rdma_devices
from servemake.recipes.schema.site import Site

BROADCOM = """\
address eno1 172.16.0.5/16
address bond1 10.1.2.5/24
address bond0 10.1.10.5/24
default eno1
rdma bnxt_re_bond0 bond0
rdma bnxt_re_bond1 bond1
rdma mlx5_0 eno1
"""
FREE_GPU = "gpu 81559 81000 NVIDIA H100 80GB HBM3\n"


@pytest.mark.parametrize(
    ("site", "fabric", "devices"),
    [
        (Site(), ("eno1", "172.16.0.5"), ["bnxt_re_bond0", "bnxt_re_bond1", "mlx5_0"]),
        (
            Site(fabric_subnet="10.1.0.0/16"),
            ("bond1", "10.1.2.5"),
            ["bnxt_re_bond1", "bnxt_re_bond0"],
        ),
    ],
)
def test_the_fabric_is_found_by_subnet_in_rail_order(site, fabric, devices):
    facts = parse_facts(BROADCOM)
    assert fabric_of(facts, site, "host") == fabric
    assert rdma_devices(facts, site) == devices


def test_a_missing_interface_is_named_beside_those_that_exist():
    with pytest.raises(LaunchError, match=r"no address on ib0. It has: eno1"):
        fabric_of(parse_facts(BROADCOM), Site(network_interface="ib0"), "host")


@pytest.mark.parametrize(
    ("facts", "told"),
    [
        (FREE_GPU * 2, None),
        ("unknown gpus", None),
        (FREE_GPU, "has 1 GPUs, but the plan needs 2"),
        (FREE_GPU + "gpu 81559 9000 NVIDIA H100", "only 9000 of 81559 MiB free on GPU 1"),
        ("gpu 1000 1000 NVIDIA H200\n" * 2, "has NVIDIA H200, but the recipe says h100"),
        (FREE_GPU * 2 + "unreadable /models/a b", "cannot read /models/a b"),
        (FREE_GPU * 2 + "listening 00000000:1F40", "Port 8000 of frontend"),
        (FREE_GPU * 2 + "listening 0100000A:1F40", "Port 8000 of frontend"),
        (FREE_GPU * 2 + "listening 0100007F:1F40", None),
    ],
)
def test_a_node_that_cannot_run_its_part_is_named(make_launch, facts, told):
    found = objections(make_launch().plan, 0, "host", "10.0.0.1", parse_facts(facts))
    causes = [diagnosis.cause for diagnosis in found]
    assert told in causes[0] if told else not causes


def test_a_peer_that_is_cut_off_is_found(cluster):
    script = NODE_SCRIPTS / "peers.sh"
    command = cluster.on("n01", "bash", script, 8000, cluster.address("n02"), "10.77.0.200")
    assert subprocess.check_output(command, text=True).split() == ["10.77.0.200"]
