"""Tells which conditions a job would find now, as far as the login node can see."""

from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from servemake.cluster.conditions.endpoints import address_of, observe_endpoint
from servemake.cluster.conditions.inspection import Inspector, host_marks
from servemake.cluster.conditions.site import UNSET, site_conditions
from servemake.cluster.launchers.choice import launcher_named
from servemake.errors import ServemakeError
from servemake.formats.results import Conditions, JobRecord, Provenance
from servemake.recipes.schema.endpoint import EndpointSpec
from servemake.recipes.schema.site import Site
from servemake.store.cache import Cache
from servemake.study.catalog import Variant


class LoginView:
    def __init__(self, site: Site, digests: Cache[str], *, has_site_file: bool) -> None:
        self._site, self._digests, self._has_site_file = site, digests, has_site_file
        self._inspector, self._ask_endpoint = cache(self._new_inspector), cache(_ask_endpoint)
        self._site_conditions = cache(lambda runtime: site_conditions(site, runtime))

    def for_new_job(self, variant: Variant, launcher: str) -> Provenance:
        return self._look(variant, launcher, "", knows_site=True)

    def since(self, variant: Variant, jobs: list[JobRecord]) -> Provenance:
        """Looks where the last of these jobs ran, whichever profile this call has."""
        # Looking reads weights and may ask a daemon, so it needs something to compare with.
        if not any(job.provenance.conditions for job in jobs):
            return Provenance()
        last = {k: v for job in jobs for k, v in job.provenance.circumstances.items()}
        launcher = last.get("launcher", "ssh" if self._site.hosts else "local")
        # A reader of a clone lacks the site file, which git ignores.
        return self._look(variant, launcher, last.get("hosts", ""), knows_site=self._has_site_file)

    def harness(self, variant: Variant) -> Conditions:
        scripts, mounts = variant.references.harness_files, variant.references.mounts
        return self._inspector("local", "").harness(scripts, mounts) if scripts else {}

    def _look(self, variant: Variant, launcher: str, hosts: str, *, knows_site: bool) -> Provenance:
        if variant.deployment.is_endpoint:
            return self._ask_endpoint(variant.references.remote)
        seen = self._inspector(launcher, hosts).provenance(variant.references)
        runtime = self._site.runtime or launcher_named(launcher, self._site).default_runtime
        general, contained = self._site_conditions(runtime) if knows_site else ({}, {})
        circumstances = {"launcher": launcher, "partition": variant.partition or "(default)"}
        if knows_site:
            circumstances["site hosts"] = " ".join(host_marks(self._site.hosts)) or UNSET
        if variant.references.image or variant.deployment.simulated:
            general = general | contained
        else:
            circumstances |= contained
        return replace(seen, inputs=seen.inputs | general, circumstances=circumstances)

    def _new_inspector(self, name: str, marks: str) -> Inspector:
        site = self._site
        launcher = launcher_named(name, site)
        hosts = [host for mark, host in host_marks(site.hosts).items() if mark in marks.split()]
        try:
            files = launcher.files(hosts or site.hosts[:1], self._digests)
        except ServemakeError:  # a host that is down makes nothing stale
            files = []
        return Inspector(site, launcher, site.runtime or launcher.default_runtime, files)


def _ask_endpoint(remote: EndpointSpec | None) -> Provenance:
    """An endpoint that is down makes nothing stale, and neither does a URL that is not given."""
    seen = Provenance()
    if remote:
        with suppress(ServemakeError):
            seen = Provenance(inputs=address_of(remote))
            seen = observe_endpoint(remote)
    return seen
