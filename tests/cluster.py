"""A real Slurm cluster on one machine, with a network namespace and an sshd for each node.

    python -m tests.cluster start | stop | run COMMAND...

It needs root and Debian's slurm-wlm, munge, iproute2 and openssh-server. The controller lives in
a namespace too, so the machine's own network stays as it is; `run` enters that namespace.
"""

import argparse
import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

PROGRAMS = ("slurmctld", "slurmd", "munged", "ip", "sshd")
DEFAULT_FOLDER = Path(tempfile.gettempdir()) / "servemake-cluster"
SUBNET = "10.77.0"
CPUS, MEMORY_MB, GPUS = 144, 900_000, 8

SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head({subnet}.254)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=20
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,requeue_delay=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
DefMemPerCPU=100
ReturnToService=2
KillWait=10
MessageTimeout=60
MinJobAge=3600
{nodes}
PartitionName=batch Nodes=ALL Default=YES MaxTime=INFINITE PriorityTier=1
PartitionName=urgent Nodes=ALL MaxTime=INFINITE PriorityTier=2
PartitionName=gpu-c Nodes=ALL MaxTime=INFINITE PriorityTier=1
"""


class Cluster:
    def __init__(self, folder=DEFAULT_FOLDER, size=20):
        self.folder = Path(folder)
        self.nodes = [f"n{number:02}" for number in range(1, size + 1)]
        self.prefix = "sm" + hashlib.sha256(bytes(self.folder)).hexdigest()[:6]
        self.ssh_config = self.folder / "ssh_config"
        # The nodes reach no name server, and would wait 10 s for one at each lookup.
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf"), "RES_OPTIONS": "attempts:0"}

    def address(self, node):
        return f"{SUBNET}.{self.nodes.index(node) + 1}"

    def on(self, node, *command):
        """The command line that runs a command on a node, or on "head"."""
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', node]
        settings = [f"{name}={value}" for name, value in self.env.items()]
        namespace = ["nsenter", f"--net=/run/netns/{self.prefix}-{node}"]
        return [*namespace, *rename, "env", *settings, *map(str, command)]

    def run(self, *command, node="head"):
        return subprocess.check_output(self.on(node, *command), text=True)

    def start(self):
        self.folder.mkdir(parents=True)
        self.folder.chmod(0o755)
        self._connect()
        self._configure()
        key, socket = self.folder / "munge.key", self.folder / "munge.socket"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("pid", "log", "seed")]
        self.run(
            "munged", "--force", "--origin=lo", f"--key-file={key}", f"--socket={socket}", *files
        )
        self.start_controller()
        for node in self.nodes:
            self.start_node(node)
        self._start_ssh(self.nodes[:4])
        self.wait_until_idle()

    def start_controller(self):
        self.run("slurmctld")

    def stop_controller(self):
        process = psutil.Process(int((self.folder / "slurmctld.pid").read_text()))
        process.terminate()
        psutil.wait_procs([process], 30)

    def as_user(self, *command):
        """The command line that runs a user's command on the login node."""
        return self.on("head", *command)

    def start_node(self, node):
        (self.folder / "spool" / node).mkdir(parents=True, exist_ok=True)
        self.run("slurmd", "-N", node, node=node)

    def wait_until_idle(self):
        deadline = time.monotonic() + 120
        while set(self.run("sinfo", "-h", "-o", "%t").split()) != {"idle"}:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Some nodes are not idle. See the logs in {self.folder}.")
            time.sleep(0.2)

    def processes(self, node):
        """Only what this cluster started lives in its namespaces."""
        pids = subprocess.check_output(["ip", "netns", "pids", f"{self.prefix}-{node}"], text=True)
        found = []
        for pid in pids.split():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return found

    def power_off(self, node):
        for process in self.processes(node):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def stop(self):
        for namespace in Path("/run/netns").glob(f"{self.prefix}-*"):
            self.power_off(namespace.name.removeprefix(f"{self.prefix}-"))
            subprocess.run(["ip", "netns", "delete", namespace.name], check=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _connect(self):
        def ip(node, *lines):
            command = ["ip", "-n", f"{self.prefix}-{node}", "-batch", "-"]
            subprocess.run(command, input="\n".join(lines), text=True, check=True)

        for node in ["head", *self.nodes]:
            subprocess.run(["ip", "netns", "add", f"{self.prefix}-{node}"], check=True)
            ip(node, "link set lo up")
        ip("head", "link add br0 type bridge", f"addr add {SUBNET}.254/24 dev br0")
        ip("head", "link set br0 up")
        for node in self.nodes:
            ip("head", f"link add {node} type veth peer name eth0 netns {self.prefix}-{node}")
            ip("head", f"link set {node} master br0 up")
            ip(node, f"addr add {self.address(node)}/24 dev eth0", "link set eth0 up")
            ip(node, f"route add default via {SUBNET}.254")

    def _configure(self):
        nodes = "\n".join(
            f"NodeName={node} NodeAddr={self.address(node)} CPUs={CPUS} RealMemory={MEMORY_MB} "
            f"Gres=gpu:{GPUS}"
            for node in self.nodes
        )
        text = SLURM_CONF.format(folder=self.folder, subnet=SUBNET, nodes=nodes)
        (self.folder / "slurm.conf").write_text(text)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for index in range(GPUS):
            (self.folder / f"gpu{index}").symlink_to("/dev/null")
        gres = f"Name=gpu File={self.folder}/gpu[0-{GPUS - 1}]\n"
        (self.folder / "gres.conf").write_text(gres)
        (self.folder / "state").mkdir()

    def _start_ssh(self, nodes):
        folder = self.folder
        for key in ("host_key", "user_key"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known_hosts").write_text(f"{SUBNET}.* {(folder / 'host_key.pub').read_text()}")
        hosts = "".join(f"Host {node}\n  HostName {self.address(node)}\n" for node in nodes)
        self.ssh_config.write_text(
            f"{hosts}Host *\n  IdentityFile {folder}/user_key\n"
            f"  UserKnownHostsFile {folder}/known_hosts\n"
        )
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
            "StrictModes no\nPidFile none\nPasswordAuthentication no\nUsePAM yes\nMaxStartups 100\n"
            "AcceptEnv APPTAINER_*\nKexAlgorithms curve25519-sha256\n"
            f"SetEnv PATH={os.defpath}:/usr/sbin:{folder}/bin RES_OPTIONS=attempts:0\n"
        )
        Path("/run/sshd").mkdir(exist_ok=True)
        for node in nodes:
            self.run("/usr/sbin/sshd", "-f", folder / "sshd_config", node=node)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["start", "stop", "run"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    cluster = Cluster()
    if arguments.action == "run":
        os.execvp("nsenter", cluster.on("head", *arguments.command))
    cluster.stop()
    if arguments.action == "start":
        cluster.start()
        print(f"{len(cluster.nodes)} nodes are up. Try: python -m tests.cluster run sinfo")


if __name__ == "__main__":
    main()
