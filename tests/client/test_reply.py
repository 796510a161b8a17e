import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemake.client.http.reply import MAX_EVENT_BYTES, Reply

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def text(piece, finish=None):
    return {"choices": [{"text": piece, "finish_reason": finish}]}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def events(*values, end="\n"):
    lines = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    return "".join(f"data: {line}{end}{end}" for line in lines).encode()


def split(data, cuts):
    return [data[a:b] for a, b in pairwise(sorted({0, len(data), *cuts}))]


def response(body, cuts=()):
    chunks = (b"%x\r\n%s\r\n" % (len(piece), piece) for piece in split(body, cuts))
    return HEAD + b"".join(chunks) + b"0\r\n\r\n"


def read(pieces):
    reply = Reply(3)
    for piece in pieces:
        if not reply.ended:
            reply.feed(piece)
    reply.end()
    return reply


def outcome(pieces):
    reply = read(pieces)
    return reply.events, reply.prompt_tokens, reply.output_tokens, reply.failure(must_fill=True)


GOOD = events(text("é"), text("data: [DONE] error"), text("字", "length"), USAGE, "[DONE]")
FINE = (3, 7, 3, None)
BODIES = {
    "plain": (GOOD, FINE),
    "crlf": (GOOD.replace(b"\n", b"\r\n"), FINE),
    "comments and fields": (b": ping\n\nid: 1\nevent: message\n" + GOOD, FINE),
    "no space, no last blank line": (GOOD.replace(b"data: {", b"data:{").rstrip(), FINE),
    "data on two lines": (GOOD.replace(b'"usage": ', b'\ndata: "usage": '), FINE),
    "many tokens in an event": (events(text("a b c"), USAGE, "[DONE]"), (1, 7, 3, None)),
    "role, then reasoning": (
        events(
            delta(role="assistant", content=""),
            delta(reasoning_content="a"),
            delta(reasoning="b"),
            delta(content="c"),
            delta(),
            USAGE,
            "[DONE]",
        ),
        FINE,
    ),
    "unprintable tokens": (events(*[text("")] * 3, text("", "length"), USAGE, "[DONE]"), FINE),
    "a heartbeat, and no usage": (
        events(text(""), *[text("a")] * 3, "[DONE]"),
        (4, None, 3, None),
    ),
    "dropped events of special tokens": (
        events(delta(content="a"), {"choices": [{"delta": {}, "finish_reason": "length"}]}, USAGE),
        (2, 7, 3, None),
    ),
    "error object": (
        events(text("a"), {"error": {"message": "boom"}}, "[DONE]"),
        (1, None, 1, "error event: boom"),
    ),
    "error field": (
        events(text("a")) + b"event: error\n: boom\n\n" + events("[DONE]"),
        (1, None, 1, "error event: event: error\n: boom"),
    ),
    "aborted": (
        events(text("a", "abort"), "[DONE]"),
        (1, None, 1, "the server ended the request (abort)"),
    ),
    "no tokens": (events(USAGE, "[DONE]"), (0, 7, 3, "the stream held no tokens")),
    "no end": (events(text("a")), (1, None, 1, "the stream was cut")),
    "not a stream": (b"{}", (0, None, 0, "the response is not an event stream")),
}


@pytest.mark.parametrize(("body", "expected"), BODIES.values(), ids=BODIES)
def test_every_single_split_reads_alike(body, expected):
    whole = response(body)
    assert outcome(split(whole, range(len(whole)))) == expected
    assert all(outcome(split(whole, [cut])) == expected for cut in range(len(whole)))
    assert all(outcome([response(body, [cut])]) == expected for cut in range(len(body)))


@settings(max_examples=500)
@given(st.sampled_from(list(BODIES.values())), st.data())
def test_any_chunking_and_any_reads_read_alike(case, data):
    body, expected = case
    whole = response(body, data.draw(st.lists(st.integers(0, len(body)))))
    assert outcome(split(whole, data.draw(st.lists(st.integers(0, len(whole)))))) == expected


def test_a_response_cut_before_its_end_fails():
    whole = response(GOOD)
    assert all(outcome([whole[:cut]])[3] for cut in range(whole.rindex(b"[DONE]")))


@pytest.mark.parametrize("must_fill", [True, False])
@pytest.mark.parametrize(
    ("sent", "counted", "cause"),
    [
        (2, None, "no usage"),
        (4, None, "no usage"),
        (3, 300, "more tokens"),
        (20, 1, "fewer tokens"),
    ],
)
def test_a_token_count_that_is_unknown_or_absurd_fails(sent, counted, cause, must_fill):
    usage = {"usage": {"completion_tokens": counted}}
    reply = read([response(events(*[text("a b")] * sent, usage, "[DONE]"))])
    assert cause in reply.failure(must_fill=must_fill)


@pytest.mark.parametrize("wrap", [response, b"HTTP/1.0 200 OK\r\n\r\n".__add__])
def test_events_without_blank_lines_cannot_be_timed(wrap):
    assert "blank lines" in outcome([wrap(GOOD.replace(b"\n\n", b"\n"))])[3]


def test_a_body_may_end_with_its_connection():
    assert outcome([b"HTTP/1.0 200 OK\r\n\r\n" + GOOD]) == FINE


def test_a_refusal_keeps_the_servers_words():
    refusal = b"HTTP/1.1 429 Slow\r\nContent-Length: 4\r\n\r\nbusy"
    assert outcome([refusal])[3] == "HTTP 429: busy"


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"HTTP/1.1 200 OK\r\nX: ", b"x"),
        (b"HTTP/1.1 200 OK\r\n\r\ndata: ", b"x"),
        (b"HTTP/1.1 500 No\r\n\r\n", b"x"),
        (HEAD + b"1;", b"x"),
        (b"HTTP/1.1 200 OK\r\n\r\n", events(text("a"))),
    ],
)
def test_endless_input_is_refused(start, filler):
    reply = Reply(3)
    reply.feed(start)
    for _ in range(40):
        if not reply.ended:
            reply.feed(filler * (65536 // len(filler)))
    assert reply.ended
    assert reply.error
    assert len(reply.pending) <= MAX_EVENT_BYTES


def mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        odd = [b"\n", b"\r", b"null", b"-1", b"[" * 2000, b"1e999", b"\xff", b"\\ud800", b"9" * 30]
        source = chance.randrange(len(data) + 1)
        patch = chance.choice([b"", chance.randbytes(2), data[source : source + 40], *odd])
        data[at : at + chance.choice([0, 1, 1, 10])] = patch
    return bytes(data)


@pytest.mark.parametrize("rounds", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_mutated_responses_end_cleanly(rounds):
    chance = random.Random(0)
    bodies = [body for body, _ in BODIES.values()]
    for _ in range(rounds):
        body = chance.choice(bodies)
        whole = response(mutate(body, chance))
        whole = mutate(whole, chance) if chance.random() < 0.3 else whole
        reply = read(split(whole, [chance.randrange(len(whole) + 1) for _ in range(3)]))
        assert reply.failure(must_fill=True) or reply.output_tokens >= 3
        assert len(reply.pending) <= len(whole) + 3
