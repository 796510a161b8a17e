"""The study in the working directory."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.models import find_model, image_digest, model_revision
from servemake.cluster.launch import AnyLauncher
from servemake.cluster.launchers.local import Local
from servemake.cluster.launchers.slurm import Slurm
from servemake.cluster.launchers.ssh import Ssh
from servemake.errors import InputError
from servemake.formats.keys import point_key
from servemake.formats.results import Provenance, RecipeRecord
from servemake.recipes.schema.site import Runtime, Site
from servemake.recipes.site_file import default_site_file, read_site
from servemake.store import recipe_paths
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout
from servemake.study.additions import Additions
from servemake.study.attempts import AttemptIndex
from servemake.study.catalog import Catalog, Variant
from servemake.study.settings import Settings, read_settings
from servemake.study.staleness import Staleness, assess


class Study:
    def __init__(
        self, settings: Settings, launcher: str | None = None, *, profile: bool = False
    ) -> None:
        self.settings = settings
        root = Path("results/rehearsal" if settings.rehearse else "results")
        self.layout = Layout(root / "profiles" if profile else root)
        self.site_file = default_site_file()
        if settings.site:
            self.site_file = Path(settings.site).expanduser()
        self.site, self.unused_site_keys = (
            read_site(self.site_file) if self.site_file else (Site(), [])
        )
        self.launcher: AnyLauncher = Slurm() if launcher == "srun" else Local()
        if launcher == "ssh" or (not launcher and self.site.hosts):
            self.launcher = Ssh(hosts=tuple(self.site.hosts), options=tuple(self.site.ssh_options))
        self.catalog = Catalog(
            self.layout.work,
            self.site,
            rehearse=settings.rehearse,
            additions=Additions.of(settings, profile=profile),
        )
        self._inventory: Inventory | None = None
        self._inspect = cache(self._inspected)

    @property
    def runtime(self) -> Runtime:
        return self.site.runtime or self.launcher.default_runtime

    @cached_property
    def ledger(self) -> AttemptIndex:
        return AttemptIndex(self.layout, self.settings.max_failed_fraction)

    @cached_property
    def records(self) -> dict[str, list[RecipeRecord]]:
        """Each launched version of each recipe, oldest first."""
        found = [record for h in self.ledger.histories.values() for record in h.recipes]
        by_selector = defaultdict(list)
        for record in sorted(found, key=lambda record: record.recorded_at):
            by_selector[recipe_paths.reveal(self.layout, record.selector)].append(record)
        return dict(by_selector)

    def read_store_again(self) -> None:
        self._inventory = None
        for name in ("ledger", "records"):
            self.__dict__.pop(name, None)

    def measured_versions(self, selector: str) -> list[RecipeRecord]:
        def is_measured(record: RecipeRecord) -> bool:
            key = record.deployment.key
            stored = self.ledger.histories[key].attempts
            return any(point_key(key, point) in stored for point in record.points)

        return list(filter(is_measured, self.records.get(selector, [])))

    def staleness(self, variant: Variant) -> Staleness:
        earlier = self.measured_versions(variant.selector)
        # Inspecting reads weights and may ask a daemon, so it waits for something to compare with.
        jobs = self.ledger.histories[variant.deployment.key].jobs
        was_resolved = any(j.provenance.image_digest or j.provenance.model_revision for j in jobs)
        now = self.provenance(variant) if was_resolved else Provenance()
        return assess(variant, now, earlier[-1] if earlier else None, self.ledger)

    def provenance(self, variant: Variant) -> Provenance:
        """What the recipe's references resolve to, as far as this machine can tell."""
        if not self.launcher.shares_files:
            return Provenance()
        revision = variant.deployment.settings.get("model revision")
        return self._inspect(variant.model_path, revision, variant.image)

    def inventory(self) -> Inventory:
        from servemake.study.inventory import take_inventory

        self._inventory = self._inventory or take_inventory(self)
        return self._inventory

    def save_caches(self) -> None:
        self.catalog.save()
        self.ledger.save()

    def _inspected(self, model_path: str, revision: str | None, image: str | None) -> Provenance:
        digest = found_revision = None
        with suppress(OSError, InputError):
            model = find_model(model_path, revision, self.site, Disk())
            found_revision = model_revision(model) if model else None
        with suppress(OSError):
            runs_here = self.launcher.is_local
            if image:
                digest = image_digest(image, self.runtime, self.site, runs_here=runs_here)
        return Provenance(image_digest=digest, model_revision=found_revision)


def open_study(overrides: Mapping[str, Any] | None = None) -> Study:
    return Study(read_settings(overrides or {}))
