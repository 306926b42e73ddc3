"""Reading ScenarioNet data sets, and the drives that are recovered from them. None of it needs MetaDrive."""

import collections
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parenv.envs.scenes import recorded_drives
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.unpickle import read_pickle
from tests.envs.logs import FRAMES, light, line, real, scene, track, write

LIDAR, SIDE, LINE, OTHERS = slice(12, 92), slice(92, 102), slice(102, 112), slice(112, None)


def drives(folder, *scenes, **options):
    return list(recorded_drives(write(folder, *scenes) if scenes else folder, **options).iterate_episodes())


def test_a_car_sees_its_surroundings_in_its_own_frame(tmp_path):
    north = np.pi / 2
    features = {
        "1": line("ROAD_EDGE_BOUNDARY", (4, -20), (4, 100)),
        "2": line("ROAD_LINE_BROKEN_SINGLE_WHITE", (-1.5, -21), (-1.5, 100)),
        "3": line("ROAD_LINE_SOLID_SINGLE_YELLOW", (-6, -20), (-6, 100)),
    }
    others = track(0, 17, 0, north), track(-10.5, 0, kind="PEDESTRIAN", size=(1, 1)), track(0, -40, 3, north)
    (drive, _) = drives(tmp_path, scene(track(0, 0, 10, north), *others, features=features), nearest_vehicles=3)
    obs = drive.observations[0]
    assert obs[:8] == pytest.approx([10 / 40, 0, 4 / 20, 2 / 20, 1, 0, 59 / (59 + 50), 0], abs=1e-5)
    assert obs[LIDAR][[0, 20, 40, 60]] * 30 == pytest.approx([15, 10, 30, 30], abs=1e-3)
    assert obs[SIDE][[0, 5]] * 8 == pytest.approx([6, 4], abs=0.04)  # the broken line does not stop these
    assert obs[LINE][[0, 5]] * 3 == pytest.approx([1.5, 3], abs=0.04)
    ahead, behind = [1, 17 / 50, 0, -10 / 40, 0, 1, 0], [1, -40 / 50, 0, -7 / 40, 0, 1, 0]
    assert obs[OTHERS] == pytest.approx([*ahead, *behind, *[0] * 7], abs=1e-5)


def test_a_car_sees_the_light_that_its_own_lane_leads_to_until_it_passes_it(tmp_path):
    street = "LANE_SURFACE_STREET"
    features = {
        "1": line(street, (-10, 0), (10, 0), [2]),
        "2": line(street, (10, 0), (30.5, 0), [3]),
        "3": line(street, (30.5, 0), (70, 0)),
        "4": line(street, (70, 0.2), (-10, 0.2)),  # the other way
        "5": line(street, (-10, 3.5), (70, 3.5)),
    }
    changing = ["LANE_STATE_STOP"] * 10 + ["LANE_STATE_ARROW_CAUTION"] * 5 + [None] * 5 + ["LANE_STATE_GO"] * 40
    lights = light(3, (30.5, 0), changing), light(4, (20, 0.2), changing[::-1]), light(5, (20, 3.5), changing[::-1])
    (drive,) = drives(tmp_path, scene(track(0, 0.15, 10), features=features, lights=lights))
    expected = np.zeros((len(drive.observations), 4))
    expected[:10, 0] = expected[10:15, 1] = expected[20:31, 2] = 1
    expected[:, 3] = expected.sum(axis=1) * (1 - (30.5 - np.arange(len(expected))) / 50)
    assert drive.observations[:, 8:12] == pytest.approx(expected, abs=1e-4)


def test_a_drive_runs_from_a_moving_vehicles_first_frame_to_its_goal(tmp_path):
    gappy = track(0, 0, 9, first=5, last=45)
    gappy["state"]["valid"][20:24], gappy["state"]["position"][20:24] = False, np.nan
    parked, walker, early = track(0, 9, 0.4), track(0, 19, 2, kind="PEDESTRIAN"), track(0, 29, 3, last=20)
    first, second = drives(tmp_path, scene(gappy, parked, walker, early))
    assert (len(first.actions), len(second.actions)) == (14, 38)  # the first frames within 2 m of the ends
    assert second.rewards == pytest.approx([0.9] * 37 + [10])
    assert (second.terminations.nonzero()[0].tolist(), len(second.observations)) == ([37], 39)
    assert second.observations[:, 0] * 40 == pytest.approx(9, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "scenes", "expected"), [("waymo", 16, 218), ("waymo_old_layout", 1, 63), ("nuscenes", 2, 41)]
)
def test_every_layout_of_real_recordings_opens(name, scenes, expected):
    moving = 0
    for path in real(name).rglob("sd_*.pkl"):
        for each in read_pickle(path)["tracks"].values():
            points = np.asarray(each["state"]["position"])[np.asarray(each["state"]["valid"]) > 0, :2]
            moving += each["type"] == "VEHICLE" and len(points) > 1 and np.linalg.norm(points[-1] - points[0]) >= 3
    found, space = drives(real(name)), recorded_drives(real(name)).observation_space
    assert (len(SceneSet(real(name))), len(found), moving) == (scenes, expected, expected)
    assert all(obs in space for drive in found for obs in drive.observations[::20])


def test_a_set_of_100_000_opens_from_its_index_and_keeps_few_scenes(tmp_path):
    (tmp_path / "part").mkdir()
    names = [f"sd_{index:06}.pkl" for index in range(100_000)]
    (tmp_path / "dataset_summary.pkl").write_bytes(pickle.dumps({name: {} for name in reversed(names)}))
    (tmp_path / "dataset_mapping.pkl").write_bytes(pickle.dumps(dict.fromkeys(names, "part")))
    for index in range(70_000, 70_006):
        (tmp_path / "part" / names[index]).write_bytes(pickle.dumps(scene(track(0, 0, index % 10 + 1))))
    scenes = SceneSet(tmp_path, cache_size=2)
    assert [scenes[index].tracks.bodies["speed"][0, 0] for index in (70_000, 70_003)] == [1, 4]
    loaded = [weakref.ref(scenes[index].tracks.bodies) for index in range(70_000, 70_006)]
    gc.collect()
    assert [each() is not None for each in loaded] == [False] * 4 + [True] * 2
    with pytest.raises(FileNotFoundError, match=r"sd_000005\.pkl is missing"):
        scenes[5]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_reads_as_pickle_would_read_it(protocol, tmp_path):
    arrays = [
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        np.array([True, False]),
        np.array(["go", "stop"]),
        np.array(["go", None], object),
        np.zeros((0, 3)),
    ]
    rest = [
        np.float32(1.5),
        np.int64(3),
        np.str_("a"),
        {1, 2},
        collections.defaultdict(int, a=1),
        collections.OrderedDict(b=2),
    ]
    (tmp_path / "file").write_bytes(pickle.dumps({"arrays": arrays, "rest": rest}, protocol))
    content = read_pickle(tmp_path / "file")
    assert content["rest"] == rest
    for read, written in zip(map(np.asarray, content["arrays"]), arrays, strict=True):
        assert (read.dtype, read.shape, read.tolist()) == (written.dtype, written.shape, written.tolist())


class Reduced:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


@pytest.mark.parametrize("name", ["sd_0.pkl", "dataset_summary.pkl", "dataset_mapping.pkl"])
@pytest.mark.parametrize(
    "trap",
    [
        Reduced(Path.touch, (Path("sprung"),)),
        Reduced(eval, ("open('sprung', 'w')",)),
        Reduced(np.save, ("sprung", 1)),
        Reduced(np.ndarray, ((1,), np.dtype(object), b"AAAAAAAA")),
        Reduced(np.zeros(1).__reduce__()[0], (np.ndarray, (0,), b"b"), (1, (1,), np.dtype(object), False, b"AAAAAAAA")),
    ],
)
def test_a_pickle_that_is_not_plain_data_is_refused_and_never_run(name, trap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write(tmp_path / "set", scene(track(0, 0, 5)))
    (folder / name).write_bytes(pickle.dumps({"x": trap}))
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        drives(folder)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@settings(max_examples=40)
@given(share=st.floats(0, 0.999))
def test_a_file_that_is_cut_off_anywhere_is_named(tmp_path, share):
    path = write(tmp_path, scene(track(0, 0, 5))) / "sd_0.pkl"
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"cannot read .*sd_0\.pkl: .*; copy it again"):
        drives(tmp_path)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda good: good.pop("tracks"), "it has no 'tracks'"),
        (lambda good: good["metadata"].update(ts=np.arange(FRAMES) / 2), "not 0.1 s apart"),
        (lambda good: good["tracks"]["0"]["state"]["heading"].fill(np.nan), "track 0 has a NaN"),
        (lambda good: good["tracks"]["0"]["state"].update(valid=np.ones(7)), "reshape"),
        (lambda good: good["map_features"].update(far=line("ROAD_EDGE_MEDIAN", (0, 0), (1e9, 1e9))), "feature far"),
        (lambda good: good["tracks"]["0"]["state"]["position"][9].fill(1e7), "track 0 goes over 5,000 m"),
        (lambda good: good["tracks"]["0"]["state"].pop("length"), "it has no 'length'"),
        (lambda good: good.update(length=1), "fewer than two frames"),
        (lambda good: good.update(length=np.inf), "infinity"),
    ],
)
def test_an_unusable_scene_is_named_with_the_cause(corrupt, cause, tmp_path):
    corrupt(corrupted := scene(track(0, 0, 5)))
    with pytest.raises(ValueError, match=rf"sd_0\.pkl is not a usable scene: .*{cause}"):
        drives(tmp_path, corrupted)


def test_the_envs_own_options_leave_the_drives_as_they_are(tmp_path):
    (plain,), (given,) = (drives(tmp_path, scene(track(0, 0, 5)), **each) for each in ({}, {"fast": False}))
    np.testing.assert_array_equal(given.observations, plain.observations)


def test_a_wrong_folder_or_option_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.pkl scene .* no dataset_summary\.pkl; give the folder"):
        drives(tmp_path)
    with pytest.raises(ValueError, match="lists no scene"):
        drives(write(tmp_path / "inner"))
    with pytest.raises(FileNotFoundError, match=r"such as .*inner"):
        drives(tmp_path)
    with pytest.raises(ValueError, match="within the 1 scenes"):
        drives(tmp_path, scene(), scene_range=(0, 2))
    with pytest.raises(TypeError, match="did you mean 'nearest_vehicles'"):
        drives(tmp_path, nearest_vehicle=10)
