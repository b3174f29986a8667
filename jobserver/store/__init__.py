"""Everything that the server keeps, and all of its SQL."""
