"""Who plays against a policy: frozen policies, a pool of its past checkpoints, and matches between two policies."""
