"""A result is what really ran: no edit, upgrade, crash or merge leaves a wrong number current."""

import random

import pytest

from tests.study.world import PARTS, World


@pytest.fixture
def world(tmp_path):
    """A study that has measured 4 ms a token at concurrency 2 and 4."""
    measured = World(tmp_path / "study")
    measured.run()
    assert measured.shown() == {2: 4, 4: 4}
    return measured


def test_a_rerun_that_crashes_retires_the_old_point(world):
    world.recipe(loads=(2, 4, 8))
    world.run()
    world.crashes_above = 3
    world.run(rerun="m")
    world.run()
    (entry,) = (inventory := world.inventory()).entries
    assert (entry.state, world.shown()) == ("failed", {2: 4})
    assert [crash.point.concurrency for crash in entry.shown.crashes] == [4, 8]
    assert [a.point.concurrency for a in inventory.attempts if a.failure and a.is_current] == [4]
    assert world.launches[2:] == [[2]]


def test_a_rerun_that_cannot_start_leaves_no_current_point(world):
    world.dies_at_start = True
    world.run(rerun="m")
    assert world.shown() == {}
    world.dies_at_start = False
    world.run()
    assert world.launches == [[2, 4], [], [2, 4]]


@pytest.mark.parametrize("part", PARTS)
def test_a_changed_file_is_seen_from_the_login_node_and_can_be_undone(world, part):
    world.set(part, 5)
    assert world.states()["m"].status == "stale"
    world.recipe(loads=(2, 4, 8))
    world.run()
    assert world.shown() == {2: 8, 4: 8, 8: 8}
    assert [world.speeds(old) for old in world.inventory().entries[0].history] == [{2: 4, 4: 4}]
    world.set(part, 1)
    assert world.shown() == {2: 4, 4: 4}


@pytest.mark.parametrize(
    ("name", "is_stale"),
    [
        *(
            (name, True)
            for name in ("generation_config.json", "chat_template.jinja", "params.json")
        ),
        *(("modeling_x.py", True), ("encoding/encode.py", True)),
        *(("README.md", False), ("LICENSE", False), (".cache/huggingface/x.lock", False)),
    ],
)
def test_a_new_file_of_the_model_makes_points_stale_if_the_engine_may_read_it(
    world, name, is_stale
):
    world.write(f"model/{name}", "{}")
    assert world.states()["m"].launches == is_stale


def test_a_file_that_the_setup_script_does_not_use_makes_nothing_stale(world):
    world.write("configs/other.patch", "for another recipe")
    assert world.states()["m"].status == "fresh"


@pytest.mark.parametrize(
    ("keys", "is_stale"),
    [
        ({"network_interface": "lo"}, True),
        ({"default_sbatch_directives": {"constraint": "pcie"}}, True),
        ({"default_sbatch_directives": {"mail-type": "END"}}, False),
        ({"default_partition": "other"}, False),
        ({"runtime_options": ["--cpus=2"]}, False),  # the recipe has no container
    ],
)
def test_a_changed_site_setting_makes_points_stale_or_gets_a_note(world, keys, is_stale):
    world.site(**keys)
    state = world.states()["m"]
    assert state.launches == is_stale
    assert bool(state.reasons + state.notes) == ("mail-type" not in str(keys))


def test_a_job_that_finds_another_engine_measures_the_earlier_points_too(world):
    world.firmware = 3
    world.recipe(loads=(2, 4, 8))
    world.run()
    assert world.launches[1:] == [[8, 2, 4]]
    assert world.shown() == {2: 7, 4: 7, 8: 7}


@pytest.mark.parametrize("part", PARTS)
def test_a_file_that_is_edited_while_the_job_is_queued_counts_as_the_job_found_it(world, part):
    world.before_start = lambda: world.set(part, 9)
    world.recipe(flag=1)
    world.run()
    assert world.shown() == {2: 13, 4: 13}
    world.set(part, 1)
    assert world.shown() == {}


def test_prompts_that_are_edited_while_the_job_is_queued_count_as_the_job_found_them(world):
    line = '{"prompt": "one two three", "max_tokens": 16}\n'
    world.write("p.jsonl", line * 8)
    dataset = {"dataset_name": "custom", "dataset_path": str(world.root / "p.jsonl")}
    world.recipe(benchmark=dataset)
    world.before_start = lambda: world.write("p.jsonl", line.replace("16", "40") * 8)
    world.run()
    assert world.states()["m"].status == "fresh"
    world.write("p.jsonl", line * 8)
    assert not world.states()["m"].counted


def test_recipes_that_differ_only_in_partition_keep_their_own_numbers(world):
    world.recipe("urgent", slurm={"partition": "urgent"})
    assert not world.states()["urgent"].counted
    world.run()
    first, second = ({p.file for p in entry.shown.points} for entry in world.inventory().entries)
    assert len(first) == len(second) == 2
    assert not first & second


def test_a_damaged_job_record_makes_its_points_stale(world):
    (record,) = world.root.glob("results/measurements/*/job-*")
    record.write_text("<<<<<<< HEAD")
    assert "damaged" in world.states()["m"].reasons[0]
    world.run()
    assert world.states()["m"].status == "fresh"


def test_a_rerun_moves_the_earlier_points_to_the_history(world):
    world.run(rerun="m")
    (entry,) = world.inventory().entries
    assert len(entry.history) == 1
    assert not {p.file for p in entry.history[0].points} & {p.file for p in entry.shown.points}


def test_repeats_stay_until_a_rerun_replaces_them(world):
    world.run(repeats=3)
    assert len(world.inventory().entries[0].shown.points) == 6
    world.run(rerun="m")
    assert len(world.inventory().entries[0].shown.points) == 2


def test_clusters_stand_side_by_side(world, tmp_path):
    other = world.clone(tmp_path / "other")
    other.site(cluster="b")
    other.set(PARTS[0], 7)
    assert "only on another cluster" in other.states()["m"].reasons[0]
    other.run()
    world.merge(other)
    here, there = world.inventory().entries
    assert [(e.name, e.cluster, e.state, e.history) for e in (here, there)] == [
        ("m", "", "fresh", []),
        ("m", "b", "fresh", []),
    ]
    assert (world.speeds(here.shown), world.speeds(there.shown)) == ({2: 4, 4: 4}, {2: 10, 4: 10})


def test_points_with_older_prompts_stay_current_until_the_next_launch(world):
    world.observed = {"prompts": "whole vocabulary"}
    world.run()
    assert world.launches == [[2, 4]]
    world.recipe(loads=(2, 4, 8))
    world.run()
    assert world.launches == [[2, 4], [8, 2, 4]]
    assert world.states()["m"].status == "fresh"
    assert [world.speeds(old) for old in world.inventory().entries[0].history] == [{2: 4, 4: 4}]


def take_random_step(world, dice, recipe, scratch):
    """Does one random thing to the study. `recipe` holds the recipe's flag and loads."""
    step = dice.choice(["edit", "loads", "file", "firmware", "crash", "rerun", "merge", "damage"])
    if step == "edit":
        recipe["flag"] = dice.choice([0, 10])
    elif step == "loads":
        recipe["loads"] = dice.sample([1, 2, 4, 8], dice.randint(1, 3))
    elif step == "file":
        world.set(dice.choice(PARTS), dice.choice([1, 3]))
    elif step == "firmware":  # nothing can see this until a job runs
        world.firmware = dice.choice([0, 100])
    elif step == "crash":
        world.crashes_above = dice.choice([None, 2])
        world.dies_at_start = dice.random() < 0.3
    elif step == "merge":
        other = world.clone(scratch)
        other.set(dice.choice(PARTS), dice.choice([1, 5]))
        other.run(rerun="m")
        world.merge(other)
    elif step == "damage" and (files := sorted(world.root.glob("results/measurements/*/*"))):
        files[dice.randrange(len(files))].write_bytes(b"{")
    world.recipe(**recipe)
    if step == "rerun" or dice.random() < 0.5:
        world.run(**({"rerun": "m"} if step == "rerun" else {}))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200))]
)
def test_no_history_leaves_a_wrong_number_or_loses_an_attempt(tmp_path, seed):
    world, dice, recipe = (
        World(tmp_path / "study"),
        random.Random(seed),
        {"flag": 0, "loads": [2, 4]},
    )
    for number in range(14):
        before = world.stored()
        take_random_step(world, dice, recipe, tmp_path / str(number))
        inventory = world.inventory()
        for entry in (entry for entry in inventory.entries if not entry.outdated):
            speeds = set(world.speeds(entry.shown).values())
            seen = int(entry.shown.conditions.get("command version", 0))
            assert speeds <= {world.true_ms(recipe["flag"]) - world.firmware + seen}
        assert before <= world.stored()
        readable = {path.name for path in world.stored() if path.read_bytes() != b"{"}
        assert readable == {a.file.rpartition("/")[2] for a in inventory.attempts if a.file}
