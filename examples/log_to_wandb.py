"""Send a run's metrics to Weights & Biases. It needs `pip install wandb`; with WANDB_MODE=offline, no account."""

import wandb

import parenv
from parenv.agents import PPO, Run, RunFlags


def main(flags: RunFlags) -> None:
    with parenv.make_vec("CartPole-v1", 32) as envs:
        agent = PPO(envs, seed=flags.seed, device=flags.device)
        out = flags.folder("CartPole-v1")
        out.mkdir(parents=True, exist_ok=True)
        with wandb.init(project="parenv", name=out.name, dir=out, config=agent.config.to_dict()) as logger:
            # A record is one line of metrics.jsonl, as a dictionary.
            Run(agent, flags.run_config, out, on_record=lambda record: logger.log(record, step=record["steps"])).train()


if __name__ == "__main__":
    RunFlags.run_script(main, __doc__)
