"""Inspects and manages a cluster."""
