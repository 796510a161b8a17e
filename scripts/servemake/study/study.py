"""Opens the study in the working directory: its settings, site, recipes and results folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from servemake.cluster.containers.registry import followed
from servemake.formats.results import Measurement
from servemake.recipes.paths import with_home
from servemake.recipes.schema.site import Site
from servemake.recipes.site_file import default_site_file, read_site
from servemake.store.attempts import AttemptIndex
from servemake.store.cache import Cache
from servemake.store.layout import Layout
from servemake.study.additions import Additions
from servemake.study.catalog import Catalog
from servemake.study.login_view import LoginView
from servemake.study.settings import Settings, read_settings
from servemake.study.snapshot import Snapshot


@dataclass(frozen=True)
class Study:
    settings: Settings
    site: Site
    site_file: Path | None
    unused_site_keys: list[str]
    layout: Layout
    catalog: Catalog
    attempts: AttemptIndex
    digests: Cache[str]

    def snapshot(self) -> Snapshot:
        """Reads the results, models and images as they are now."""
        view = LoginView(self.site, self.digests, has_site_file=self.site_file is not None)
        return Snapshot(self.layout, self.attempts, view)

    def save_caches(self) -> None:
        for cache in (self.catalog, self.attempts, self.digests):
            cache.save()


def open_study(overrides: Mapping[str, Any] | None = None, *, profile: bool = False) -> Study:
    settings = read_settings(overrides or {})
    root = Path("results/rehearsal" if settings.rehearse else "results")
    layout = Layout(root / "profiles" if profile else root)
    site_file = with_home(settings.site) if settings.site else default_site_file()
    site, unused_keys = read_site(site_file) if site_file else (Site(), [])
    additions, allowed = Additions.of(settings, profile=profile), settings.max_failed_fraction
    image = settings.image
    if image and not settings.rehearse:
        image = followed(image, site)
    catalog = Catalog(layout.work, site, rehearse=settings.rehearse, additions=additions)
    return Study(
        settings=settings,
        site=site,
        site_file=site_file,
        unused_site_keys=unused_keys,
        layout=layout,
        catalog=catalog.on_image(image),
        attempts=AttemptIndex(layout, partial(_is_valid, allowed), allowed),
        digests=Cache(layout.work, "digests", str, None),
    )


def _is_valid(max_failed_fraction: float, measurement: Measurement) -> bool:
    from servemake.metrics.kinds import reasons_against

    return not reasons_against(measurement, max_failed_fraction)
