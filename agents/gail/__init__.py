"""Generative adversarial imitation learning, which is PPO with rewards from a discriminator."""
