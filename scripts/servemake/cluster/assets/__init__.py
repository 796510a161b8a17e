"""Finds the models, images and files that a plan names, before the job is queued."""
