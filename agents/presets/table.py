"""The settings that are tuned for particular envs, by Gymnasium id or PettingZoo name."""

from typing import Any

Table = dict[str, dict[str, Any]]

_BATCHED_DRIVING = {
    "rollout_steps": 16,
    "epochs": 1,  # new samples cost less than a second pass over old ones
    "minibatch_size": 1024,
    "learning_rate": 6e-4,
    "gae_lambda": 0.9,
    "entropy_weight": 0.0,
    "final_noise": 0.12,
    "nearness": 0.1,
    "hidden": (128, 128),
    "activation": "relu",
    "share_trunk": True,
}

PPO_TUNED: Table = {
    "parenv/2048-v0": {
        "rollout_steps": 16,
        "epochs": 1,
        "minibatch_size": 1024,
        "learning_rate": 4e-3,
        "gamma": 0.995,
        "gae_lambda": 0.6,
        "entropy_weight": 0.07,
        "value_weight": 2.0,
        "hidden": (128, 64),
        "activation": "relu",
        "share_trunk": True,
    },
    # The tables' entries are in moves still to be made, and so are the logits: hence the sizes of these.
    "parenv/2048-v0 by afterstates": {
        "rollout_steps": 16,
        "epochs": 1,
        "minibatch_size": 2048,
        "learning_rate": 0.15,
        "max_grad_norm": 100.0,
        "gamma": 0.999,
        "gae_lambda": 0.4,
        "entropy_weight": 0.0,
        "value_weight": 0.05,
        "normalize_rewards": False,
        "tuple_cells": 5,
        "survival": True,  # an afterstate does not show the points of the move that made it
    },
    "metadrive_v0": {
        "minibatch_size": 512,
        "learning_rate": 4e-4,
        "gamma": 0.975,  # with 0.99 and more, the cars queue until time runs out
        "gae_lambda": 0.85,
        "entropy_weight": 0.0,
        "max_reward": 0.7,  # 25 km/h. MetaDrive pays by the metre, so without it a long run learns to race and crash
        "final_noise": 0.08,  # brakes outdo the engine, so noise is a drag, and a car that keeps it speeds when greedy
        "nearness": 0.1,  # without it, cars creep into each other: 2 m and 3 m look alike on a 40 m beam
        "hidden": (128, 128),
    },
    "drive_v0": _BATCHED_DRIVING,
    "drive_scenes_v0": _BATCHED_DRIVING,
    "Hopper-v5": {  # for 8 envs; after Schulman et al. (2017)
        "rollout_steps": 256,
        "epochs": 10,
        "minibatch_size": 64,
        "learning_rate": 3e-4,
        "entropy_weight": 0.0,
    },
    "connect_four_v3": {
        "rollout_steps": 32,
        "epochs": 3,
        "minibatch_size": 512,
        "learning_rate": 2e-3,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "entropy_weight": 0.1,  # with less, self-play narrows to a few openings and loses to random moves
        "normalize_rewards": False,
        "hidden": (256, 128),
        "activation": "relu",
        "share_trunk": True,
    },
    "simple_spread_v4": {
        "rollout_steps": 26,
        "minibatch_size": 512,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "hidden": (128, 128),
    },
}

_FLAPPY = {
    "v_min": -1.0,
    "v_max": 13.5,
    "learning_rate": 3e-3,
    "train_every": 128,
    "target_every": 25,
    "replay_size": 500_000,
    "epsilon_start": 0.03,  # one stray flap near a pipe is fatal
    "epsilon_end": 0.0,
    "n_step": 16,
    "double": False,
    "prioritized": True,  # a good player's deaths are rare, and are what it has left to learn from
    "eval_every": 500_000,
    "eval_max_steps": 1000,
}
_FLAPPY_PIXELS = {"net": "mlp", "hidden": (64, 128), "learning_rate": 1e-3, "batch_size": 128}
_DRIVING = {"v_min": -15.0, "v_max": 135.0, "n_step": 5, "nearness": 0.1}

C51_TUNED: Table = {
    "CartPole-v1": {"v_min": 0.0, "v_max": 100.0, "train_every": 64},
    "Acrobot-v1": {
        "v_min": -100.0,
        "v_max": 0.0,
        # Untried moves start at -50 and so look best. That finds the goal, unless fast copies wear it off first.
        "target_every": 250,
        "epsilon_steps": 20_000,
        "n_step": 8,
        "train_every": 64,
    },
    "parenv/2048-v0": {
        "v_min": 0.0,
        "v_max": 2500.0,
        "hidden": (256, 128),
        "epsilon_start": 0.1,
        "epsilon_end": 0.005,
        "train_every": 128,
        "eval_every": 500_000,
    },
    "parenv/FlappyBird-v0": _FLAPPY,
    "parenv/FlappyBird-v0 from pixels": _FLAPPY | _FLAPPY_PIXELS,
    "metadrive_v0": _DRIVING | {"train_every": 128},
    "parenv/MetaDrive-v0": _DRIVING,
    "drive_v0": _DRIVING | {"v_min": -30.0, "v_max": 70.0, "train_every": 128, "replay_size": 500_000},
    "drive_scenes_v0": _DRIVING | {"train_every": 128},
}

GAIL_TUNED: Table = {
    "parenv/2048-v0": PPO_TUNED["parenv/2048-v0"] | {"gamma": 0.9, "entropy_weight": 0.02},
    "metadrive_v0": PPO_TUNED["metadrive_v0"] | {"max_reward": None},
    "metadrive_scenes_v0": {
        "rollout_steps": 200,  # most rows are empty
        "minibatch_size": 512,
        "learning_rate": 4e-4,
        "gradient_penalty": 10.0,  # a few hundred drives are soon learned by heart
        "final_noise": 0.05,
        "nearness": 0.1,
        "gamma": 0.98,
        "gae_lambda": 0.9,
        "entropy_weight": 0.0,
        "hidden": (128, 128),
        "activation": "relu",
    },
}
GAIL_TUNED["drive_v0"] = _BATCHED_DRIVING
GAIL_TUNED["drive_scenes_v0"] = GAIL_TUNED["metadrive_scenes_v0"] | {"rollout_steps": 64}

_PPO_IMAGES: dict[str, Any] = {
    "rollout_steps": 128,
    "learning_rate": 2.5e-4,
    "clip": 0.1,
    "hidden": (512,),
    "activation": "relu",
    "share_trunk": True,
}
_PPO_BY_SPACE: Table = {"images": _PPO_IMAGES, "continuous": {"entropy_weight": 0.0, "epochs": 8}}

BY_SPACE: dict[str, Table] = {
    "PPO": _PPO_BY_SPACE,
    "GAIL": {"images": _PPO_IMAGES},
    "C51": {"images": {"learning_rate": 2.5e-4, "hidden": (512,), "batch_size": 64, "replay_size": 50_000}},
}
"""For `parenv train` on an env that has no tuned settings."""
