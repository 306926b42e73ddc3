"""2048, registered as "parenv/2048-v0"."""
