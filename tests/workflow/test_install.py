"""A stranger's first run: from a wheel or a git URL, outside the checkout, and not as root."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from servemake.cli.app import app
from servemake.cli.schema_pages import KINDS, reference_page
from tests.conftest import ROOT

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "user"), [("wheel", NOBODY), ("git", [])], ids=["wheel", "git"])
def test_a_new_study_from_the_installed_package(cluster, source, user):
    with tempfile.TemporaryDirectory(prefix="new user ") as name:
        home = Path(name)
        package = f"git+file://{ROOT}"
        if source == "wheel":
            build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home]
            subprocess.run(build, cwd=ROOT, check=True)
            (package,) = home.glob("*.whl")
        # The system's Python, because another may lie where only root can read it.
        subprocess.run(
            ["/usr/bin/python3", "-m", "venv", "--without-pip", home / "env"], check=True
        )
        pip = [sys.executable, "-m", "pip", "--python", home / "env/bin/python", "install", "-q"]
        subprocess.run([*pip, "-c", ROOT / "envs/workflow.txt", package], check=True)
        if user:
            shutil.chown(home, 65534, 65534)
        script = (
            "servemake init 'my study' && cd 'my study' && snakemake --config only='1p1d*' && "
            "snakemake --profile slurm && servemake status"
        )
        done = subprocess.run(
            cluster.on("head", *user, "bash", "-c", script),
            cwd=home,
            env={"HOME": name, "PATH": f"{home}/env/bin:/usr/bin:/usr/sbin"},
            capture_output=True,
            text=True,
        )
        assert not done.returncode, done.stderr
        assert done.stderr.count("has been submitted") == 2
        assert "cluster: test" in (home / "my study/config/site.yaml").read_text()
        assert "quickstart-2p1d" in (home / "my study/results/PERF_REPORT.html").read_text()


def pages_with_commands():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return [page for page in pages if "```sh\n" in page.read_text()]


@pytest.mark.parametrize("page", pages_with_commands(), ids=lambda page: page.name)
def test_the_commands_that_the_docs_show(slurm_study, page):
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    slurm_study.run("-euc", script, program="bash", SERVEMAKE_SIM_SPEED="4")


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_pages_are_current(kind):
    page = ROOT / f"docs/reference/{kind}.md"
    assert page.read_text() == reference_page(kind), "run `make reference`"


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_every_command_shows_an_example(command):
    assert f"servemake {command.name or command.callback.__name__}" in command.callback.__doc__
