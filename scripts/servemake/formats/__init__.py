"""Defines the types that results/ stores. They import nothing else of servemake."""
