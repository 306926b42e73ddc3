"""Runs batches of envs in workers, and watches and replaces those workers.

`VecEnv` talks to the `WorkerPool` in `pool.py`. The pool reaches its workers through a `Transport`, from `local.py`,
`process/` or `ray/`. Inside every worker, a `Runner` executes the commands that `protocol.py` defines.
"""
