"""An event counts as a token only if it brought one."""

import time

import pytest

from servemake.metrics.summary import summarize
from servemake.metrics.verdict import judge
from tests.client.files import send


def answering(server, *steps, running_usage=False):
    """Each step is a pause in seconds and the tokens of the event after it."""

    def answer(body):
        made, usage = 0, {"prompt_tokens": server.count(body["text"])}
        for pause_s, tokens in steps if body["max_tokens"] > 1 else [(0, 1)]:
            time.sleep(pause_s)
            made += tokens
            running = {"usage": usage | {"completion_tokens": made}} if running_usage else {}
            yield {"choices": [{"text": " ab" * tokens}], **running}
        yield {"choices": [], "usage": usage | {"completion_tokens": made}}
        yield "[DONE]"

    server.answer = answer
    return send(server, isl=20, osl=sum(tokens for _, tokens in steps))


@pytest.mark.parametrize("running_usage", [False, True])
@pytest.mark.parametrize("first", [1, 12])
def test_tpot_leaves_out_the_tokens_of_the_first_event(server, first, running_usage):
    point, records = answering(server, (0, first), *[(0.03, 12)] * 2, running_usage=running_usage)
    span_ms = 1000 * (records.last_token_s[0] - records.first_token_s[0])
    assert summarize(point, records).tpot_p50_ms == pytest.approx(span_ms / 24, rel=1e-4)


@pytest.mark.parametrize("running_usage", [False, True])
def test_an_empty_event_before_bundles_is_no_first_token(server, running_usage):
    _, records = answering(server, (0, 0), (0.1, 1), *[(0.02, 5)] * 3, running_usage=running_usage)
    assert records.first_token_s[0] >= 0.1


def test_a_reply_whose_tokens_never_show_is_invalid(server):
    def answer(body):
        yield {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
        yield {"choices": [{"delta": {}, "finish_reason": "length"}]}
        usage = {"prompt_tokens": 20, "completion_tokens": body["max_tokens"]}
        yield {"choices": [], "usage": usage}
        yield "[DONE]"

    server.answer = answer
    point, records = send(server, isl=20, osl=16, chat_endpoint=True)
    assert "never showed" in str(judge(point, records))
    assert summarize(point, records).tpot_p50_ms is None
