"""Takes a site file's credentials out of a job spec, which is written to disk."""

from msgspec.structs import replace

from servemake.cluster.job_spec import JobSpec
from servemake.planning.placeholders import fill
from servemake.planning.plan import Process
from servemake.recipes.secrets import take_secrets


def without_site_secrets(spec: JobSpec, secrets: dict[str, str]) -> JobSpec:
    """Adds the credentials to `secrets`, which reach the job through the environment."""
    site, preamble = spec.launch.site, spec.launch.site.default_bash_preamble
    options, masked = list(site.runtime_options), [preamble]
    take_secrets([options, masked], secrets)
    stand_in = preamble
    if masked != [preamble]:
        # Only the shell knows how the secret is quoted, so the whole text travels as one.
        secrets["SITE_PREAMBLE"] = preamble
        stand_in = fill('eval "{secret:SITE_PREAMBLE}"')

    def cleaned(process: Process) -> Process:
        return replace(process, preamble=process.preamble.replace(preamble, stand_in, 1))

    plan = spec.launch.plan
    launch = replace(
        spec.launch,
        plan=replace(plan, processes=tuple(map(cleaned, plan.processes)), client=None),
        clients=tuple(map(cleaned, spec.launch.clients)),
        site=replace(
            site,
            default_bash_preamble=stand_in,
            runtime_options=[fill(option) for option in options],
            recipe_defaults={},
        ),
    )
    tasks = tuple(replace(t, client=t.client and cleaned(t.client)) for t in spec.measuring.tasks)
    return replace(spec, launch=launch, measuring=replace(spec.measuring, tasks=tasks))
