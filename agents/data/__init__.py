"""Experience: stepping the envs, episode statistics, replay buffers and demonstrations."""
