"""Reads the settings by which a recipe tells its job how long to wait, and what to trust."""

import re

from servemake.planning.context import PlanContext
from servemake.planning.flags import dashed, flag, is_on
from servemake.planning.plan import LogRules, Process

STEP_TIMEOUT_FLAG = "watchdog-timeout"  # SGLang's
STEP_TIMEOUT_VARIABLE = "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"
LONGEST_STEP_S = 3600  # many recipes write days, only to switch the engine's watchdog off


def log_rules(context: PlanContext) -> LogRules:
    asked = context.spec.health_check
    for pattern in asked.extra_fatal_log_patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            cause = f"`{pattern}` is not a regular expression: {error}."
            raise context.recipe.error(cause, "health_check", "extra_fatal_log_patterns") from None
    return LogRules(
        known_lines_count=asked.fatal_log_markers,
        fatal_patterns=tuple(asked.extra_fatal_log_patterns),
    )


def step_timeout_s(context: PlanContext) -> int:
    recipe, values = context.recipe, []
    for name, role in recipe.roles.items():
        values.append(flag(recipe.flags_of(name), STEP_TIMEOUT_FLAG))
        values.append((role.env | context.spec.environment).get(STEP_TIMEOUT_VARIABLE))
    numbers = (float(str(value)) for value in values if re.fullmatch(r"\d+\.?\d*", str(value)))
    return int(min(max(numbers, default=0), LONGEST_STEP_S))


def trusts_remote_code(context: PlanContext, workers: list[Process]) -> bool:
    """A recipe that lets its engine run the model's code lets the load client run it too."""
    recipe, name = context.recipe, "trust-remote-code"
    in_flags = any(is_on(recipe.flags_of(role), name) for role in recipe.roles)
    in_command = any(word.startswith("--t") and dashed(word) == name for word in workers[0].argv)
    return context.site.trust_remote_code or in_flags or in_command
