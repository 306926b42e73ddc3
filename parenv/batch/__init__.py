"""Defines the batch: a set of worlds that advance together, and write their results into preallocated rows."""
