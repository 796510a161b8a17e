"""The test cluster as sites set theirs up, used by a user who is not root.

It has accounting with a limit of one submitted job, a slow prolog, reserved cores and a hidden
partition. It also needs Debian's slurmdbd, mariadb-server-core and python3-venv.
"""

import pwd
import subprocess
import sysconfig
from pathlib import Path

from servemake.bundle import WORKFLOW
from tests.cluster import Cluster
from tests.studies import until

PROGRAMS = ("slurmdbd", "mariadbd", "setpriv")
USER = pwd.getpwnam("daemon")

SETTINGS = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=limits
Prolog={folder}/prolog.sh
PrologFlags=Alloc
PartitionName=hidden Nodes=ALL MaxTime=INFINITE Hidden=YES
"""
SLURMDBD_CONF = """\
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
PidFile={folder}/slurmdbd.pid
LogFile={folder}/slurmdbd.log
"""
# The first node of a job is ready long before the others.
PROLOG = """\
#!/bin/sh
case $SLURMD_NODENAME in *[02468]) /bin/sleep 15; esac
"""


class StrictCluster(Cluster):
    def __init__(self, folder):
        super().__init__(folder, size=4)
        self.bin = self.folder / "venv/bin"

    def as_user(self, *command):
        user = [f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
        environment = [f"HOME={self.folder}/home", f"PATH={self.bin}:/usr/bin:/bin"]
        return self.on("head", "setpriv", *user, "env", *environment, *command)

    def start_controller(self):
        if not (self.folder / "database").exists():
            self._start_accounting()
            self._install_servemake()
        super().start_controller()

    def _configure(self):
        super()._configure()
        path = self.folder / "slurm.conf"
        text = path.read_text().replace(" Gres=gpu", " CoreSpecCount=4 Gres=gpu")
        text = text.replace("CPUs=144", "CPUs=144 Sockets=2 CoresPerSocket=72 ThreadsPerCore=1")
        path.write_text(text + SETTINGS.format(folder=self.folder))
        (self.folder / "prolog.sh").write_text(PROLOG)
        (self.folder / "prolog.sh").chmod(0o755)

    def _start_accounting(self):
        folder = self.folder
        database = ["--no-defaults", f"--datadir={folder}/database", "--user=root"]
        self.run("mariadb-install-db", *database)
        server = ["mariadbd", *database, "--skip-grant-tables", f"--socket={folder}/db.socket"]
        self.run("sh", "-c", 'setsid -f "$@" >/dev/null 2>&1', "sh", *server)
        until((folder / "db.socket").exists)
        (folder / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        self.run("slurmdbd")
        add = self.on("head", "sacctmgr", "-i", "add")
        until(lambda: not subprocess.run([*add, "cluster", "test"], capture_output=True).returncode)
        self.run("sacctmgr", "-i", "add", "account", "team")
        self.run("sacctmgr", "-i", "add", "user", USER.pw_name, "Account=team", "MaxSubmitJobs=1")

    def _install_servemake(self):
        """The tests' own Python may lie in root's home, which the user cannot enter."""
        venv, source = self.folder / "venv", self.folder / "source"
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
        (packages,) = venv.glob("lib/*/site-packages")
        subprocess.run(["cp", "-aT", sysconfig.get_path("purelib"), packages], check=True)
        source.mkdir()
        parts = [WORKFLOW / name for name in ("scripts", "rules", "Snakefile")]
        subprocess.run(["cp", "-a", *parts, source], check=True)
        for pointer in packages.glob("*servemake*.pth"):
            pointer.write_text(f"{source}/scripts\n")
        for name in ("snakemake", "servemake"):
            Path(self.bin, name).write_text(f'#!/bin/sh\nexec {self.bin}/python -m {name} "$@"\n')
            Path(self.bin, name).chmod(0o755)
        (self.folder / "home").mkdir()
        (self.folder / "home").chmod(0o777)
