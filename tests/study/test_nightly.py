"""The nightly gate fails on the nights when something is wrong, and on no other."""

import subprocess

from tests.studies import BIN
from tests.study.world import World


def test_five_nights_of_ten_recipes(tmp_path):
    world, names = World(tmp_path / "study"), [f"r{number}" for number in range(10)]
    (world.root / "recipes/m.yaml").unlink()

    def night(build, slow=None):
        for name in names:
            variables = {"environment": {"BUILD": str(build), "NAME": name}}
            world.recipe(name, flag=24 if name == slow else 20, **variables)
        world.run()

    def gate():
        command = [BIN / "servemake", "compare", "r*~1", "r*", "--markdown"]
        return subprocess.run(command, cwd=world.root, capture_output=True, text=True)

    night(0)
    gates = []
    for build in range(1, 6):
        if build == 4:
            world.before_start = lambda: setattr(
                world, "crashes_above", 2 if len(world.launches) == 47 else None
            )
        night(build, slow="r3" if build == 2 else None)
        gates.append(gate())
    assert [done.returncode for done in gates] == [0, 1, 0, 1, 0], gates
    assert "r3" in gates[1].stdout
    assert "agg cost" in gates[1].stdout
    assert "r6" in gates[3].stdout
    assert "ran out of GPU memory" in gates[3].stdout
