"""Turns the tables into plots, the HTML report and exports."""
