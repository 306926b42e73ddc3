"""The fast path against stock MetaDrive, with the same seeds and actions."""

import numpy as np
import pytest

from benchmarks.drivers import careless_driver
from benchmarks.metadrive_agreement import compare

SHORT = {"map_config": {"exit_length": 30}}
OWN_REWARDS = {"driving_reward": 2.0, "speed_reward": 0.3, "success_reward": 7.0, "out_of_road_penalty": 3.0}
OWN_PENALTIES = {"crash_vehicle_penalty": 4.0, "crash_sidewalk_penalty": 2.5, "out_of_road_cost": 0.5}
ALL = {"respawn", "arrive_dest", "crash_vehicle", "out_of_road"}

CASES = {
    "roundabout": ({"map": "roundabout", "num_agents": 10, "beams": 100, **SHORT}, 400, ALL),
    "intersection": ({"map": "intersection", "num_agents": 12, "horizon": 150, **SHORT}, 300, ALL | {"max_step"}),
    "tollgate": ({"map": "tollgate", "num_agents": 10, **SHORT}, 300, {"respawn", "crash_building", "out_of_road"}),
    "bottleneck": ({"map": "bottleneck", "num_agents": 10, **SHORT}, 300, ALL),
    "parking_lot": ({"map": "parking_lot", "num_agents": 6}, 200, ALL),
    "procedural": ({"map": "procedural", "num_agents": 8, "horizon": 100}, 300, {"crash_vehicle", "max_step"}),
    "traffic": (
        {"map": "SX", "num_agents": 3, "traffic_density": 0.25, "random_traffic": True, "beams": 52},
        200,
        {"crash_vehicle"},
    ),
    "traffic that respawns, and booths on a procedural map": (
        {"map": "$C", "num_agents": 4, "traffic_density": 0.05, "traffic_mode": "respawn", "random_lane_width": True},
        150,
        {"crash_building"},
    ),
    "nothing ends a car": (
        {"map": "intersection", "num_agents": 10, "crash_done": False, "out_of_road_done": False, "horizon": 150}
        | {"truncate_as_terminate": True, "on_continuous_line_done": False, "use_lateral_reward": True}
        | OWN_REWARDS
        | OWN_PENALTIES
        | SHORT,
        160,
        {"max_step"},
    ),
    "strict roads, other cars, a longer step": (
        {"map": "roundabout", "num_agents": 8, "out_of_route_done": True, "on_broken_line_done": True, "delay_done": 0}
        | {"decision_repeat": 8, "physics_world_step_size": 0.015, "force_destroy": True}
        | {"vehicle_config": {"vehicle_model": "l", "lidar": {"distance": 25}}}
        | SHORT,
        100,
        {"respawn", "out_of_road"},
    ),
    "discrete, stale sensors": (
        {"map": "bottleneck", "num_agents": 8, "discrete_action": True, "sensor_every": 3}
        | {"cross_yellow_line_done": False, "crash_vehicle_done": False}
        | SHORT,
        150,
        {"respawn"},
    ),
    "multi-discrete, no respawns": (
        {"map": "tollgate", "num_agents": 6, "discrete_action": True, "use_multi_discrete": True}
        | {"allow_respawn": False, "horizon": 60, "vehicle_config": {"min_pass_steps": 3}}
        | SHORT,
        130,
        {"max_step"},
    ),
}


@pytest.mark.parametrize(("options", "steps", "events"), CASES.values(), ids=CASES.keys())
def test_the_fast_path_gives_what_stock_does(options, steps, events):
    result = compare(steps, seed=1, **options)
    assert not result.endings_differ
    assert max(result.reward_error, result.state_error) < 1e-4
    assert result.rays_within >= 0.995
    assert result.rays_that_hit > result.rays / 20
    assert events <= set(+result.events)


def test_fast_false_is_metadrive_as_it_comes(make, monkeypatch):
    """Untouched MetaDrive, told where our cars started, gives the same numbers until a respawn draws at random."""
    import metadrive
    from metadrive.engine.base_engine import BaseEngine

    env = make("intersection", 8, fast=False, force_seed_spawn_manager=True, allow_respawn=False, **SHORT)
    drive, results = careless_driver(env, 0), [env.reset(seed=5)]
    script = []
    while env.agents and len(script) < 100:
        script.append(drive(results[-1][0]))
        results.append(env.step(script[-1]))
    env.close()
    assert any(True in result[2].values() for result in results[1:])

    monkeypatch.setattr(BaseEngine, "try_pull_asset", staticmethod(lambda: None))
    monkeypatch.setattr(metadrive.component.pgblock.intersection.InterSection, "EXIT_PART_LENGTH", 35)
    plain = metadrive.MultiAgentIntersectionEnv(
        {"num_agents": 8, "force_seed_spawn_manager": True, "allow_respawn": False, "num_scenarios": 10, **SHORT}
    )
    try:
        np.testing.assert_equal(plain.reset(seed=5)[0], results[0][0])
        for actions, ours in zip(script, results[1:], strict=True):
            observations, rewards, terminations, *_ = plain.step(actions)
            del terminations["__all__"]
            np.testing.assert_equal((observations, rewards, terminations), ours[:3])
    finally:
        plain.close()
