"""The raw outcome of each kind of point."""

from msgspec import Struct


class _Records(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


class LoadRecords(_Records, kw_only=True, tag="load"):
    """One entry in each list for each measured request. Times are seconds from the start."""

    sent_s: list[float]
    first_token_s: list[float | None]
    last_token_s: list[float | None]
    prompt_tokens: list[int | None]
    output_tokens: list[int]
    asked_prompt_tokens: list[int]
    asked_output_tokens: list[int]
    errors: list[str | None]


class CommandRecords(_Records, kw_only=True, tag="command"):
    exit_status: int
    duration_s: float
    files: list[str]  # relative to results/


Records = LoadRecords | CommandRecords
