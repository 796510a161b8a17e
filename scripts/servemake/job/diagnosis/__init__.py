"""Notices that a job must end, and says why."""
