"""Saves and finds other tools' results in results/imports/."""

from servemake.formats.imports import ImportedFile
from servemake.store import files
from servemake.store.layout import Layout


def save_import(layout: Layout, imported: ImportedFile) -> None:
    files.save(layout.imports / f"{imported.digest}.json", imported)


def earlier_import(layout: Layout, digest: str) -> ImportedFile | None:
    try:
        return files.load(layout.imports / f"{digest}.json", ImportedFile)
    except (FileNotFoundError, files.DamagedFile):
        return None
