"""Choosing scenes and drivers, the cache of converted scenes, and the corrections for each converter."""

import os
import pickle
import zlib

import numpy as np
import pytest

from parenv.cli import main
from parenv.envs import drive
from parenv.envs.scenes import SceneSet, cache, recorded_drives, write_crossroads
from parenv.envs.scenes.records import NO_LIGHT, RED
from parenv.envs.scenes.scene import read_scene
from parenv.envs.traffic.records import KERB
from tests.envs.logs import FAR, FRAMES, light, line, real, scene, track, write
from tests.envs.metadrive.test_in_scenes import play
from tests.helpers import assert_identical


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    """Give each test an empty cache, and list the files that it converts."""
    monkeypatch.setenv("PARENV_CACHE", str(tmp_path / "cache"))
    names = []
    monkeypatch.setattr(cache, "read_scene", lambda path: names.append(path.name) or read_scene(path))
    return names


def numbered(folder, count, scenario=str):
    """Write scenes with no summary. In scene n, one car drives at n + 1 m/s."""
    scenes = (scene(track(0, 0, number + 1), scenario_id=scenario(number)) for number in range(count))
    (write(folder, *scenes) / "dataset_summary.pkl").unlink()
    return folder


def names(scenes):
    return [info.name for info in scenes.infos]


def test_a_folder_with_no_summary_opens_in_order_of_name_as_text(tmp_path):
    folder = numbered(tmp_path / "set", 11)
    (folder / "._sd_0.pkl").write_bytes(b"macOS leaves these")
    assert [round(each.tracks.bodies["speed"][0, 0]) for each in SceneSet(folder)] == [1, 2, 11, *range(3, 11)]


def test_a_scene_is_converted_once_for_all_its_links_and_reads_back_the_same(tmp_path, conversions):
    folder = write_crossroads(tmp_path / "set", 1)
    (path,) = folder.glob("sd_*")
    (links := tmp_path / "links").mkdir()
    for name in ("a.pkl", "b.pkl"):
        (links / name).symlink_to(path)
    first, *others = *SceneSet(folder), *SceneSet(folder), *SceneSet(links)
    assert (conversions, names(SceneSet(links))) == ([path.name], ["a.pkl", "b.pkl"])
    for other in others:
        np.testing.assert_equal(other._replace(info=None), first._replace(info=None))
        assert other.info[1:] == first.info[1:]
    assert b"pickle" not in b"".join(each.read_bytes() for each in cache.cache_folder().iterdir())


def test_a_change_to_the_conversion_raises_the_caches_version(tmp_path):
    converted = SceneSet(write_crossroads(tmp_path / "set", 1))[0]
    arrays = converted.tracks.bodies, converted.lines.pieces, converted.lanes.pieces
    totals = [round(float(np.abs(array[field] * 1.0).sum())) for array in arrays for field in array.dtype.names]
    checksum = zlib.crc32(repr((totals, int(converted.lights.sum()), converted.info._fields)).encode())
    assert (cache.FORMAT_VERSION, checksum) == (1, 2548520884), "raise FORMAT_VERSION, and put the new pair here"


@pytest.mark.parametrize("suffix", [".npz", ".json"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[::-1]])
def test_a_damaged_cache_is_rebuilt(suffix, damage, tmp_path, conversions):
    folder = numbered(tmp_path / "set", 1)
    expected = SceneSet(folder)[0]
    (file,) = cache.cache_folder().glob(f"*{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        assert SceneSet(folder).infos == [expected.info]
        np.testing.assert_equal(SceneSet(folder)[0], expected)
    assert len(conversions) == 2


def test_a_stale_cache_is_rebuilt_and_one_that_cannot_be_written_is_done_without(tmp_path, monkeypatch, conversions):
    path = numbered(tmp_path / "set", 1) / "sd_0.pkl"
    SceneSet(path.parent)[0]
    path.write_bytes(pickle.dumps(scene(track(0, 0, 7), scenario_id="0")))
    os.utime(path, (1, 1))
    assert SceneSet(path.parent)[0].tracks.bodies["speed"][0, 0] == pytest.approx(7)
    monkeypatch.setattr(cache, "FORMAT_VERSION", 0)
    SceneSet(path.parent)[0]
    assert len(conversions) == 3
    monkeypatch.setenv("PARENV_CACHE", str(path))
    with pytest.warns(UserWarning, match="cannot be written.*PARENV_CACHE"):
        assert SceneSet(path.parent)[0].info.frames == FRAMES


def test_a_split_has_no_scenario_on_both_sides_and_does_not_change_as_the_set_grows(tmp_path):
    folder = numbered(tmp_path / "set", 40, scenario=lambda number: f"scenario {number // 2}")
    train, test = (SceneSet(folder, split=side, test_fraction=0.3) for side in ("train", "test"))
    assert len(train) + len(test) == 40 > len(train) > len(test)
    assert not {info.id for info in train.infos} & {info.id for info in test.infos}
    assert set(names(SceneSet(folder, (0, 30), split="test", test_fraction=0.3))) <= set(names(test))
    assert names(SceneSet(folder, split="test", test_fraction=0.3, split_seed=1)) != names(test)


def test_scenes_are_chosen_by_a_list_or_a_filter(tmp_path, conversions):
    folder = numbered(tmp_path / "set", 4, scenario="id{}".format)
    assert [path.name for path in SceneSet(folder, scene_list=["sd_2.pkl"]).paths] == ["sd_2.pkl"]
    assert not conversions
    (listing := tmp_path / "list.txt").write_bytes("\ufeffsd_3.pkl \r\n\r\nid1".encode())
    assert names(SceneSet(folder, scene_list=listing)) == ["sd_1.pkl", "sd_3.pkl"]
    assert names(SceneSet(folder, scene_filter=lambda info: info.vehicles[0].distance > 15)) == ["sd_2.pkl", "sd_3.pkl"]
    with pytest.raises(ValueError, match=r"scene_list has 'sd_3\.plk'.*did you mean 'sd_3\.pkl'"):
        SceneSet(folder, scene_list=["sd_3.plk"])
    with pytest.raises(ValueError, match="leave none of the 4 scenes"):
        SceneSet(folder, scene_filter=lambda _: False)


def test_a_damaged_scene_is_named_and_on_request_skipped(tmp_path):
    folder = numbered(tmp_path / "set", 3)
    (folder / "sd_1.pkl").write_bytes(b"")
    with pytest.raises(ValueError, match=r"cannot read .*sd_1\.pkl.*skip_damaged=True"):
        drive.make(scenes=folder)
    with pytest.warns(UserWarning, match=r"1 of the scenes are left out:\n.*sd_1\.pkl"):
        envs = drive.make(scenes=folder, num_worlds=2, skip_damaged=True)
    assert envs.reset(seed=0)[0][:, 0] * 40 == pytest.approx([1, 3], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "speeds"),
    [
        ({}, [2, 4, 6, 8]),
        ({"drivers": "ego"}, [4]),
        ({"drivers": "tracks_to_predict"}, [2, 6]),
        ({"min_distance": 20}, [4, 6]),
        ({"min_seconds": 3}, [2, 4, 6]),
    ],
)
def test_the_chosen_vehicles_drive_and_demonstrate_and_the_rest_replay(options, speeds, tmp_path):
    logs = track(0, 0, 2), track(0, 9, 4), track(0, 19, 6), track(0, 30, 8, last=20), track(0, -8)
    folder = write(tmp_path / "set", scene(*logs, sdc_id=1, tracks_to_predict={"0": {}, "2": {}, "4": {}}))
    obs = np.array([*drive.parallel_env(scenes=folder, nearest_vehicles=4, **options).reset()[0].values()])
    assert obs[:, 0] * 40 == pytest.approx(speeds, abs=1e-3)
    assert (obs[:, 112::7] == 1).all()
    logged = [
        each.observations[0] for each in recorded_drives(folder, nearest_vehicles=4, **options).iterate_episodes()
    ]
    np.testing.assert_allclose(logged, obs, atol=1e-6)


def test_demonstrations_keep_within_a_memory_bound(tmp_path):
    folder = numbered(tmp_path / "set", 10)
    samples = [list(recorded_drives(folder, max_megabytes=0.1, seed=seed).iterate_episodes()) for seed in (0, 0, 1)]
    assert 50_000 < sum(each.observations.nbytes for each in samples[0]) <= 100_000
    first, again, other = ([each.infos["scene"][0] for each in sample] for sample in samples)
    assert first == again != other


def test_a_rotating_pool_plays_every_scene_as_one_that_holds_them_all_does(tmp_path, monkeypatch):
    monkeypatch.setattr("parenv.envs.drive.scene_batch.PLAYS_PER_LOAD", 1)
    folder = numbered(tmp_path / "set", 9)
    envs, whole = (drive.make(scenes=folder, num_worlds=2, poses=True, cache_size=size) for size in (2, 9))
    assert_identical(envs.reset(seed=[7, 3]), whole.reset(seed=[7, 3]))
    seen, held, actions = set(), set(), np.tile([0, 1e-6], (2, 1))
    speeds = np.array([int(name[3:-4]) + 1 for name in names(SceneSet(folder))])
    for _ in range(2500):
        info = envs.step(actions)[4]
        # The scene's number is right only if its car still is where that scene's log has it.
        assert info["x"] - FAR[0] == pytest.approx(speeds[info["scene"]] * info["frame"] / 10, abs=0.01)
        assert info["displacement"] == pytest.approx(0, abs=0.01)
        seen |= set(info["scene"].tolist())
        held.add(len(envs._pool.handles[0].worker.runner.batch._loaded.numbers))
    assert (len(seen), max(held) <= 5) == (9, True)


def test_the_command_lists_a_data_set(tmp_path, capsys):
    folder = numbered(tmp_path / "set", 3, scenario=lambda number: f"[id{number // 2}]")
    assert main(["scenes", str(folder)]) == 0
    out = capsys.readouterr().out
    assert out.splitlines()[3].split() == ["2", "sd_2.pkl", "[id1]", "5.9", "1", "1", "0"]
    assert "Scenes: 3. Distinct scenarios: 2. Drivers: 3." in out
    assert main(["scenes", str(folder), "--names", "--env-arg", "scene_range=(1,3)"]) == 0
    assert capsys.readouterr().out == "sd_1.pkl\nsd_2.pkl\n"


def test_the_command_converts_in_other_processes(tmp_path, monkeypatch, conversions):
    monkeypatch.setattr("parenv.envs.scenes.command.SCENES_PER_PROCESS", 1)
    monkeypatch.setattr("parenv.envs.scenes.command.usable_cores", lambda: 2)
    assert main(["scenes", str(numbered(tmp_path / "set", 3))]) == 0
    assert (conversions, len(list(cache.cache_folder().glob("*.npz")))) == ([], 3)


def test_nuscenes_ego_car_is_longer_than_it_is_wide(tmp_path):
    folder = write(tmp_path / "set", scene(track(0, 0, 5, size=(1.73, 4.08)), dataset="nuscenes", sdc_id="0"))
    assert SceneSet(folder)[0].tracks.bodies["half_length"] == pytest.approx(2.04)
    for each in SceneSet(real("nuscenes"), drivers="ego"):
        assert (each.tracks.bodies["half_length"][:, each.tracks.moving] > 2).all()


def test_nuplans_stop_line_is_at_the_start_of_the_junctions_lane(tmp_path):
    lanes = {
        "1": line("LANE_SURFACE_STREET", (-5, 0), (20, 0), [2]),
        "2": line("LANE_SURFACE_STREET", (20, 0), (50, 0)),
    }
    red = light("2", (28, 0), ["TRAFFIC_LIGHT_RED"] * FRAMES)
    folder = write(tmp_path / "set", scene(track(0, 0, 5), features=lanes, lights=[red], dataset="nuplan"))
    assert (1 - next(recorded_drives(folder).iterate_episodes()).observations[0, 11]) * 50 == pytest.approx(
        20, abs=0.01
    )


def test_argoverses_blocks_of_edges_leave_no_gap_and_do_not_join_two_rings(tmp_path):
    def blocks(ring, centre, points):
        circle = (centre + 30 * np.exp(2j * np.pi * (np.arange(points) % (points - 1)) / (points - 1))).view(float)
        cut = {f"boundary_{ring}{start}": circle.reshape(-1, 2)[start : start + 20] for start in range(0, points, 20)}
        return {name: {"type": "ROAD_LINE_SOLID_SINGLE_WHITE", "polyline": part + FAR} for name, part in cut.items()}

    folder = write(
        tmp_path / "set", scene(track(0, 0, 5), features=blocks(0, 0, 40) | blocks(1, 200, 41), dataset="av2")
    )
    pieces = SceneSet(folder)[0].lines.pieces
    assert 2 * pieces["half_length"].sum() == pytest.approx(2 * 2 * np.pi * 30, abs=1)
    assert (pieces["kind"] & KERB).all()


def test_in_metadrives_own_export_the_outer_lines_are_edges(tmp_path):
    lanes = {f"lane{y}": line("LANE_SURFACE_STREET", (-5, y), (70, y)) for y in (0, 3.5)}
    lines = {f"line{y}": line("ROAD_LINE_SOLID_SINGLE_WHITE", (-5, y), (70, y)) for y in (-1.75, 1.75, 5.25)}
    log = track(0, 0, 10, heading=0.2, bend=-0.006)  # It crosses the middle line alone, and would go on over the next.
    folder = write(tmp_path / "set", scene(log, features=lanes | lines, dataset="metadrive"))
    assert list(play(drive.parallel_env(scenes=folder))[1].values()) == [(0, 27, "out_of_road")]


def test_other_tracks_unknown_lines_and_flashing_red_lights_are_as_in_metadrive(tmp_path):
    lights = [light("1", (9, 0), ["LANE_STATE_FLASHING_STOP"] * 30 + ["LANE_STATE_STOP"] * 30)]
    features = {"1": line("UNKNOWN", (0, 5), (9, 5))}
    (read,) = SceneSet(
        write(tmp_path / "set", scene(track(0, 0, 5), track(9, 0, kind="OTHER"), features=features, lights=lights))
    )
    assert (read.info.tracks, read.lights[[0, -1], 0].tolist()) == (1, [NO_LIGHT, RED])
    assert (read.lines.pieces["kind"] & KERB).all()
