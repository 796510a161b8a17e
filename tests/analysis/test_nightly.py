"""The nightly gate fails on the nights when something is wrong, and on no other."""

from tests.command_line import servemake
from tests.study.world import World


def test_the_gate_fails_on_the_night_of_a_slowdown_and_of_a_crash(tmp_path):
    world, names = World(tmp_path / "study"), [f"r{number}" for number in range(10)]
    (world.root / "recipes/m.yaml").unlink()

    def night(build, slow=None, crashing=None):
        for name in names:
            variables = {"environment": {"BUILD": str(build), "NAME": name}}
            world.recipe(name, flag=24 if name == slow else 20, **variables)
        turns = iter(names)  # the jobs start in the order of their names

        def crash_in_turn():
            world.crashes_above = 2 if next(turns, "") == crashing else None

        world.before_start = crash_in_turn
        world.run()

    def gate(status):
        with world.entered():
            return servemake("compare", "r*~1", "r*", "--markdown", status=status).stdout

    night(0)
    night(1)
    gate(status=0)
    night(2, slow="r3")
    comment = gate(status=1)
    assert "| r3 | REGRESSED |" in comment
    assert "agg cost" in comment
    night(3)
    gate(status=0)
    night(4, crashing="r6")
    comment = gate(status=1)
    assert "| r6 | REGRESSED |" in comment
    assert "ran out of GPU memory" in comment
    night(5)
    gate(status=0)
