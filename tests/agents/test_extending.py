"""What a user can change in an algorithm, and what their own algorithm gets."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import parenv
from parenv.agents import C51, GAIL, PPO, Agent, C51Config, GAILConfig, PPOConfig, Run, check_agent, load, record
from parenv.agents.ppo import losses
from parenv.agents.registry import ALGORITHMS
from parenv.cli import main
from parenv.tools.play import RandomPlayer
from tests.agents.runs.small import logged, quiet, small
from tests.helpers import ROOT, run_script
from tests.zoo import speaker_listener

CARTS = partial(parenv.make_vec, "CartPole-v1", 4, "serial")
SMALL_PPO = {"rollout_steps": 8, "hidden": (8,)}
SMALL_C51 = {"learning_starts": 20, "train_every": 8, "batch_size": 8, "hidden": (8,), "replay_size": 500}


@pytest.fixture(autouse=True)
def in_a_scratch_folder_with_only_the_shipped_algorithms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = dict(ALGORITHMS)
    yield
    ALGORITHMS.clear()
    ALGORITHMS.update(shipped)


@pytest.fixture
def a2c():
    return runpy.run_path(ROOT / "examples/custom_algorithm.py")["A2C"]


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.policy.parameters()).clone()


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("how", ["subclass", "class patch", "instance patch"])
@pytest.mark.parametrize(("kind", "settings"), [(PPO, SMALL_PPO), (C51, SMALL_C51)])
def test_a_changed_loss_is_the_one_that_is_minimised(kind, settings, how, graphs, monkeypatch):
    reference = kind.loss

    def nothing(self, *batch):
        return 0 * reference(self, *batch)

    changed = type("Changed", (kind,), {"loss": nothing}) if how == "subclass" else kind
    agent = changed(CARTS(), kind.config_class(**settings, graphs=graphs), seed=0)
    if how == "class patch":
        monkeypatch.setattr(kind, "loss", nothing)
    if how == "instance patch":
        agent.loss = partial(nothing, agent)
    before = weights(agent)
    assert agent.learn(steps=200).losses
    assert torch.equal(weights(agent), before)


def test_a_patched_term_of_the_loss_runs_and_the_fused_path_returns_after_it(monkeypatch):
    agent = PPO(CARTS(), PPOConfig(**SMALL_PPO), seed=0)
    with monkeypatch.context() as patch:
        patch.setattr(losses, "clipped_surrogate", lambda log_ratio, *_: 0 * log_ratio + 7)
        assert agent.learn(steps=50).losses["policy"] == 7
    assert agent.choose_path() == "fused updates"
    assert abs(agent.learn(steps=50).losses["policy"]) < 1


def test_a_loss_that_is_edited_in_a_copy_of_the_source_runs(tmp_path):
    shutil.copytree(ROOT / "parenv", tmp_path / "parenv", ignore=shutil.ignore_patterns("__pycache__", "*.npz"))
    file = tmp_path / "parenv/agents/ppo/agent.py"
    file.write_text(file.read_text().replace("policy=policy_loss,", "policy=policy_loss * 0 + 7,"))
    source = "import parenv.agents; envs = parenv.make_vec('CartPole-v1', 1, 'serial')\n"
    source += "print(parenv.agents.PPO(envs).learn(steps=1).losses)"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "'policy': 7.0" in done.stdout, done


@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_accelerate_false_runs_the_reference_even_with_graphs(kind):
    plain, with_graphs = (small(kind, settings={"accelerate": False, "graphs": graphs}) for graphs in (False, True))
    assert plain.choose_path() == "autograd updates"
    assert plain.learn(steps=200).losses == with_graphs.learn(steps=200).losses


@dataclass(frozen=True, kw_only=True)
class WithBonus(PPOConfig):
    bonus: float = 0.1
    stages: tuple[int, ...] = (1, 2)


def test_a_configs_own_fields_are_saved_loaded_without_the_class_and_resumed(recwarn):
    config = WithBonus(**SMALL_PPO, bonus=0.3)
    Run(PPO(CARTS(), config), quiet(steps=50), "run").train()
    assert vars(load("run").config) == vars(config)
    assert vars(load(load("run").save("again")).config) == vars(config)
    assert Run.reopen(PPO(CARTS(), config), "run", steps=100).train().steps >= 100
    assert not [each for each in recwarn if "goes on with" in str(each.message)]
    with pytest.warns(UserWarning, match="bonus=0.1, in place of 0.3"):
        Run.reopen(PPO(CARTS(), WithBonus(**SMALL_PPO)), "run")


def test_settings_that_json_has_no_type_for_are_unchanged_by_resuming():
    @dataclass(frozen=True, kw_only=True)
    class Exotic(PPOConfig):
        by_level: dict = field(default_factory=lambda: {0: 1.0})
        stages: tuple = ((0, 1), (2, 3))
        folder: Path = Path("logs")
        shape: object = abs

    kind = type("ExoticPPO", (PPO,), {"config_class": Exotic})
    Run(kind(CARTS()), quiet(steps=1), "run").train()
    assert Run.reopen(kind(CARTS()), "run").agent.config == Exotic()
    assert (load("run").config.stages, load("run").config.shape) == (((0, 1), (2, 3)), "abs")


def test_a_config_that_lacks_its_decorator_gets_a_warning():
    class Forgetful(PPOConfig):
        clip: float = 0.05

    with pytest.warns(UserWarning, match="add @dataclass"):
        PPO(CARTS(), Forgetful())


def test_a_loss_that_logs_nothing_and_diverges_stops_the_training():
    agent = PPO(CARTS(), PPOConfig(**SMALL_PPO))
    agent.loss = lambda model, batch: model(batch.obs)[1].mean() * torch.nan
    with pytest.raises(FloatingPointError, match="diverged"):
        agent.learn(steps=1)


def test_resuming_with_another_class_or_without_a_schedule_gets_a_warning():
    agent = type("Mine", (PPO,), {})(CARTS())
    agent.schedule("clip", lambda _: 0.1)
    Run(agent, quiet(steps=1), "run").train()
    with pytest.warns(UserWarning, match="goes on with") as caught:
        Run.reopen(PPO(CARTS()), "run").train()
    assert re.search(
        r"'PPO', in place of 'Mine'.*\[\], in place of \['clip'\]", " ".join(str(w.message) for w in caught)
    )


@pytest.mark.parametrize("change", ["AdamW", "SGD", "another group"])
def test_a_users_optimizer_trains_and_is_resumed(change):
    class Own(PPO):
        def setup(self):
            super().setup()
            if change == "another group":
                self.optimizers["agent"].add_param_group({"params": [torch.zeros(1, requires_grad=True)]})
            else:
                options = {"momentum": 0.9} if change == "SGD" else {}
                self.optimizers["agent"] = getattr(torch.optim, change)(self.policy.parameters(), 0.1, **options)

    check_agent(partial(Own, config=PPOConfig(**SMALL_PPO)), steps=600)


def test_a_built_in_mlp_with_another_layer_is_not_fused():
    class Elu(PPO):
        @staticmethod
        def build_model(spaces, config, network):
            model = PPO.build_model(spaces, config, network)
            model.trunk.mlp[1] = torch.nn.ELU()
            return model

    assert Elu(CARTS()).choose_path() == "autograd updates"


def test_c51_keeps_the_generator_that_a_users_loss_draws_from():
    class Noisy(C51):
        def loss(self, online, target, batch):
            return super().loss(online, target, batch) * torch.rand((), generator=self.generator)

    check_agent(partial(Noisy, config=C51Config(**SMALL_C51)), steps=600)


def test_a_state_that_cannot_be_saved_is_refused_before_training():
    agent = PPO(CARTS())
    agent.extra_state["seen"] = {1, 2}
    with pytest.raises(TypeError, match=r"cannot hold \{1, 2\}, at .*'seen'"):
        Run(agent, quiet(steps=1), "run").train()
    assert agent.episode_stats.steps == 0


def test_a_schedule_sets_the_setting_that_the_fused_path_uses():
    scheduled, constant = (PPO(CARTS(), PPOConfig(**SMALL_PPO, entropy_weight=each), seed=0) for each in (0.0, 3.0))
    scheduled.schedule("entropy_weight", lambda fraction_done: 3.0)
    for agent in (scheduled, constant):
        agent.learn(steps=100)
    assert scheduled.choose_path() == "fused updates"
    assert torch.equal(weights(scheduled), weights(constant))


def test_a_scheduled_learning_rate_follows_the_budget_is_logged_and_is_not_what_is_saved():
    agent, rates = PPO(CARTS(), PPOConfig(**SMALL_PPO), seed=0), []
    agent.schedule("learning_rate", lambda fraction_done: 0.01 * fraction_done)
    note = lambda now: rates.append(agent.optimizers["agent"].param_groups[0]["lr"])  # noqa: E731
    Run(agent, quiet(steps=200), "run", on_update=note).train()
    expected = [0.01 * steps / 200 for steps in (0, *(record["steps"] for record in logged("run")[:-1]))]
    assert rates == pytest.approx(expected) == [record["train/learning_rate"] for record in logged("run")]
    assert load("run").config.learning_rate == 0.001


@pytest.mark.parametrize(
    ("settings", "name", "value", "message"),
    [
        ({}, "entropy", 0.0, "did you mean 'entropy_weight'"),
        ({}, "rollout_steps", 4, "read when the agent is made"),
        ({}, "gamma", 2, "from 0 to 1"),
        ({"graphs": True}, "clip", 0.1, "leave graphs off"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(settings, name, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PPO(CARTS(), PPOConfig(**settings)).schedule(name, lambda _: value)


def test_metrics_are_means_over_an_update_and_are_named_after_their_group():
    class Counting(PPO):
        calls = 0

        def loss(self, model, batch):
            self.calls += 1
            self.log(call=self.calls, unknown=torch.tensor(torch.nan))
            return super().loss(model, batch)

    agent = Counting(parenv.SerialVecEnv([speaker_listener]), PPOConfig(**SMALL_PPO, epochs=3))
    first, second = agent.groups
    metrics = agent.learn(steps=1).metrics
    assert (metrics[f"{first}/call"], metrics[f"{second}/call"]) == (2, 5)
    with pytest.raises(TypeError, match="log its mean"):
        agent.log(batch=torch.ones(3))


@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_a_users_state_is_in_the_checkpoint(kind):
    agent, shared = small(kind), np.arange(3)
    agent.extra_state = {"level": 0, "visits": {(0, 1): shared, (2, 3): shared}}
    Run(agent, quiet(steps=200), "run", on_update=lambda now: agent.extra_state.update(level=now.steps)).train()
    resumed = Run.reopen(small(kind), "run")
    np.testing.assert_equal(resumed.agent.extra_state, agent.extra_state | {"level": resumed.progress.steps})


@pytest.mark.parametrize("name", ["ppo", "c51", "gail", "a2c"])
def test_the_shipped_algorithms_and_the_example_conform(name, a2c):
    def gail(envs, **options):
        return GAIL(envs, record(RandomPlayer(envs, 0), envs, 2), GAILConfig(**SMALL_PPO), **options)

    makers = {"ppo": partial(PPO, config=PPOConfig(**SMALL_PPO)), "c51": partial(C51, config=C51Config(**SMALL_C51))}
    check_agent((makers | {"gail": gail, "a2c": a2c})[name], steps=600)


def test_an_algorithm_with_continuous_actions_conforms_on_python_envs(a2c):
    check_agent(a2c, partial(parenv.make_vec, "Pendulum-v1", 4, "serial"), steps=200)
    check_agent(partial(PPO, config=PPOConfig(**SMALL_PPO)), partial(parenv.make_vec, "Pendulum-v1", 4, "serial"), 200)


@pytest.mark.parametrize("fault", ["learns nothing", "own randomness", "forgets its optimizer", "ignores masks"])
def test_the_conformance_check_finds_each_fault(fault, a2c, monkeypatch):
    update = a2c.update

    def noisy(agent):
        update(agent)
        next(agent.policy.parameters()).data += torch.rand(())

    target, name, replacement, message = {
        "learns nothing": (a2c, "annealed", lambda *_: 0.0, "must change the policy's weights"),
        "own randomness": (a2c, "update", noisy, "self.generator"),
        "forgets its optimizer": (a2c, "load_training_state", Agent.load_training_state, "training_state"),
        "ignores masks": (
            "parenv.agents.nets.distributions.Categorical.greedy",
            None,
            lambda _, outputs, mask: mask.int().argmin(dim=1, keepdim=True),
            "and legal",
        ),
    }[fault]
    monkeypatch.setattr(*([target, name] if name else [target]), replacement)
    with pytest.raises(AssertionError, match=message):
        check_agent(a2c, steps=600)


def test_an_algorithm_that_takes_no_steps_is_stopped(a2c, monkeypatch):
    monkeypatch.setattr(a2c, "update", lambda agent: None)
    with pytest.raises(RuntimeError, match=r"takes no steps; step the envs through self\.collector"):
        a2c(CARTS()).learn(steps=1)


def test_an_algorithm_may_not_take_a_shipped_ones_name_or_resume_its_run(a2c):
    with pytest.raises(TypeError, match="give yours another algorithm_name"):
        type("PPO", (Agent,), {})
    Run(a2c(CARTS()), quiet(steps=1), "run").train()
    with pytest.raises(ValueError, match="is A2C's, and this agent is PPO"):
        Run.reopen(PPO(CARTS()), "run")


def test_a_policy_with_its_own_model_opens_only_once_its_class_is_defined(a2c):
    class Own(a2c):
        @staticmethod
        def build_model(spaces, config, network):
            model = PPO.build_model(spaces, config, network)
            model.gain = torch.nn.Parameter(torch.ones(()))
            return model

    Own(CARTS()).policy.save("run")
    assert load("run").models[0].gain == 1
    del ALGORITHMS["own"]
    with pytest.raises(ValueError, match=r"trained by 'own'.*import the module.*--agent"):
        load("run")


def test_the_command_trains_a_users_algorithm_and_never_imports_it_unasked(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (ROOT / "examples/custom_algorithm.py").read_text()
    Path("my_a2c.py").write_text(f"{source}\nopen('imported', 'w').close()\n")
    main(
        [
            "train",
            "2048",
            "--agent",
            "my_a2c:A2C",
            "--num-envs",
            "2",
            "--rollout-steps",
            "5",
            "--steps",
            "10",
            "--out",
            "run",
        ]
    )
    assert json.loads(Path("run/settings.json").read_text())["config"]["rollout_steps"] == 5
    Path("imported").unlink()
    del sys.modules["my_a2c"], ALGORITHMS["a2c"]
    main(["eval", "run", "--episodes", "2"])
    with pytest.raises(SystemExit, match="if you trust it, add --agent my_a2c:A2C"):
        main(["train", "--resume", "run", "--steps", "50"])
    assert not Path("imported").exists()
    main(["train", "--resume", "run", "--steps", "50", "--agent", "my_a2c:A2C"])
    del sys.modules["my_a2c"]
    assert logged("run")[-1]["steps"] >= 50
    assert "Mean return of 2 episodes" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "steps"), [("custom_loss", "4e4"), ("custom_algorithm", "6e4")])
def test_the_example_learns_cartpole_and_its_policy_opens_without_it(name, steps, tmp_path):
    command = [sys.executable, ROOT / f"examples/{name}.py", "--steps", steps, "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert float(re.search(r"Mean greedy return: ([\d.]+)", done.stdout + done.stderr)[1]) > 200, (
        done
    )  # Random gets 22.
    assert "autograd updates" in done.stdout
    source = f"from parenv.agents import load; print(load({str(tmp_path / 'run')!r}).act([[0, 0, 0.1, 1.0]]))"
    assert run_script(tmp_path, source) == "[1]\n"  # The pole is falling to the right.


OWN_MODULE = """
from dataclasses import dataclass
from parenv.agents import C51, C51Config, QNetwork

class Own(C51):
    build_model = staticmethod(lambda *given: QNetwork(*given))

@dataclass(frozen=True, kw_only=True)
class WindowConfig(C51Config):
    window: int = 3

class Clashing(C51):
    config_class = WindowConfig
"""


def test_the_commands_give_a_subclass_its_bases_preset_and_open_its_own_model_when_told(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_c51.py").write_text(OWN_MODULE)
    main(shlex.split("train drive --agent my_c51:Own --num-envs 1 --replay-size 1e3 --steps 1 --out run"))
    assert "parenv eval run --agent my_c51:Own" in capsys.readouterr().out
    del sys.modules["my_c51"], ALGORITHMS["own"]
    with pytest.raises(SystemExit, match="--agent module:Class"):
        main(shlex.split("eval run --episodes 1 --max-steps 2"))
    assert main(shlex.split("eval run --episodes 1 --max-steps 2 --agent my_c51:Own")) == 0
    with pytest.raises(SystemExit, match="has a setting window, and so does the command"):
        main(shlex.split("train 2048 --agent my_c51:Clashing"))
    del sys.modules["my_c51"]
