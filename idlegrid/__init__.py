"""What the four Idlegrid programs share."""

__version__ = "0.1.0"
