"""Models that score options and write values, in this process or on a server."""
