"""Which of MetaDrive's settings the fast path reproduces. Any that is not named here makes an env run as stock."""

from collections.abc import Mapping
from typing import Any

from parenv.envs.metadrive.settings import PROCEDURAL, SENSORS, leaves

_NAMES = """
    num_agents map_config spawn_roads parking_space_num random_lane_width start_seed num_scenarios store_map
    traffic_density traffic_mode random_traffic need_inverse_traffic
    discrete_action use_multi_discrete discrete_steering_dim discrete_throttle_dim
    decision_repeat physics_world_step_size
    driving_reward speed_reward success_reward use_lateral_reward overspeed_penalty
    out_of_road_penalty crash_vehicle_penalty crash_sidewalk_penalty out_of_road_cost crash_vehicle_cost
    horizon truncate_as_terminate allow_respawn delay_done crash_done crash_vehicle_done out_of_road_done
    out_of_route_done on_continuous_line_done on_broken_line_done cross_yellow_line_done
    force_destroy force_seed_spawn_manager log_level
    vehicle_config.vehicle_model vehicle_config.enable_reverse vehicle_config.min_pass_steps
"""
COVERED = {*_NAMES.split(), *(f"vehicle_config.{name}.{key}" for name in SENSORS for key in ("num_lasers", "distance"))}


def uncovered(kind: str, settings: Mapping[str, Any], defaults: Mapping[str, Any], config: Any) -> list[str]:
    """List the settings that rule out the fast path. `config` is the result of `settings` over `defaults`."""
    stock = {path: repr(value) for path, value in leaves(defaults)}
    changed = [path for path, value in leaves(settings) if stock.get(path) != repr(value)]
    reasons = [".".join(path) for path in changed if not {path[0], ".".join(path)} & COVERED]
    vehicle = config["vehicle_config"]
    for name in SENSORS:
        if vehicle[name]["num_lasers"] > 0 >= vehicle[name]["distance"]:
            reasons.append(f"{name} beams with no range")
    # Where lanes split or merge, MetaDrive finds the road's width with a further ray.
    blocks = config["map_config"]["config"]  # a count, letters, or a description of each
    spelled_with_taper = not isinstance(blocks, int) and "y" in str(blocks).lower()
    tapers = spelled_with_taper if kind == PROCEDURAL else kind in ("tollgate", "bottleneck")
    if tapers and not vehicle["side_detector"]["num_lasers"]:
        reasons.append("merging lanes with no side beams")
    if tapers and config["out_of_route_done"]:
        reasons.append("out_of_route_done on a map whose lanes merge")
    return reasons
