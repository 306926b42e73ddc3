"""What every compiled game is built from: the decorators, the random streams, the base class and the GPU backend."""
