from servemake.study.creation import nearby_site_file
from servemake.workflow.console import grouped


def test_status_tells_why_a_job_failed_and_where_its_logs_are(study):
    study.site(runtime="none")
    study.recipe()
    output = study.run(status=1, SERVEMAKE_SIM_FAULT="die-at-start")
    assert "CalledProcessError" not in output
    assert "none of them on a real GPU" in output
    row = study.status()["small"]
    assert (study.root / row["logs"]).is_dir()
    assert row["diagnosis"]["log_lines"][-1] in study.run("status", program="servemake")


def test_plan_uses_the_site_of_its_study(study):
    study.site(gpu_type="b200")
    study.recipe(resources={"gpu_type": None})
    assert "4 x b200" in study.run("plan", "recipes/mine", program="servemake")


def test_a_site_file_is_found_where_srt_slurm_finds_it(tmp_path, monkeypatch):
    (below := tmp_path / "a/b").mkdir(parents=True)
    for name in ("srtslurm.yaml", "named.yaml"):
        (tmp_path / name).touch()
    monkeypatch.chdir(below)
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    assert nearby_site_file(below / "new").samefile(tmp_path / "srtslurm.yaml")
    monkeypatch.setenv("SRTSLURM_CONFIG", str(tmp_path / "named.yaml"))
    assert nearby_site_file(below / "new") == tmp_path / "named.yaml"


def test_messages_that_differ_only_in_names_take_one_line():
    messages = [(f"r{n}", f"models/m{n} was not found.") for n in range(100)]
    assert list(grouped("error", [*messages, ("odd", "It is too large.")])) == [
        "error (r0 and 99 more like it): models/m0 was not found.",
        "error (odd): It is too large.",
    ]


def test_a_terminal_without_unicode_gets_escapes(study):
    path = study.recipe(name="zo\N{LATIN SMALL LETTER E WITH DIAERESIS}")
    assert "zo\\xeb" in study.run("-n", PYTHONIOENCODING="ascii")
    assert "zo\\xeb" in study.run("plan", path, program="servemake", PYTHONIOENCODING="ascii")


def test_a_filter_of_master_configs_is_refused_where_it_would_filter_nothing(study):
    study.recipe()
    assert "smoke= filters only master configs" in study.run("--config", "smoke=true", status=2)
    assert not study.jobs()


def test_plan_keeps_the_combinations_that_the_workflow_keeps(study):
    sizes = {"decode": {"args": {"max-model-len": "{n}"}}}
    study.recipe(roles=sizes, sweep={"n": [8, 4096]})
    study.configure(checks={"silence": [{"rule": "context-length", "reason": "On purpose."}]})
    assert len(study.json("plan", "recipes/mine")) == 2
