"""What is Ray's own. The tests that every backend shares run on it too, on the same cluster of two nodes."""

import importlib.util
import os
import socket
import tempfile
from collections import Counter as Tally
from functools import partial

import pytest
from gymnasium.error import ResetNeeded

import parenv
from parenv import RayVecEnv, SubprocVecEnv, WorkerError
from tests.helpers import assert_identical, eventually, is_running, run_script
from tests.toys import Counter, at_step

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs Ray")


def node():
    import ray

    return ray.get_runtime_context().get_node_id()


def granted():
    import ray

    return ray.get_runtime_context().get_assigned_resources()


def reservations():
    import ray

    return [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]


@pytest.mark.ray
class TestOnTheUsersCluster:
    def test_workers_spread_over_the_nodes_and_closing_leaves_the_cluster(self):
        import ray

        with parenv.make_vec(Counter, 6, backend="ray") as envs:
            assert (type(envs), envs.num_workers) == (RayVecEnv, 2)
            assert sorted(Tally(envs.call("run", node)).values()) == [3, 3]
            assert envs.call("run", os.getcwd) == (os.getcwd(),) * 6
            pids = envs.worker_pids
        assert eventually(lambda: not any(map(is_running, pids)))
        assert ray.is_initialized()
        with pytest.raises(ValueError, match=r"cannot join 127\.0\.0\.1:1 too"):
            RayVecEnv([Counter], ray_address="127.0.0.1:1")

    def test_the_callers_import_path_comes_before_the_nodes(self, tmp_path, monkeypatch):
        (tmp_path / "rlcard.py").write_text("FORKED = True")
        monkeypatch.syspath_prepend(tmp_path)
        with RayVecEnv([Counter] * 4, num_workers=4) as envs:
            assert envs.call("run", lambda: importlib.import_module("rlcard").FORKED) == (True,) * 4
            one, other, *rest = envs.call("run", node)
            assert [one, other] == rest != [one, one]

    def test_a_compiled_game_gives_what_it_does_here(self):
        with parenv.make_vec("parenv/2048-v0", 5, "ray") as far, parenv.make_vec("parenv/2048-v0", 5) as near:
            assert_identical(far.reset(seed=3), near.reset(seed=3))
            for move in range(8):
                assert_identical(far.step([move % 4] * 5), near.step([move % 4] * 5))

    def test_resources_are_reserved_for_each_worker_and_given_back(self):
        with RayVecEnv([Counter] * 4, ray_resources={"CPU": 0.5, "far": 1}) as envs:
            assert envs.num_workers == 2
            assert envs.call("run", granted) == ({"CPU": 0.5, "far": 1},) * 4
            (home,) = set(envs.call("run", node))
            assert home != node()
        assert eventually(lambda: not reservations())

    @pytest.mark.parametrize(
        ("resources", "workers", "missing"),
        [
            ({"GPU": 1, "CPU": 8}, None, "it has no GPU, only CPU, far.*largest node has 1 CPU"),
            ({"far": 3}, 2, "2 x {'far': 3.0}, one for each worker: that is 6 far, and it has 4"),
        ],
    )
    def test_a_shortage_is_named(self, resources, workers, missing, monkeypatch):
        monkeypatch.setattr("parenv.workers.ray.cluster.MIN_SECONDS", 0)
        with pytest.raises(WorkerError, match=missing):
            RayVecEnv([Counter] * 2, ray_resources=resources, num_workers=workers, timeout=1)
        assert eventually(lambda: not reservations())

    def test_a_dead_actor_is_named_and_reset_rebuilds_it(self):
        with RayVecEnv([Counter, partial(Counter, at_step(2, lambda: os._exit(3)))]) as envs:
            envs.reset()
            envs.step([0, 0])
            with pytest.raises(WorkerError, match=rf"worker 1 .* lost during step.*pid {envs.worker_pids[1]}"):
                envs.step([0, 0])
            with pytest.raises(ResetNeeded):
                envs.step([0, 0])
            with pytest.warns(RuntimeWarning, match="worker 1 .* rebuilt"):
                envs.reset()
            assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]

    def test_a_lost_nodes_envs_come_back_on_the_other_and_the_run_finishes(self, two_nodes, tmp_path):
        from parenv.agents import PPO, PPOConfig, Run, RunConfig

        def lose_a_node(progress):
            if progress.steps == 64:
                two_nodes.kill_far_node()

        with RayVecEnv([partial(Counter, length=10**6)] * 4, on_error="restart") as envs:
            assert len(set(envs.call("run", node))) == 2
            agent = PPO(envs, PPOConfig(rollout_steps=8, hidden=(4,)), seed=0)
            run = Run(agent, RunConfig(steps=2000, display="none"), tmp_path, on_update=lose_a_node)
            try:
                with pytest.warns(RuntimeWarning, match="restart 1: .* was lost"):
                    run.train()
            finally:
                two_nodes.add_far_node()
            assert (run.status, set(envs.call("run", node))) == ("finished", {node()})

    def test_a_script_joins_the_cluster_and_closes_its_envs_at_exit(self, tmp_path):
        source = """
            import pathlib, parenv, ray
            from tests.toys import Counter
            envs = parenv.RayVecEnv([lambda: Counter(closed_file=pathlib.Path("closed"))])
            print(ray.cluster_resources()["far"], envs.reset()[0][0, 0])
        """
        assert run_script(tmp_path, source) == "4.0 0.0\n"
        assert (tmp_path / "closed").exists()

    def test_the_command_trains_there_and_scores_here(self, tmp_path, capsys):
        from parenv.cli import main

        train = ["train", "CartPole-v1", "--backend", "ray", "--num-envs", "2", "--steps", "64", "--out", str(tmp_path)]
        with pytest.raises(SystemExit, match="name the cluster in RAY_ADDRESS"):
            main([*train, "--env-arg", "ray_address=127.0.0.1:1"])
        assert main([*train, "--ray-resources", "CPU=0.5", "far=1"]) == 0
        assert '"far=1"' in (tmp_path / "settings.json").read_text()
        assert main(["eval", str(tmp_path), "--episodes", "1"]) == 0
        assert "1 episode" in capsys.readouterr().out
        assert main(["train", "--resume", str(tmp_path), "--backend", "serial", "--steps", "500"]) == 0


def test_the_workers_of_several_ranks_fill_a_cluster_by_its_cores():
    from parenv.workers.ray.placement import least_loaded_node

    cores, everyone = {"head": 0, "small": 4, "large": 12, "other": 8}, []
    for rank in range(8):
        own = []
        for _ in range(3):
            own.append(least_loaded_node(cores, own, 3 * rank))
        everyone += own
    assert Tally(everyone) == {"small": 4, "large": 12, "other": 8}


def alone(folder):
    """The environment of a user who has no cluster."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return own | {"RAY_TMPDIR": str(folder), "RAY_AUTH_TOKEN": "0123456789abcdef"}


def test_its_own_cluster_is_private_and_ends_with_the_last_vector_env(tmp_path):
    source = """
        import os, signal, psutil, pytest, parenv, ray
        from tests.helpers import eventually, is_running
        from tests.toys import Counter

        first, second = (parenv.RayVecEnv([Counter]) for _ in range(2))
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        started = psutil.Process().children(recursive=True)
        assert not [each for each in started if "dashboard.py" in " ".join(each.cmdline())]
        ends = [end for each in started for link in each.net_connections() for end in (link.laddr, link.raddr) if end]
        print({end.ip.removeprefix("::ffff:") for end in ends})
        assert second.call("run", lambda: os.environ["RAY_USAGE_STATS_ENABLED"]) == ("0",)
        first.close()
        assert second.reset()[0][0, 0] == 0
        second.close()
        assert not ray.is_initialized()
        assert eventually(lambda: not any(is_running(each.pid) for each in started), 20)

        third = parenv.RayVecEnv([Counter])
        ray.shutdown()
        with pytest.raises(parenv.WorkerError, match="ray.shutdown"):
            third.reset()
        third.close()
        assert not ray.is_initialized()
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for sockets' names
        assert run_script(tmp_path, source, env=alone(short)) == "{'127.0.0.1'}\n"


def test_a_cluster_that_does_not_answer_is_an_error(tmp_path):
    source = """
        import sys, parenv, parenv.workers.ray.cluster as cluster
        cluster.MIN_SECONDS = 0
        try:
            parenv.make_vec("CartPole-v1", 2, "ray", ray_address="127.0.0.1:{}", timeout=1)
        except ConnectionError as error:
            print(error)
    """
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port, environment = mute.getsockname()[1], alone(tmp_path) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        told = run_script(tmp_path, source.format(port), env=environment)
    assert told.startswith(f"cannot join the Ray cluster at 127.0.0.1:{port}: no answer within 1 s")


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        (SubprocVecEnv, {"ray_address": "auto"}, "use RayVecEnv"),
        (RayVecEnv, {"ray_address": 6379}, "must be text"),
        (RayVecEnv, {"ray_resources": {"CPU": -1}}, "names with amounts"),
        (RayVecEnv, {"ray_resources": 2}, "names with amounts"),
    ],
)
def test_wrong_options_are_refused_before_any_cluster_starts(backend, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        backend([Counter], **options)
