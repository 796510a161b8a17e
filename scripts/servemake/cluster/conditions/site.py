"""Describes the site settings that reach a deployment's processes."""

from servemake.formats.keys import content_key
from servemake.formats.results import Conditions
from servemake.masking.secrets import hide_secrets
from servemake.planning.identity.key_settings import without_bookkeeping
from servemake.recipes.schema.site import Runtime, Site

UNSET = "(unset)"


def site_conditions(site: Site, runtime: Runtime) -> tuple[Conditions, Conditions]:
    """Returns the conditions of every deployment, and those of one that runs in containers."""
    general = {
        "site default_sbatch_directives": _digest(
            without_bookkeeping(site.default_sbatch_directives)
        ),
        "site network_interface": site.network_interface or UNSET,
        "site fabric_subnet": _digest(site.fabric_subnet),
        "site visible_devices_env": site.visible_devices_env or UNSET,
        "site use_exclusive_sbatch_directive": str(site.use_exclusive_sbatch_directive).lower(),
        "site use_segment_sbatch_directive": str(site.use_segment_sbatch_directive).lower(),
    }
    contained = {
        "runtime": runtime,
        "site runtime_options": _digest(hide_secrets(" ".join(site.runtime_options), "")),
        "site default_mounts": _digest(site.default_mounts),
    }
    return general, contained


def _digest(value: object) -> str:
    """These settings may name paths and addresses, and results are published."""
    return f"#{content_key(value)[:8]}" if value else UNSET
