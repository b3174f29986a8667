"""Submits jobs and collects their results."""
