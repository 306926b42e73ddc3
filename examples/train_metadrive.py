"""Train one policy for every car on a MetaDrive map or in recorded traffic, evaluate it, and record a video.

With no flags, it trains for four minutes in parenv's batched simulator, and is then scored and recorded in MetaDrive.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import parenv
from parenv.agents import C51, GAIL, PPO, UNSEEN_SEED, C51Config, Demonstrations, Evaluation, GAILConfig, ImitationFlags
from parenv.agents import Job, Policy, PPOConfig, Run, RunConfig, call_on_main, continue_on_main, evaluate, from_dataset
from parenv.agents import load, record_video, train_in_terminal
from parenv.envs.metadrive import CRASHES, ending_rates, require_metadrive
from parenv.envs.scenes import ConstantVelocity, SceneResults, SceneSet, evaluate_logs, evaluate_scenes, format_table
from parenv.envs.scenes import recorded_drives, write_crossroads

EXTRA_SENSORS = {"edge_beams": 13, "collision_times": True, "time_left": True}
NAMED_MAPS = ("roundabout", "intersection", "tollgate", "bottleneck", "parking_lot", "procedural")
AUTO_MINUTES = 4.0


@dataclass(frozen=True, kw_only=True)
class Flags(ImitationFlags):
    agent: Literal["ppo", "c51", "gail"] = "ppo"
    """C51 picks among five levels each of steering and throttle. GAIL with no --scenes or --demos makes up scenes."""
    sim: Literal["auto", "metadrive", "drive"] = "auto"
    """Where to train. drive is parenv's batched simulator, whose policies are then evaluated in both. auto is drive for
    PPO on a named map, unless --num-worlds, --backend, --sensor-every or --no-first-ready is given."""
    fine_tune_minutes: float = 0.0
    """After --sim drive, train for this long in MetaDrive itself."""
    scenes: Path | None = None
    """A ScenarioNet data set to drive in, in place of a map. GAIL imitates its drivers."""
    test_scenes: int | None = None
    """This many scenes, the last by file name, are kept for evaluation. By default it is a fifth, and at least 4."""
    drivers: Literal["moving", "ego", "tracks_to_predict"] = "moving"
    """In scenes, the vehicles that are agents. The rest follow the log."""
    skip_damaged: bool = False
    """Leave out the scenes that cannot be read, with a warning that names them."""
    demo_scenes: int | None = None
    """GAIL imitates the drivers of only this many scenes."""
    demo_megabytes: float = 500.0
    """GAIL imitates a random sample of the scenes if their observations would take more memory than this."""
    extra_sensors: bool = True
    """In scenes, a car also senses the roads' edges, times to collision and the time left, and has fewer beams."""
    nearest_vehicles: int | None = None
    """In scenes, a car also sees this many other vehicles: by default 8, or 10 with --no-extra-sensors."""
    set_encoder: bool = True
    """In scenes, encode those vehicles as a set."""
    kl_weight: float | None = None
    """For GAIL: the weight of the KL divergence from the clone. By default, 0.003 in scenes, or the preset's."""
    map: str = "roundabout"
    """roundabout, intersection, tollgate, bottleneck, parking_lot or procedural. MetaDrive also takes a procedural
    map's blocks. --sim drive also takes an exported .npz file or a folder of them, and then skips MetaDrive."""
    num_agents: int | None = None
    """The cars in each world: by default, as many as MetaDrive puts on the map. In scenes, it limits only training."""
    num_worlds: int | None = None
    """By default, the preset gives it for --sim drive. In MetaDrive, where each has a process, one for each core."""
    backend: Literal["auto", "ray"] = "auto"
    """With ray, the worlds run on a cluster: that of RAY_ADDRESS or `ray start`, or else a local one."""
    beams: Literal[52, 100] | None = None
    """By default, the map's own sensors."""
    sensor_every: int = 1
    """Cast the beams only on every Nth step."""
    reward_sharing: float | None = None
    """The share of a car's reward that is the mean of its neighbours' within 10 m: by default, the preset's."""
    penalty: float | None = None
    """In training on a map, for a crash or for leaving the road: by default, the preset's."""
    first_ready: bool = True
    """In MetaDrive, PPO does not wait for a world that is spawning or resetting. A run then does not repeat."""
    eval_cars: int = 200
    """Evaluate whole episodes, until at least this many cars have finished."""
    eval_stock: bool = False
    """Evaluate in stock MetaDrive, which is slow."""


def main(flags: Flags) -> None:
    in_scenes = flags.scenes is not None or (flags.agent == "gail" and flags.demos is None)
    if flags.sim == "auto":
        flags = choose_simulator(flags)
    check(flags, in_scenes)
    if in_scenes and flags.scenes is None:
        call_on_main(print, "There are no --scenes or --demos, so these are made-up cars at a crossroads.")
        out = flags.folder("crossroads")
        count = 20 + (held_out := flags.test_scenes or 4)
        folder = call_on_main(write_crossroads, out / "scenes", count)
        flags = replace(flags, out=out, scenes=folder, test_scenes=held_out)
    demos = flags.demos and Demonstrations.load(flags.demos)
    if in_scenes and demos:  # A car must observe what the recorded ones did.
        layouts = (getattr(group.observation_space, "layout", "") for group in demos.groups.values())
        flags = replace(flags, extra_sensors=any("time left" in layout for layout in layouts))
    job = make_job(flags)
    if flags.agent == "gail" and demos is None:
        count = job.train_args["scene_range"][1]
        options = job.env_args | {"scene_range": (0, min(count, flags.demo_scenes or count))}
        demos = from_dataset(recorded_drives(**options, max_megabytes=flags.demo_megabytes, seed=flags.seed))
    path = train(job, flags.run_config, flags.out, demos, start=None)
    continue_on_main()  # Under torchrun, the other ranks exit here.

    policy = load(path, device=flags.device)
    baselines = {"constant velocity": ConstantVelocity()}
    if in_scenes and demos:
        with parenv.make_vec(job.target, 1, **job.env_args) as envs:
            baselines["behaviour cloning"] = cloned = GAIL(
                envs, demos, policy.config, seed=flags.seed, device=flags.device
            )
            cloned.clone(flags.clone_updates or Flags.clone_updates)
    metadrive = "stock MetaDrive" if flags.eval_stock else "MetaDrive's fast path"
    results = report(flags, job, policy, baselines, "the batched simulator" if flags.sim == "drive" else metadrive)
    if results is not None:
        results.write_csv(path / "cars.csv")
        print("Wrote", path / "cars.csv", "and", results.write_video(path / "cars.gif"))
    else:
        record_cars(job, policy, path / "cars.gif")
    if flags.sim == "metadrive":
        return

    # A policy from the batched simulator drives in MetaDrive too, and can go on learning there.
    try:
        if is_exported(flags.map):
            raise ValueError("it cannot load a map file; give `parenv eval --env metadrive` the map's own arguments")
        require_metadrive()
    except (ImportError, ValueError) as error:
        print(f"It was not evaluated in MetaDrive: {error}")
        return
    job = replace(job.in_simulator("metadrive"), backend=flags.backend).with_preset()
    report(flags, job, policy, baselines, f"{metadrive}, with no fine-tuning")
    if not in_scenes:
        record_cars(job, policy, path / "metadrive.gif")
    if flags.fine_tune_minutes:
        changes = policy.config.to_dict() | {"learning_rate": 0.1 * policy.config.learning_rate}
        changes |= {} if flags.agent == "c51" else {"first_ready": flags.first_ready}
        job = replace(job, changes=changes, clone_updates=0)
        path = train(job, RunConfig(minutes=flags.fine_tune_minutes), path / "fine-tuned", demos, start=policy)
        report(flags, job, load(path, device=flags.device), baselines, f"{metadrive}, after fine-tuning")


def choose_simulator(flags: Flags) -> Flags:
    """Resolve --sim auto. The batched simulator needs a few minutes for what takes MetaDrive hours."""
    if is_exported(flags.map) or flags.fine_tune_minutes:
        return replace(flags, sim="drive")
    require_metadrive_or_say_how()
    tunes_metadrive = flags.num_worlds or flags.backend != "auto" or flags.sensor_every != 1 or not flags.first_ready
    if flags.agent != "ppo" or flags.scenes or flags.map not in NAMED_MAPS or tunes_metadrive:
        call_on_main(print, "It trains in MetaDrive itself. With --sim drive, it would train much faster.")
        return replace(flags, sim="metadrive")
    call_on_main(print, "It trains in parenv's batched simulator, and is then scored and recorded in MetaDrive.")
    has_budget = flags.minutes is not None or flags.steps is not None
    return replace(flags, sim="drive", minutes=flags.minutes if has_budget else AUTO_MINUTES)


def train(job: Job, budget: RunConfig, out: Path | None, demos: Demonstrations | None, start: Policy | None) -> Path:
    """Train one agent, from the weights of `start` if there is one, and return its run's folder."""
    common = {"seed": job.seed, "device": job.device}
    with parenv.make_vec(job.target, job.num_envs, job.backend, **job.training_args) as envs:
        if job.agent == "ppo":
            agent = PPO(envs, PPOConfig.tuned(envs, **job.changes), **common)
        elif job.agent == "c51":
            agent = C51(envs, C51Config.tuned(envs, **job.changes), **common)
        else:
            agent = GAIL(envs, demos, GAILConfig.tuned(envs, **job.changes), **common)
            call_on_main(print, f"Imitating {demos}, first by {job.clone_updates:,} cloning updates")
            if job.clone_updates:
                agent.clone(job.clone_updates)
        if start is not None:
            agent.policy.load_state_dict(start.state_dict())
        run = Run(agent, budget, out, job=job)
        train_in_terminal(run)  # Ctrl-C ends the training, and the script goes on.
    return run.path


def report(flags: Flags, job: Job, policy: Policy, baselines: dict[str, Any], where: str) -> SceneResults | None:
    """Evaluate a policy on unseen seeds of the map, or beside the baselines in the test scenes."""
    env_args = job.env_args | ({"fast": not flags.eval_stock} if job.env == "metadrive" else {})
    if flags.scenes:
        drivers = baselines | {flags.agent.upper(): policy}
        results = {name: evaluate_scenes(driver, env=job.target, **env_args) for name, driver in drivers.items()}
        print(f"In the last {len(results[flags.agent.upper()].scenes)} scenes, which training never saw, in {where}:")
        print(format_table({"the logs": evaluate_logs(**env_args)} | results))
        return results[flags.agent.upper()]
    episodes = math.ceil(flags.eval_cars / 100)  # An episode has about 100 cars or more.
    with parenv.make_vec(job.target, min(episodes, job.off_cluster.with_counts().num_envs), **env_args) as envs:
        rounds = []
        while sum(len(each.returns) for each in rounds) < flags.eval_cars:
            rounds.append(evaluate(policy, envs, envs.num_worlds, seed=UNSEEN_SEED + len(rounds) * envs.num_worlds))
        print(f"On unseen seeds, in {where}:", summary(rounds))
    return None


def record_cars(job: Job, policy: Policy, path: Path) -> None:
    """Record the first 30 s of an episode on a map."""
    with parenv.make_vec(job.target, 1, render_mode="rgb_array", **job.env_args) as envs:
        print("Wrote", record_video(policy, envs, path, max_steps=300, every=2))


def summary(results: list[Evaluation]) -> str:
    """Say how the cars' episodes ended."""
    keys = {"arrive_dest", "crash", *CRASHES, "out_of_road", "max_step"} & results[0].infos.keys()
    infos = {key: np.concatenate([result.infos[key] for result in results]) for key in keys}
    text = ", ".join(f"{ending} {rate:.1%}" for ending, rate in ending_rates(infos).items())
    return f"{len(infos['crash']):,} cars, {text}"


def make_job(flags: Flags) -> Job:
    """Describe the envs and the agent. The run keeps this, for `parenv eval`, `play` and `train --resume`."""
    train_args = {} if flags.reward_sharing is None else {"reward_sharing": flags.reward_sharing}
    changes = {} if flags.kl_weight is None else {"reference_kl_weight": flags.kl_weight}
    if flags.scenes:
        total = len(SceneSet(flags.scenes))
        first_test = total - (max(4, total // 5) if flags.test_scenes is None else flags.test_scenes)
        if not 0 < first_test < total:
            raise ValueError(f"{flags.scenes} has {total} scenes, and training and --test-scenes each need one or more")
        choice = {"scene_range": (first_test, total), "drivers": flags.drivers, "skip_damaged": flags.skip_damaged}
        SceneSet(flags.scenes, **choice).infos  # noqa: B018 (a bad test scene is found now, and not after training)
        env_args = {"scenes": str(flags.scenes.resolve())} | choice | scene_sensors(flags)
        train_args |= {"scene_range": (0, first_test), "num_agents": flags.num_agents}
        if flags.set_encoder and env_args["nearest_vehicles"]:
            changes["set_shape"] = env_args["nearest_vehicles"], 7
        if flags.agent == "gail" and flags.clone_updates:
            changes.setdefault("reference_kl_weight", 0.003)
    else:
        road = str(Path(flags.map).resolve()) if is_exported(flags.map) else flags.map
        env_args = {"map": road, "num_agents": flags.num_agents, "beams": flags.beams}
        if flags.sim == "metadrive":
            env_args |= {"map": int(road) if road.isdigit() else road, "sensor_every": flags.sensor_every}
        if flags.penalty is not None:
            train_args |= {"crash_vehicle_penalty": flags.penalty, "out_of_road_penalty": flags.penalty}
    if flags.agent == "c51" and flags.penalty is not None:
        changes["v_min"] = -flags.penalty - 5
    if flags.agent != "c51" and flags.sim == "metadrive":
        changes["first_ready"] = flags.first_ready
    job = Job(env=flags.sim, agent=flags.agent, num_envs=flags.num_worlds, backend=flags.backend)
    return flags.apply(replace(job, env_args=env_args, train_args=train_args, changes=changes)).with_preset()


def scene_sensors(flags: Flags) -> dict[str, Any]:
    """Return the options that say what a car observes in scenes."""
    nearest = flags.nearest_vehicles
    if flags.extra_sensors:
        return {
            "beams": flags.beams or (32, 0, 0),
            "nearest_vehicles": 8 if nearest is None else nearest,
        } | EXTRA_SENSORS
    return {"beams": flags.beams, "nearest_vehicles": 10 if nearest is None else nearest}


def check(flags: Flags, in_scenes: bool) -> None:
    """Find the mistakes in the flags before any training."""
    flags.check_counts("eval_cars", *([] if flags.demo_scenes is None else ["demo_scenes"]))
    if flags.agent != "gail":
        flags.refuse(["kl_weight"], "without --agent gail")
    if is_exported(flags.map):
        flags.refuse(["fine_tune_minutes", "eval_stock"], "on a map file, which MetaDrive cannot load")
    if in_scenes:
        where = "in scenes, where GAIL drives unless it has --demos"
        flags.refuse(["map", "sensor_every", "penalty", "eval_cars"], where)
        if flags.agent == "c51":
            raise ValueError("actions in --scenes are continuous; use --agent gail or --agent ppo")
    else:
        for_scenes = "test_scenes", "demo_scenes", "demo_megabytes", "extra_sensors", "nearest_vehicles", "set_encoder"
        flags.refuse([*for_scenes, "drivers", "skip_damaged"], "without --scenes")
    if flags.sim == "drive":
        flags.refuse(["sensor_every"], "with --sim drive")
        if flags.fine_tune_minutes:
            RunConfig(minutes=flags.fine_tune_minutes)  # This refuses a bad budget.
            require_metadrive()
        return
    flags.refuse(["fine_tune_minutes"], "without --sim drive")
    require_metadrive_or_say_how()


def is_exported(map: str) -> bool:
    """Tell whether --map is a file or a folder of exported maps."""
    return map.endswith(".npz") or (map not in NAMED_MAPS and any(Path(map).glob("*.npz")))


def require_metadrive_or_say_how() -> None:
    """Raise `ImportError` with both remedies if MetaDrive is not installed."""
    try:
        require_metadrive()
    except ImportError as error:
        raise ImportError(f"{error}, or add --sim drive to train in parenv's own simulator") from None


if __name__ == "__main__":
    Flags.run_script(main, __doc__)
