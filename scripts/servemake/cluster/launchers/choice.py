"""Lists the launchers. A new one is a module beside this one, and an entry here."""

from servemake.cluster.launchers.local import Local
from servemake.cluster.launchers.slurm import Slurm
from servemake.cluster.launchers.ssh import Ssh
from servemake.recipes.schema.site import Site

AnyLauncher = Local | Slurm | Ssh


def launcher_named(name: str, site: Site) -> AnyLauncher:
    ssh = Ssh(hosts=tuple(site.hosts), options=tuple(site.ssh_options))
    launchers: list[AnyLauncher] = [Local(), Slurm(), ssh]
    return next(launcher for launcher in launchers if launcher.name == name)
