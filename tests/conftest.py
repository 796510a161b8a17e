import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def missing(reason):
    """CI installs every real component, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the third-party recipes and results in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def need():
    def find(program):
        folders = [*sorted(ROOT.glob(".envs/*/bin")), ROOT / ".venv/bin", os.environ["PATH"]]
        path = shutil.which(program, path=os.pathsep.join([*map(str, folders), "/usr/sbin"]))
        return Path(path) if path else missing(f"{program} is not installed; see .ci/run")

    return find
