"""Today's command and examples still accept the release's flags."""

import json

import pytest

from scripts.snapshot_release import SNAPSHOT, listed_flags

RELEASED = json.loads((SNAPSHOT / "flags.json").read_text("utf-8"))


@pytest.mark.parametrize("command", RELEASED)
def test_a_command_lists_every_released_flag_and_choice(command):
    listed = listed_flags(command)
    assert [flag for flag in RELEASED[command] if flag not in listed] == []
    # A flag whose help lists no choices, such as `--agent NAME`, is taken to accept the released ones.
    lost = {
        flag: set(choices.split()) - set(listed[flag]) for flag, choices in RELEASED[command].items() if listed[flag]
    }
    assert {flag: choices for flag, choices in lost.items() if choices} == {}


def test_a_flag_that_is_only_mentioned_does_not_count_as_listed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import argparse\n"
        "parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--fast', action=argparse.BooleanOptionalAction, help='--gone ' * 60)\n"
        "parser.add_argument('--net', choices=['mlp', 'cnn'], help='unlike --removed')\n"
        "parser.parse_args()\n"
    )
    assert listed_flags("script.py", tmp_path) == {"--help": [], "--fast": [], "--no-fast": [], "--net": ["mlp", "cnn"]}
