"""The parts that models are built from: encoders, torsos, action distributions and normalisers."""
