"""The files that agents read and write. Opening one never runs code from it."""
