"""Fits the bicycle model to MetaDrive's default car, as unsteady drivers take it round two maps."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from benchmarks.drive_traces import last_errors, position_errors, windows
from benchmarks.drivers import follow_road
from parenv.envs.drive.bicycle import Model


def noisy_driver(seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Each car's pace and shakiness change every few seconds."""
    rng = np.random.default_rng(seed)
    styles = np.full((100, 3), 0.2)

    def drive(obs: np.ndarray) -> np.ndarray:
        changed = rng.random(len(styles)) < 0.03
        styles[changed] = rng.random((changed.sum(), 3)) * (0.6, 0.3, 0.8)
        own = styles[: len(obs)]
        return follow_road(obs, 2, 9, own[:, 0]).clip(-1, 1) + own[:, 1:] * rng.normal(size=(len(obs), 2))

    return drive


def main() -> None:
    maps = ("roundabout", "intersection")
    segments = np.concatenate([windows(noisy_driver(0), 600, 0, map=map, num_agents=20) for map in maps])
    fit = least_squares(
        lambda values: position_errors(Model(*values), segments)[:, 4::5].ravel(),
        Model(),
        x_scale=np.abs(Model()),
        loss="cauchy",
        f_scale=0.1,
    )
    for name, model in {"shipped": Model(), "fitted": Model(*(float(f"{value:.4g}") for value in fit.x))}.items():
        median, high = np.percentile(last_errors(model, segments), [50, 90])
        print(f"{name}: {model}\n  after 3 s, half of {len(segments)} within {median:.2f} m, 90% within {high:.2f} m")


if __name__ == "__main__":
    main()
