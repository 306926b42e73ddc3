"""What `drive`, `scenes` and `metadrive` share: the road map, and what a car senses and earns on it.

The definitions are MetaDrive's, written as rules over flat arrays. Nothing here imports MetaDrive or moves a car.
Lengths are in metres, and angles are in radians, anticlockwise from +x.
"""
