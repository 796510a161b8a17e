import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests import strict_cluster as strict
from tests.cluster import PROGRAMS, Cluster
from tests.studies import StudyFolder

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a Docker daemon that this machine has for other purposes.
os.environ["DOCKER_HOST"] = f"unix://{ROOT}/tests/no-such.sock"
# The tests start thousands of Pythons, and each would otherwise compile servemake anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def missing(reason):
    """CI installs every real component, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        missing("the third-party recipes and results in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def need():
    def find(program):
        folders = [*sorted(ROOT.glob(".envs/*/bin")), ROOT / ".venv/bin", os.environ["PATH"]]
        path = shutil.which(program, path=os.pathsep.join([*map(str, folders), "/usr/sbin"]))
        return Path(path) if path else missing(f"{program} is not installed; see .ci/run")

    return find


def running(kind, name, programs, need):
    for program in programs:
        need(program)
    if os.geteuid():
        missing("the test cluster needs root for its network namespaces")
    cluster = kind(Path(tempfile.gettempdir()) / f"servemake-{name}-{os.getpid()}")
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def cluster(need):
    yield from running(Cluster, "cluster", PROGRAMS, need)


@pytest.fixture
def study(tmp_path):
    """A new study, with a space in its path, whose jobs run on this machine."""
    with StudyFolder(tmp_path / "my study") as folder:
        yield folder


@pytest.fixture
def slurm_study(tmp_path, cluster):
    with StudyFolder(tmp_path / "my study", cluster) as folder:
        yield folder


@pytest.fixture
def ssh_study(tmp_path, cluster):
    with StudyFolder(tmp_path / "my study", cluster, "ssh") as folder:
        folder.site(hosts=cluster.nodes[:4], ssh_options=["-F", str(cluster.ssh_config)])
        yield folder


@pytest.fixture(scope="session")
def strict_cluster(need):
    yield from running(strict.StrictCluster, "strict", (*PROGRAMS, *strict.PROGRAMS), need)


@pytest.fixture
def strict_study(strict_cluster):
    home = Path(tempfile.mkdtemp(dir=strict_cluster.folder / "home"))
    home.chmod(0o755)
    with StudyFolder(home / "study", strict_cluster) as folder:
        os.chown(folder.root, strict.USER.pw_uid, strict.USER.pw_gid)
        yield folder
