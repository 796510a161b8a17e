"""Makes random text of an exact token count, by cutting it from a pool of text."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

# Starts every prompt: templates trim a leading space, which would change the first token.
OPENING = "This"
UNIQUE_WORDS = 8
_POOL_WORDS = 1 << 20
_FEWEST_TOKENS_PER_WORD = 0.25  # below it, the server truncates or miscounts

# Single tokens in every vocabulary that has whole English words.
COMMON_WORDS = tuple(
    """act add age ago air all and any are arm art ask bad bag bar bed big bit box boy bus but buy
    can car cut day did die dog dry due end eye far few fit fly for fun gas get got gun had has her
    him his hit hot how ice its job key law lay led leg let lot low man map may men met mix net new
    nor not now off oil old one our out own pay per put ran raw red run sat saw say sea see set she
    sit six sky son sun tax ten the too top try two use via war was way web who why win won yes yet
    you""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Scale:
    """A prompt of OPENING and n words has `base + n * tokens_per_word` tokens."""

    base: float = 1
    tokens_per_word: float = 1

    def words(self, tokens: int) -> int:
        return max(0, round((tokens - self.base) / self.tokens_per_word))


def fit_scale(count: Callable[[int], int | None], words: int, *, verified: bool) -> Scale | None:
    """Finds the scale from `count`, the tokens of a prompt of so many words."""
    if (long := count(words)) is None:
        return None
    if verified or long == words + 1:
        return Scale(max(1, long - words))
    fewer = words // 8
    if (short := count(fewer)) is None:
        return None
    tokens_per_word = (long - short) / (words - fewer)
    if tokens_per_word < _FEWEST_TOKENS_PER_WORD:
        return None
    return Scale(short - fewer * tokens_per_word, tokens_per_word)


@dataclass(frozen=True, eq=False)
class Pool:
    """A long text of chunks. Each starts with a space, so a cut between two changes no token."""

    words: Sequence[str]  # chunks of one token
    text: str
    characters: Sequence[int]  # before each chunk, and at the end
    tokens: Sequence[int]


@cache
def common_pool() -> Pool:
    """Serves where there is no tokenizer."""
    words = [f" {word}" for word in COMMON_WORDS]
    drawn = np.array(words, "S4")[np.random.default_rng(0).integers(len(words), size=_POOL_WORDS)]
    ends = range(_POOL_WORDS + 1)
    return Pool(words, drawn.tobytes().decode(), range(0, 4 * len(ends), 4), ends)


class Text:
    def __init__(self, pool: Pool, salt: str) -> None:
        self._pool = pool
        self._salt = int.from_bytes(hashlib.blake2b(salt.encode(), digest_size=16).digest())

    def passage(self, number: int, tokens: int) -> str:
        """Passages of different number or salt differ within their first words."""
        pool = self._pool
        digits = self._salt + number
        chunks, words = len(pool.tokens) - 1, pool.words
        start = digits * 2654435761 % chunks
        pieces, previous = [], 0
        for _ in range(min(tokens, UNIQUE_WORDS)):
            digits, digit = divmod(digits, len(words))
            previous = (31 * previous + digit) % len(words)  # so that every word differs
            pieces.append(words[previous])
        missing = tokens - len(pieces)
        while missing > 0:
            end = bisect_right(pool.tokens, pool.tokens[start] + missing, start) - 1
            pieces.append(pool.text[pool.characters[start] : pool.characters[end]])
            missing -= pool.tokens[end] - pool.tokens[start]
            if end < chunks:  # the next chunk is too long
                pieces += (words[(end + place) % len(words)] for place in range(missing))
                break
            start = 0
        return "".join(pieces)
