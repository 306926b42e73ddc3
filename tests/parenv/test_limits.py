"""The limits of a machine, a container or a cluster job: cores, memory, descriptors and file sizes."""

import errno
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from parenv import SerialVecEnv, cgroups, limits, make_vec
from parenv.files import writing
from parenv.system import SYSTEM
from tests.helpers import FORKED, ROOT, kill, needs_linux, needs_unix, run_script, start_script
from tests.toys import Counter

pytestmark = pytest.mark.timeout(90)

MIB = 2**20


def ulimit(name, value):
    """A `preexec_fn` that sets a limit as the shell's `ulimit` does."""
    import resource

    return partial(resource.setrlimit, getattr(resource, f"RLIMIT_{name}"), (value, value))


@needs_linux
def test_a_batch_larger_than_dockers_dev_shm_does_not_use_it():
    def used():
        stats = os.statvfs("/dev/shm")
        return (stats.f_blocks - stats.f_bfree) * stats.f_frsize

    class Large(Counter):
        def observe(self):
            return np.ones(self.observation_space.shape, np.uint8)

    before = used()
    with FORKED([partial(Large, space=spaces.Box(0, 255, (2**22,), np.uint8))] * 20) as envs:
        assert envs.reset()[0].sum() == 80 * 2**20
        assert used() - before < 2**20


@needs_unix
def test_4096_envs_need_few_descriptors(tmp_path):
    source = """
        import numpy, parenv
        from tests.toys import Counter
        with parenv.SubprocVecEnv([Counter] * 4096, num_workers=8) as envs:
            envs.reset()
            print(envs.step(numpy.zeros(4096, int))[1].sum())
    """
    assert run_script(tmp_path, source, preexec_fn=ulimit("NOFILE", 1024)) == "4096.0\n"


@needs_unix
def test_running_out_of_descriptors_is_one_error_and_leaves_no_worker(tmp_path):
    source = """
        import parenv, psutil
        from tests.toys import Counter
        try:
            parenv.SubprocVecEnv([Counter] * 40, num_workers=40, context="fork")
        except parenv.WorkerError as error:
            print(error, psutil.Process().children())
    """
    out = run_script(tmp_path, source, preexec_fn=ulimit("NOFILE", 40))
    assert "Too many open files" in out
    assert out.endswith("lower num_workers or raise the limit []\n")


def test_a_request_past_the_limits_is_refused_with_its_size(monkeypatch):
    built = []

    def megabyte():
        built.append(None)
        return Counter(space=spaces.Box(0, 255, (2**20,), np.uint8))

    with pytest.raises(MemoryError, match=r"102,400 envs takes 100\.0 GiB, and parenv's limit is 64\.0 GiB"):
        SerialVecEnv([megabyte] * 102_400)
    monkeypatch.setattr(limits, "tightest_memory_limit", lambda: limits.MemoryLimit(2**30, None))
    with pytest.raises(MemoryError, match=r"1,024 envs takes 1\.0 GiB .* but 1\.0 GiB is free"):
        SerialVecEnv([megabyte] * 1024)
    assert len(built) == 2
    with pytest.raises(ValueError, match="1,000,000,000 envs is past parenv's limit of 16,777,216"):
        make_vec("CartPole-v1", 10**9)
    with pytest.raises(ValueError, match="2,000 workers is past"):
        make_vec("CartPole-v1", 2000, num_workers=2000)


# Each layout has the text of /proc/self/cgroup, and for each mount its root, folder, file system and options.
V2 = "0::/jobs/one", [("/", "unified", "cgroup2", "rw")]
SLURM_V1 = (
    "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/slurm/job_7/step_0\n3:cpuset:/other\n0::/",
    [("/", "memory", "cgroup", "rw,memory"), ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct")],
)
DOCKER_V1 = "4:cpu:/docker/abc/inner", [("/docker/abc", "cpu", "cgroup", "rw,cpu")]


@pytest.fixture
def use_cgroups(tmp_path, monkeypatch):
    def use(layout, files):
        own, mounts = layout
        lines = [
            f"37 36 0:33 {root} {tmp_path / folder} rw,relatime shared:9 - {kind} cgroup {options}"
            for root, folder, kind, options in mounts
        ]
        for name, text in {"cgroup": own, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(cgroups, "PROC_SELF", tmp_path)

    return use


def quota_v1(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


@needs_linux
@pytest.mark.parametrize(
    ("layout", "files", "cores"),
    [
        (V2, {"unified/cpu.max": "max 100000"}, 8),
        (V2, {"unified/jobs/one/cpu.max": "250000 100000"}, 3),
        (V2, {"unified/jobs/cpu.max": "50000 100000", "unified/jobs/one/cpu.max": "max 100000"}, 1),
        (SLURM_V1, quota_v1("cpu,cpuacct", -1), 8),
        (SLURM_V1, quota_v1("cpu,cpuacct", -1) | quota_v1("cpu,cpuacct/slurm/job_7", 400_000), 4),
        (SLURM_V1, quota_v1("cpu,cpuacct/slurm/job_8", 100_000), 8),
        (DOCKER_V1, quota_v1("cpu", 200_000), 2),
        (DOCKER_V1, quota_v1("cpu", 600_000) | quota_v1("cpu/inner", 300_000), 3),
    ],
)
def test_usable_cores_follow_affinity_and_quota(layout, files, cores, use_cgroups, monkeypatch):
    use_cgroups(layout, files)
    monkeypatch.setattr(SYSTEM, "affinity", lambda _: set(range(8)))
    assert limits.usable_cores() == cores


@needs_linux
@pytest.mark.parametrize(
    ("layout", "files"),
    [
        (
            V2,
            {
                "unified/jobs/memory.max": 100 * MIB,
                "unified/jobs/memory.current": 90 * MIB,
                "unified/jobs/memory.stat": f"anon {60 * MIB}\nactive_file {10 * MIB}\ninactive_file {20 * MIB}",
                "unified/jobs/one/memory.max": "max",
            },
        ),
        (
            SLURM_V1,
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 100 * MIB,
                "memory/slurm/job_7/memory.usage_in_bytes": 90 * MIB,
                "memory/slurm/job_7/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MIB}",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_free_memory_is_a_jobs_limit_less_what_it_uses_apart_from_the_file_cache(layout, files, use_cgroups):
    use_cgroups(layout, files)
    assert limits.tightest_memory_limit().free == 40 * MIB
    with pytest.raises(MemoryError, match=r"40\.0 MiB is free under .* limit of 100\.0 MiB \(its cgroup\); raise"):
        SerialVecEnv([partial(Counter, space=spaces.Box(0, 255, (MIB,), np.uint8))] * 32)


@needs_linux
@pytest.mark.filterwarnings("ignore:restart")
def test_a_worker_can_be_restarted_when_the_batch_has_taken_the_free_memory(use_cgroups):
    use_cgroups(V2, {"unified/memory.max": 10 * MIB, "unified/memory.current": 0})
    with FORKED([partial(Counter, space=spaces.Box(0, 255, (MIB,), np.uint8))] * 4, on_error="restart") as envs:
        envs.reset()
        use_cgroups(V2, {"unified/memory.current": 8 * MIB})
        kill(envs.worker_pids[0])
        assert envs.step([0] * 4)[3].tolist() == [True, True, False, False]


@needs_linux
@pytest.mark.parametrize(("bound_to", "cores"), [(64, 8), (32, 8), (8, 8), (4, 4)])
def test_eight_ranks_share_the_launchers_64_cores_once_however_they_are_bound(bound_to, cores):
    """This process is the launcher. A shell stands between it and the rank, as with `torchrun --no-python`."""
    source = (
        "import os; from parenv import cgroups, limits; cgroups.cpu_quotas = list; "
        f"os.sched_getaffinity = lambda pid: set(range(64 if pid == {os.getpid()} else {bound_to})); "
        "print(limits.usable_cores())"
    )
    environment = os.environ | {"TORCHELASTIC_RUN_ID": "test", "LOCAL_WORLD_SIZE": "8"}
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, source]
    assert subprocess.check_output(command, env=environment, cwd=ROOT, text=True) == f"{cores}\n"


LARGE_ENVS = """
    import gymnasium, numpy, parenv
    from parenv.console import plain_errors
    from tests.toys import Counter, returning

    def make():
        return Counter(returning(4, {"score": 3}), space=gymnasium.spaces.Box(0, 255, (2**14,), numpy.uint8))

    def run(num_envs, **options):
        with plain_errors(), parenv.SubprocVecEnv([make] * num_envs, num_workers=2, **options) as envs:
            envs.reset()
            for _ in range(3):
                info = envs.step([0] * num_envs)[4]
            print(info["score"].sum())
"""


def error_of(folder, source, **options):
    with start_script(folder, source, **options) as process:
        _, err = process.communicate(timeout=60)
    assert process.returncode == 1
    return err


@needs_unix
def test_workers_run_under_a_file_size_limit_that_only_the_batch_fits(tmp_path):
    """The batch takes just over 512 KiB. The info and observation buffers would reach the limit."""
    source = LARGE_ENVS + "    run(32); run(128, shared_memory=False)"
    assert run_script(tmp_path, source, preexec_fn=ulimit("FSIZE", 2**19 + 2**12)) == "96\n384\n"


@needs_unix
def test_a_batch_past_the_file_size_limit_is_one_message_that_names_it(tmp_path):
    (line,) = error_of(tmp_path, LARGE_ENVS + "    run(128)", preexec_fn=ulimit("FSIZE", MIB)).splitlines()
    assert line.startswith("error: cannot map 2.0 MiB")
    assert "raise the file-size limit of 1.0 MiB (ulimit -f)" in line
    assert "shared_memory=False" in line


@needs_unix
def test_a_file_past_the_file_size_limit_is_one_message_that_names_it(tmp_path):
    source = """
        import pathlib, parenv.console, parenv.files
        with parenv.console.plain_errors():
            parenv.files.write_atomically(pathlib.Path("big"), bytes(2**21))
    """
    expected = "error: cannot write big (File too large); raise the file-size limit of 1.0 MiB (ulimit -f)\n"
    assert error_of(tmp_path, source, preexec_fn=ulimit("FSIZE", MIB)) == expected


@pytest.mark.parametrize(
    ("number", "hint"),
    [(errno.EROFS, "not mounted read-only"), (errno.EDQUOT, "disk quota"), (errno.ENOSPC, "free some space")],
)
def test_a_refused_write_gives_the_hint_for_its_cause(number, hint, tmp_path):
    with pytest.raises(OSError, match=f"cannot write .*{hint}"), writing(tmp_path):
        raise OSError(number, os.strerror(number))


@needs_linux
@pytest.mark.parametrize(
    ("name", "flag", "request_"),
    [
        ("AS", "-v", "run(2**16)"),
        ("DATA", "-d", "run(2**16)"),
        ("AS", "-v", "parenv.workers.memory.map_memory(2**31)"),
        ("AS", "-v", "bytearray(2**31)"),
        ("AS", "-v", "raise SystemError('returned NULL without setting an exception')"),
    ],
)
def test_a_request_past_a_memory_ulimit_is_one_message_that_names_it(name, flag, request_, tmp_path):
    err = error_of(tmp_path, f"{LARGE_ENVS}    with plain_errors(): {request_}", preexec_fn=ulimit(name, 2**30))
    assert err.startswith("error: ")
    assert err.count(f"limit of 1.0 GiB (ulimit {flag})") == 1
    assert "Traceback" not in err


@needs_linux
def test_shared_memory_is_in_memory_on_a_python_without_memfd_create(tmp_path):
    source = """
        import os
        vars(os).pop("memfd_create", None)
        import parenv, tests.toys
        with parenv.SubprocVecEnv([tests.toys.Counter]):
            print({line.split()[5] for line in open("/proc/self/maps") if " rw-s " in line})
    """
    assert run_script(tmp_path, source) == "{'/memfd:parenv'}\n"
