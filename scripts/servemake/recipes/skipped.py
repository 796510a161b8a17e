from servemake.errors import InputError


class Skipped(InputError):
    """Something that cannot be measured here, though nobody made a mistake."""
