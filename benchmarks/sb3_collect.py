"""How fast Stable-Baselines3's own PPO collects CartPole rollouts, with its own vector envs and with parenv's."""

from functools import partial

from benchmarks.harness import Contender, Stepper, hardware, race, report

ENVS, STEPS = 64, 32
NAMES = ["its SubprocVecEnv", "its DummyVecEnv", "parenv.sb3", "with caller_steps"]


def contender(name: str, threads: int | None) -> Contender:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, vec_env

    import parenv.sb3

    if threads is not None:
        torch.set_num_threads(threads)
    # Forking steps as fast as its default, and saves each of its workers from importing torch.
    cls, options = {
        "its SubprocVecEnv": (vec_env.SubprocVecEnv, {"start_method": "fork"}),
        "its DummyVecEnv": (vec_env.DummyVecEnv, {}),
        "parenv.sb3": (parenv.sb3.SubprocVecEnv, {}),
        "with caller_steps": (parenv.sb3.SubprocVecEnv, {"caller_steps": True}),
    }[name]
    envs = env_util.make_vec_env("CartPole-v1", ENVS, seed=0, vec_env_cls=cls, vec_env_kwargs=options)
    model = PPO("MlpPolicy", envs, n_steps=STEPS, seed=0, device="cpu")
    _, callback = model._setup_learn(10**9)

    def collect() -> int:
        model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
        return ENVS * STEPS

    return Stepper(collect, envs.close)


if __name__ == "__main__":
    print(hardware())
    for threads in (None, 1):
        rates = race({name: partial(contender, name, threads) for name in NAMES}, 11, 0.5)
        report(f"PPO's collection, {ENVS} envs, torch threads: {threads or 'default'}", rates, *NAMES[:2])
