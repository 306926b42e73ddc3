"""Checks that code written for the last release, and runs stored by any release, keep working."""
