"""Takes a site file's credentials out of an order, which is written to disk."""

from msgspec.structs import replace

from servemake.launch.order import Order
from servemake.planning.placeholders import fill
from servemake.planning.plan import Process
from servemake.recipes.secrets import take_secrets


def without_site_secrets(order: Order, secrets: dict[str, str]) -> Order:
    """Adds them to `secrets`, which reach the job through the environment."""
    site, preamble = order.site, order.site.default_bash_preamble
    options, masked = list(site.runtime_options), [preamble]
    take_secrets([options, masked], secrets)
    stand_in = preamble
    if masked != [preamble]:
        # Only the shell knows how the secret is quoted, so the whole text travels as one.
        secrets["SITE_PREAMBLE"] = preamble
        stand_in = fill('eval "{secret:SITE_PREAMBLE}"')

    def cleaned(process: Process) -> Process:
        return replace(process, preamble=process.preamble.replace(preamble, stand_in, 1))

    plan = order.plan
    return replace(
        order,
        plan=replace(plan, processes=tuple(map(cleaned, plan.processes)), client=None),
        tasks=tuple(replace(t, client=t.client and cleaned(t.client)) for t in order.tasks),
        site=replace(
            site,
            default_bash_preamble=stand_in,
            runtime_options=[fill(option) for option in options],
            recipe_defaults={},
        ),
    )
