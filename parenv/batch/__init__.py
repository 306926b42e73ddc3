"""The batch: a group of worlds that advance together, writing into preallocated rows."""
