"""Each module gathers the content of a section, which the template of its name lays out."""
