"""Inspects and manages a cluster."""

from adminclient.client import Admin

__all__ = ["Admin"]
