"""Presents a study's result as a terminal summary, an HTML report and a dashboard note."""
