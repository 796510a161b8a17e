"""Runs inside a job: starts the deployment, measures it, diagnoses failures and stops it."""
