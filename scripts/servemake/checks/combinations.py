"""Drops the combinations of a sweep, or the candidates of `tune`, that certainly cannot run."""

from collections import Counter
from collections.abc import Sequence

from servemake.checks.checker import check_before_submission
from servemake.checks.settings import CheckSettings
from servemake.errors import Skipped
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site


def impossible_combinations(
    recipes: Sequence[Recipe], site: Site, settings: CheckSettings
) -> tuple[set[str], Skipped | None]:
    """Returns the selectors to drop from the recipes of one file, and a message that counts them.

    If none of them can run, the mistake lies in the recipe, and so none is dropped.
    """
    combinations = [recipe for recipe in recipes if recipe.is_combination]
    findings = check_before_submission(combinations, site, settings)
    blocking = {s: [f for f in found if f.blocks] for s, found in findings.items()}
    first = {selector: found[0] for selector, found in blocking.items() if found}
    if not first or len(first) == len(combinations):
        return set(), None
    counts = Counter(finding.rule for finding in first.values())
    examples = {finding.rule: finding.message for finding in reversed(first.values())}
    reasons = (
        f"{count} by the rule {rule}, such as {examples[rule]}"
        for rule, count in counts.most_common()
    )
    cause = f"{len(first)} of {len(combinations)} combinations cannot run, and are dropped: "
    return set(first), Skipped(cause + " ".join(reasons), combinations[0].path)
