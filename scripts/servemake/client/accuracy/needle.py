"""Hides a fresh number in a prompt of an exact length, and asks the model for it."""

import secrets
import time

from servemake.client.endpoint import Endpoint
from servemake.client.http.single_request import ask
from servemake.client.prompts.tokenizer import read_vocabulary
from servemake.errors import EndpointError
from servemake.formats.points import Needle
from servemake.formats.records import NeedleRecords

HAY = " The river runs past the old mill. Birds sing in the trees. The day is warm."
PAD = " so"
_SAMPLE = 4  # pieces of hay or padding that are counted; even the shortest cell has room for them
_TOKENS_PER_TIMEOUT = 50_000


def run_needle(endpoint: Endpoint, point: Needle, timeout_s: float) -> NeedleRecords:
    time.sleep(point.pause_s)
    records = NeedleRecords(needle=str(100_000 + secrets.randbelow(900_000)))
    # The opening differs between cells, so that no prefix cache stands in for a prefill.
    opening = f"Report {secrets.token_hex(4)}."

    def write(hay: int, pad: int) -> str:
        before = round(hay * point.depth / 100)
        ending = "" if point.chat else "\nAnswer: The secret number is"
        return (
            f"{opening} A secret number is hidden in it{PAD * pad}.{HAY * before}"
            f" The secret number is {records.needle}. Remember it.{HAY * (hay - before)}"
            f"\nQuestion: What is the secret number?{ending}"
        )

    def count(text: str) -> int:
        answer = ask(endpoint, text, 1, timeout_s, chat=point.chat)
        if answer.error:
            raise EndpointError(answer.error)
        if answer.prompt_tokens:
            return answer.prompt_tokens
        if vocabulary := read_vocabulary(endpoint.tokenizer):
            return vocabulary.count(text)
        raise EndpointError("the server counts no tokens, and there is no tokenizer")

    try:
        least = count(write(1, 0))
        per_hay = max(1, (count(write(1 + _SAMPLE, 0)) - least) / _SAMPLE)
        per_pad = max(1, (count(write(1, _SAMPLE)) - least) / _SAMPLE)
    except EndpointError as error:
        records.error = str(error)
        return records
    hay, rest = divmod(max(point.length - least, 0), per_hay)
    prompt = write(1 + int(hay), round(rest / per_pad))
    allowed_s = timeout_s * (1 + point.length // _TOKENS_PER_TIMEOUT)
    started = time.monotonic()
    answer = ask(endpoint, prompt, point.answer_tokens, allowed_s, chat=point.chat)
    records.duration_s = round(time.monotonic() - started, 3)
    records.answer, records.error = answer.text, answer.error
    records.prompt_tokens = answer.prompt_tokens
    return records
