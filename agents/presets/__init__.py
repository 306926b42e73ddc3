"""The settings that are tuned for particular envs."""
