"""How fast Stable-Baselines3's own PPO collects CartPole rollouts, with its `SubprocVecEnv` and with parenv's."""

from functools import partial

from benchmarks.harness import Contender, Stepper, hardware, race, report

ENVS, STEPS = 64, 32


def contender(ours: bool) -> Contender:
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, vec_env

    import parenv.sb3

    # Forking steps as fast as its default, and saves each of its workers from importing torch.
    cls, options = (parenv.sb3.SubprocVecEnv, {}) if ours else (vec_env.SubprocVecEnv, {"start_method": "fork"})
    envs = env_util.make_vec_env("CartPole-v1", ENVS, seed=0, vec_env_cls=cls, vec_env_kwargs=options)
    model = PPO("MlpPolicy", envs, n_steps=STEPS, seed=0, device="cpu")
    _, callback = model._setup_learn(10**9)

    def collect() -> int:
        model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
        return ENVS * STEPS

    return Stepper(collect, envs.close)


if __name__ == "__main__":
    print(hardware())
    rates = race({"SB3's": partial(contender, False), "parenv.sb3's": partial(contender, True)}, 11, 0.6)
    report(f"PPO's collection, {ENVS} envs, by SubprocVecEnv", rates, "SB3's")
