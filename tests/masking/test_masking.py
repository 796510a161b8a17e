import pytest

from servemake.masking.logs import publishable
from servemake.masking.published import mask, mask_image


@pytest.mark.parametrize(
    "text",
    [
        "POST /v1/chat/completions",
        "max_tokens=5",
        "MAX_TOKEN=163840",
        "nvcr.io/nvidia/x:1",
        "recipes/a/b/c.yaml",
        "v0.5.10.1",
    ],
)
def test_masking_leaves_public_text(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "form",
    ["AWS_SECRET_ACCESS_KEY={}", "GITHUB_TOKEN={}", "serve --api-key {} x", "'api_key': '{}'"],
)
def test_masking_hides_secrets_by_their_name(form):
    assert mask(form.format("hunter2hunter2")) == form.format("<secret>")


def test_an_image_with_many_dots_is_no_registry():
    assert mask_image(image := "a." * 100 + "sqsh") == image
    assert mask_image(f"docker://{image}:5000/vllm") == "<registry>/vllm"


def test_a_user_who_has_no_name_on_this_machine_is_no_error(monkeypatch):
    for name in ("HOME", "LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 543_210)
    assert publishable("node7 is down", {"node7": "<host>"}) == "<host> is down"
