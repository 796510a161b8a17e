"""Finds the folder that holds the Snakefile, rules, profiles and pinned environments."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package; in a checkout they lie at the top.
WORKFLOW = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
CONFIG_FILE = Path("config/config.yaml")  # in a study
