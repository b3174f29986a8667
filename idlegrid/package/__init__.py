"""The package format: what an owner writes, and the canonical zip that travels."""
