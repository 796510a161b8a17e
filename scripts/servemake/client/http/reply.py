"""Parses one streamed HTTP response, however it is split, and counts its tokens."""

import re

import httptools
import msgspec
from msgspec import Struct

MAX_EVENT_BYTES = 1 << 20
ABORTED = ("abort", "error", "cancelled")  # finish reasons
_MAX_REFUSAL_BYTES = 2000
_SLACK_TOKENS = 8  # a speculative step may pass max_tokens, and a parser may split a token
_SMALLEST_GUESSED_BUNDLE = 3  # one long token has as many characters as two
_DATA = re.compile(rb"\ndata:(.*)")
_DONE = re.compile(rb"\ndata: ?\[DONE\]")
_ERROR_FIELD = re.compile(rb"\n(?:event: ?error\b|error:)")


class Delta(Struct, gc=False):
    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[msgspec.Raw] | None = None


class _Choice(Struct, gc=False):
    text: str | None = None
    delta: Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: object = None
    message: object = None


_decode_events = msgspec.json.Decoder(_Event).decode_lines


class _Framing:
    """The callbacks of httptools. Body pieces go to a list without a Python call each."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.status = 0
        self.complete = False
        self.keep_alive = False
        self.parser = httptools.HttpResponseParser(self)

    def on_headers_complete(self) -> None:
        if not self.complete:
            self.status = self.parser.get_status_code()
            self.keep_alive = self.parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.complete = self.status >= 200


class Reply:
    def __init__(self, asked_tokens: int, *, keep_text: bool = False) -> None:
        self.asked_tokens = asked_tokens
        self.events = 0  # those that carry tokens
        self.blanks = 0  # those of them without text
        self.characters = 0
        self.texts: list[str] | None = [] if keep_text else None
        self.prompt_tokens: int | None = None
        self.completion_tokens: int | None = None
        self.cached_tokens: int | None = None
        self._first_characters = 0  # of the first event with text
        self._counted_at_first = 0  # the running usage of the first event, if it has one
        self._is_chat = False
        self.finish_reason: str | None = None
        self.error: str | None = None
        self.saw_done = False
        self.ended = False
        self.pending = b"\n"  # an unfinished event, after the line end that came before it
        self._bytes_without_body = 0
        self._framing = _Framing()

    @property
    def output_tokens(self) -> int:
        if self.completion_tokens is not None:
            return self.completion_tokens
        return max(self.events - self.blanks, min(self.events, self.asked_tokens))

    @property
    def blanks_were_tokens(self) -> bool:
        """An event without text may be a heartbeat. It was a token if the counts show that."""
        if self._counted_at_first or self.events == self.output_tokens:
            return True
        return not self.characters and not self._is_chat

    @property
    def first_event_tokens(self) -> int:
        """These tokens had been made when TTFT ended, so TPOT does not count them."""
        tokens = self.output_tokens
        events = self.events if self.blanks_were_tokens else self.events - self.blanks
        if events <= 1 and (not self.blanks or not self.characters):
            return tokens
        if 0 < self._counted_at_first < tokens:
            return self._counted_at_first
        if not self.characters:
            return 1
        share = min(self._first_characters / self.characters, 1 / max(events - 1, 1))
        guess = round(tokens * share)
        # Most engines send the first token alone, however many the later events carry.
        return guess if guess >= max(_SMALLEST_GUESSED_BUNDLE, tokens / events / 2) else 1

    @property
    def reusable(self) -> bool:
        return self._framing.complete and self._framing.keep_alive and not self.error

    def feed(self, data: bytes) -> None:
        framing = self._framing
        malformed = None
        try:
            framing.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            malformed = None if framing.complete else f"the response is not HTTP: {error}"
        if framing.pieces:
            self._bytes_without_body = 0
            self._take(b"".join(framing.pieces))
            framing.pieces.clear()
        else:
            self._bytes_without_body += len(data)
            if self._bytes_without_body > MAX_EVENT_BYTES:
                self.fail("the response's headers do not end")
        if malformed:
            self.fail(malformed)
        elif framing.complete:
            self.end()

    def end(self) -> None:
        """Tells the reply that no more bytes will come."""
        if self.ended:
            return
        if self._framing.status not in (0, 200):
            self._refuse()
        elif self._framing.complete or _DONE.search(self.pending):
            self._take_last_event()
        finished = self._framing.complete or not self._framing.keep_alive
        if not (self.saw_done or (finished and self.finish_reason)):
            streamed = self.events or not self._framing.complete
            self.fail("the stream was cut" if streamed else "the response is not an event stream")
        self.ended = True

    def fail(self, cause: str) -> None:
        self.error = self.error or cause
        self.ended = True

    def failure(self, *, must_fill: bool) -> str | None:
        """Returns why this reply did not deliver what was asked."""
        if self.error:
            return self.error
        if not self.events or self.output_tokens <= 0:
            return "the stream held no tokens"
        tokens, asked = self.output_tokens, self.asked_tokens
        if self.completion_tokens is None and tokens != asked:
            return "the server sent no usage, and not one event for each token asked for"
        if tokens > asked + _SLACK_TOKENS:
            return "the server counted more tokens than max_tokens allows"
        if tokens < asked and self.events - self.blanks > tokens + _SLACK_TOKENS:
            return "the server counted fewer tokens than it sent events"
        if must_fill and tokens < asked:
            return f"the output was short of the length asked for ({self.finish_reason})"
        return None

    def _take_last_event(self) -> None:
        """Only the last event may lack its blank line. An earlier one could not have been timed."""
        allowed = self.events + (1 if self._framing.complete else 0)
        self._take(b"\n\n")
        if self.events > allowed:
            self.fail("the events are not separated by blank lines")

    def _refuse(self) -> None:
        body = self.pending[:_MAX_REFUSAL_BYTES].decode(errors="replace").strip()
        if 300 <= self._framing.status < 400:
            body = "a redirect, which is not followed"
        self.fail(f"HTTP {self._framing.status}: {body}")

    def _take(self, body: bytes) -> None:
        text = self.pending + body
        if self._framing.status != 200:
            self.pending = text[:_MAX_REFUSAL_BYTES]
            if len(text) > _MAX_REFUSAL_BYTES:
                self._refuse()
            return
        if self.saw_done:
            return
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n")
        boundary = text.rfind(b"\n\n") + 1
        self.pending = text[boundary:]
        if boundary:
            self._read_events(text[:boundary])
        if len(self.pending) > MAX_EVENT_BYTES:
            self.pending = b"\n"
            self.fail("an event is larger than 1 MB")

    def _read_events(self, block: bytes) -> None:
        if b"[DONE]" in block and (done := _DONE.search(block)):
            block, self.saw_done = block[: done.start()], True
        complaint = None
        if b"error" in block and (field := _ERROR_FIELD.search(block)):
            start = block.rfind(b"\n\n", 0, field.start() + 1) + 1
            block, complaint = block[:start], block[start:].strip().partition(b"\n\n")[0]
        try:
            self._count(_decode_events(b"\n".join(_DATA.findall(block))))
        except (ValueError, RecursionError) as error:
            self.fail(f"an event is malformed: {error}")
        if complaint:
            self.fail(f"error event: {complaint.decode(errors='replace')}")
        if self.events > 4 * self.asked_tokens + 1000:
            self.fail("the server does not stop at max_tokens")

    def _count(self, events: list[_Event]) -> None:
        for event in events:
            if event.error or (event.message and not event.choices):
                self.fail(f"error event: {_message(event.error or event.message)}")
                return
            if event.choices:
                choice = event.choices[0]
                delta = choice.delta
                text = (
                    choice.text or delta.content or delta.reasoning_content or delta.reasoning
                    if delta
                    else choice.text
                )
                if text:
                    self.events += 1
                    if not self.characters:
                        self._first_characters = len(text)
                    self.characters += len(text)
                    if self.texts is not None:
                        self.texts.append(text)
                elif self._holds_unprintable_token(choice, event.usage):
                    self.events += 1
                    self.blanks += 1
                    self._is_chat = delta is not None and not delta.tool_calls
                if choice.finish_reason:
                    self._finish(choice.finish_reason)
            if event.usage:
                self._take_usage(event.usage, is_running=bool(event.choices))

    def _take_usage(self, usage: Usage, *, is_running: bool) -> None:
        if usage.completion_tokens is None:
            return
        if is_running and self.events == 1 and not self.finish_reason:
            self._counted_at_first = self._counted_at_first or usage.completion_tokens
        self.prompt_tokens, self.completion_tokens = usage.prompt_tokens, usage.completion_tokens
        if usage.prompt_tokens_details:
            self.cached_tokens = usage.prompt_tokens_details.cached_tokens

    def _holds_unprintable_token(self, choice: _Choice, usage: Usage | None) -> bool:
        """Special tokens and parts of a character arrive as empty text."""
        if usage and usage.completion_tokens == (self.completion_tokens or 0):
            return False
        if self.events >= self.asked_tokens or self.finish_reason:
            return False
        if (delta := choice.delta) is None:
            return True
        # Chat endpoints drop the events of such tokens, so the last event stands for them.
        if delta.tool_calls or choice.finish_reason:
            return True
        return delta.content == "" and bool(self.events or not delta.role)

    def _finish(self, reason: str) -> None:
        self.finish_reason = reason
        if reason in ABORTED:
            self.fail(f"the server ended the request ({reason})")


def _message(error: object) -> object:
    return error.get("message", error) if isinstance(error, dict) else error
