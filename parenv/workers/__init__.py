"""Where batches run (this thread, other threads, other processes), and how they are signalled and watched."""
