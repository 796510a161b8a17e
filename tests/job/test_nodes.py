import os
import platform
import re
import secrets
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from servemake.cluster.scripts.shell import NODE_SCRIPTS, script_command
from servemake.errors import LaunchError
from servemake.job.nodes import group
from servemake.job.nodes.checks import fabric_of, objections, rdma_devices
from servemake.job.nodes.facts import parse_facts
from servemake.recipes.schema.site import Site
from servemake.store.layout import Layout
from tests.studies import until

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


def run_script(name, *arguments, before=(), **env):
    command = [*before, *script_command(name, *arguments)]
    return parse_facts(subprocess.check_output(command, env=os.environ | env, text=True, cwd="/"))


def test_a_node_names_its_kind_of_cpu():
    assert re.fullmatch(rf"{platform.machine()}(-\w+){{2,3}}", run_script("facts.sh").cpu)


def test_amds_gpus_are_listed_in_hips_order_and_dead_ports_are_left_out(tmp_path):
    kfd, files = "class/kfd/kfd", {}
    for node, (minor, bus, used) in enumerate([(0, "", 0), (129, "f5", 1), (128, "05", 512)]):
        files[f"{kfd}/topology/nodes/{node}/properties"] = f"drm_render_minor {minor}"
        files[f"{kfd}/topology/nodes/{node}/gpu_id"] = 100 * node
        values = {"mem_info_vram_total": 1 << 30, "mem_info_vram_used": used << 20}
        values |= {"product_name": "MI355X", "gpu_busy_percent": 7}
        if bus:
            files |= {f"pci/{bus}/{name}": value for name, value in values.items()}
            (card := tmp_path / f"class/drm/renderD{minor}").mkdir(parents=True)
            (card / "device").symlink_to(tmp_path / "pci" / bus)
    files |= {f"{kfd}/proc/42/vram_200": 4096, f"{kfd}/proc/42/vram_100": 0}
    for device, state in (("up0", "4: ACTIVE"), ("down0", "1: DOWN")):
        files[f"class/infiniband/{device}/ports/1/state"] = state
        files[f"class/infiniband/{device}/device/net/eth0"] = ""
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    facts = run_script("facts.sh", SERVEMAKE_SYSFS=str(tmp_path))
    assert [gpu.free_mib for gpu in facts.gpus] == [1023, 512]
    assert [facts.smi_index(gpu) for gpu in (0, 1)] == [1, 0]
    assert (facts.users, facts.loads[1]) == ([(1, 42, False)], (7, 512))
    assert facts.rdma == [("up0", "eth0")]


def test_a_plain_user_sees_the_work_of_roots_processes(need):
    """As under Docker. The worker also has no tag in its environment, like SGLang's."""
    if os.geteuid():
        pytest.skip("it takes root to start another user's process")
    tag, nobody = f"{secrets.token_hex()}.worker.", [need("setpriv"), "--reuid=65534"]
    guard = ["bash", "-c", "timeout 20 bash -c 'while :; do :; done'; :", f"{tag}agg-0"]
    with subprocess.Popen(guard) as worker:
        try:
            until(lambda: run_script("activity.sh", tag, before=nobody).cpu_s > 0.1, 15)
            assert run_script("activity.sh", f"other{tag}", before=nobody).cpu_s == 0
        finally:
            for process in psutil.Process(worker.pid).children(recursive=True):
                process.kill()


@pytest.mark.parametrize(
    ("launcher", "seconds", "tries"), [("slurm", 9, 6), ("ssh", 9, 3), ("slurm", 0, 3)]
)
def test_a_step_that_times_out_behind_a_prolog_is_tried_again(
    make_launch, monkeypatch, tmp_path, launcher, seconds, tries
):
    calls = []

    def run_program(command):
        calls.append(command)
        if len(calls) < 6:
            raise LaunchError("srun failed: Socket timed out on send/recv operation")
        return "ran"

    monkeypatch.setattr(group, "run_program", run_program)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(time, "monotonic", lambda: seconds * len(calls))
    nodes = group.Nodes(make_launch(launcher=launcher), Layout(tmp_path).job("job"), ["n"], "job")
    with suppress(LaunchError):
        assert nodes.run(0, "facts.sh") == "ran"
    assert len(calls) == tries
