"""Distributional DQN. Start at `agent.py`, which shows a whole update."""
