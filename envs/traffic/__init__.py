"""What a car senses, where it is heading and what it earns, by MetaDrive's definitions, as rules over flat arrays.

Nothing here imports MetaDrive or moves a car. Lengths are in metres, angles in radians and anticlockwise from +x.
"""
