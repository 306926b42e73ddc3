"""A deprecated name for `parenv.envs.traffic`, of which only `endings` is kept."""
