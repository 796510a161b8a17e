import pytest

from servemake.client.accuracy.coherence import garbage, is_sane
from servemake.client.endpoint import Endpoint
from servemake.metrics.accuracy import threshold
from servemake.metrics.settings import ReportSettings


@pytest.mark.parametrize(
    ("text", "sane"),
    [
        (" 13, 14, 15", True),
        ("<think>Okay, the user is counting", True),
        ("!!!!!!!!", False),
        (" the the the the", False),
        ("ibrated的Kontrol_{ passwd Ñ", False),
    ],
)
def test_what_counts_as_garbage(text, sane):
    assert is_sane(text, "13") == sane


@pytest.mark.parametrize(("fault", "stopped"), [("", 0), ("no-tokens", 0), ("garbage", 1)])
def test_the_probe_objects_only_to_garbage(serve, fault, stopped):
    endpoint = Endpoint(url=serve(SERVEMAKE_SIM_FAULT=fault), model="m")
    assert bool(garbage(endpoint, 2, 10)) == stopped


def test_a_small_real_model_is_coherent_and_its_needle_prompts_are_exact(real_url, servemake):
    assert garbage(Endpoint(url=real_url, model="m"), 2, 60) is None
    for flags in ([], ["--chat"]):
        _, cells = servemake("needle", real_url, "--lengths", "301", "--depths", "90", *flags)
        assert [cell["prompt_tokens"] for cell in cells] == [301]


def test_a_failed_request_is_not_a_wrong_answer(serve, servemake):
    url = serve("--max-model-len", 9000, SERVEMAKE_SIM_FAULT="corrupt-kv:2000")
    status, cells = servemake("needle", url, "--lengths", "1K,4K,16K", "--depths", "10,90")
    assert [cell["result"] for cell in cells] == ["found"] * 2 + ["missed"] * 2 + ["failed"] * 2
    assert [cell["prompt_tokens"] for cell in cells[:4]] == [1000, 1000, 4000, 4000]
    assert len({cell["needle"] for cell in cells}) > 4
    assert status == 1


def test_bad_usage_is_refused(servemake):
    assert servemake("needle", "http://127.0.0.1:1", "--depths", "150") == (2, [])


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("deepseek-ai/DeepSeek-V4-Pro", {}, 0.91),
        ("zai-org/GLM-5.1-FP8", {}, 0.93),
        ("GLM-5-FP8", {}, 0.94),
        ("other", {"gsm8k": {"SmolLM*": 0}}, 0.9),
        ("owner/SmolLM2", {"gsm8k": {"*": 0.5, "smollm*": 0}}, 0),
    ],
)
def test_each_model_has_its_threshold(model, given, expected):
    assert threshold("gsm8k", model, ReportSettings(thresholds=given)) == expected
