"""What stock MetaDrive and the fast path have in common."""

from parenv.envs.metadrive.internals.engine import Engine
from parenv.envs.metadrive.world import World, zero_info
from parenv.envs.traffic.options import max_agent_ids
from parenv.envs.traffic.records import INFO_KEYS, OUTCOME


class MapWorld(World):
    """A world on one of MetaDrive's maps, whose beams are cast on every `sensor_every`th step."""

    initial_info = zero_info(OUTCOME, INFO_KEYS)

    def __init__(self, engine: Engine, sensor_every: int) -> None:
        self._engine, self._env, self._config = engine, engine.env, engine.config
        self._sensor_every = sensor_every
        config = engine.config
        self.observation_space, self.action_space = engine.setup.observation_space, engine.setup.action_space
        self.scenarios = range(config["start_seed"], config["start_seed"] + config["num_scenarios"])
        self.max_agent_ids = max_agent_ids(config["num_agents"], config["allow_respawn"], config["horizon"])
        fps = 1 / (config["decision_repeat"] * config["physics_world_step_size"])
        rows = config["num_agents"] + config["allow_respawn"]  # A car can spawn on the step on which another arrives.
        self.metadata = {"name": "metadrive_v0", "render_fps": fps, "max_agents": rows}
        self.renderers = {"rgb_array": engine.render_top_down, "human": engine.render_3d}
        self.close = engine.close
