"""Makes random text of an exact token count, by cutting it from a pool of words."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

# Starts every prompt: templates trim a leading space, which would change the first token.
OPENING = "This"
UNIQUE_WORDS = 8
_WORD_CHARACTERS = 4  # with the space; about the mean of English tokens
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


class Text:
    def __init__(self, words: tuple[str, ...], salt: str) -> None:
        self._words = words
        self._pool = _pool(words)
        self._salt = int.from_bytes(hashlib.blake2b(salt.encode(), digest_size=16).digest())

    def passage(self, number: int, words: int) -> str:
        """Passages of different number or salt differ within their first words."""
        digits = self._salt + number
        position = digits * 2654435761 % _POOL_WORDS * _WORD_CHARACTERS
        pieces = []
        for _ in range(min(words, UNIQUE_WORDS)):
            digits, digit = divmod(digits, len(self._words))
            pieces.append(f" {self._words[digit]}")
        missing = (words - len(pieces)) * _WORD_CHARACTERS
        while missing > 0:
            pieces.append(self._pool[position : position + missing])
            position, missing = 0, missing - len(pieces[-1])
        return "".join(pieces)


@cache
def _pool(words: tuple[str, ...]) -> str:
    spaced = np.array([f" {word}" for word in words], f"S{_WORD_CHARACTERS}")
    return (
        spaced[np.random.default_rng(0).integers(len(words), size=_POOL_WORDS)].tobytes().decode()
    )
