"""A world's agent slots, each of which is a row of the batch."""

from parenv.envs.traffic.records import record_type

EMPTY, WAITING, WRECK, SPAWNED, DRIVING, ENDED = range(6)
"""A slot's status. From `SPAWNED` on, it has an agent: one that is new, that has just acted, or that has just ended."""

SLOT = record_type("slip dive power brakes grip lock", "status number track falling stay")
"""An agent slot and its car. Checkpoints store the fields' names.

`slip` is the car's speed to the left, and `dive` the share of its weight that has shifted forwards. The next four say
how its engine, brakes, tyres and steering lock differ from the model's. `number` is the one in the agent's id, and in a
scene `track` is its log. The car is `falling` to the road for so many substeps, and will `stay` as a wreck for so many
steps.
"""
