"""Training that never waits for the host: fixed shapes, CUDA graphs, and statistics that stay on the device."""
