"""Containers' quotas, in folders that are laid out as Linux shows them."""

from pathlib import Path

import pytest

from oarlock.core.platform.cores import Allowance, cgroup_quotas


@pytest.fixture
def quotas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(groups, mounts, files):
        lines = [f"30 25 0:26 {root} {point} rw shared:9 - {kind} cgroup rw" for root, point, kind in mounts]
        for name, text in {"cgroup": groups, "mountinfo": "\n".join(lines), **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text + "\n")
        return {folder.as_posix(): cores for folder, cores in cgroup_quotas(tmp_path).items()}

    return read


def test_version_2_counts_the_ancestors_and_not_the_neighbours(quotas):
    files = {
        "fs/pod/cpu.max": "400000 100000",
        "fs/pod/job/cpu.max": "max 100000",
        "fs/pod/job/task/cpu.max": "550000 100000",
        "fs/other/cpu.max": "100000 100000",
    }
    assert quotas("0::/pod/job/task", [("/", "fs", "cgroup2")], files) == {"fs/pod/job/task": 6, "fs/pod": 4}


@pytest.mark.parametrize(
    ("root", "limited"), [("/", "fs/cpu/docker/id"), ("/docker/id", "fs/cpu")], ids=["host", "container"]
)
def test_version_1(quotas, root, limited):
    groups = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/id\n0::/"
    files = {"fs/cpu/cpu.cfs_quota_us": "-1", "fs/cpu/cpu.cfs_period_us": "100000"}
    files |= {f"{limited}/cpu.cfs_quota_us": "100000", f"{limited}/cpu.cfs_period_us": "50000"}
    assert quotas(groups, [("/", "fs", "tmpfs"), (root, "fs/cpu", "cgroup")], files) == {limited: 2}


def test_a_system_without_cgroups(tmp_path):
    assert cgroup_quotas(tmp_path) == {}


def test_ranks_share_the_quotas_and_cores_that_they_have_in_common():
    everywhere = set(range(64))
    together = Allowance(everywhere, {Path("pod"): 4})
    assert [together.share([together] * ranks) for ranks in (1, 2, 3, 8)] == [4, 2, 1, 1]
    apart = [Allowance(everywhere, {Path("job"): 16, Path("job", task): 4}) for task in "ab"]
    assert apart[0].share(apart) == 4
    pinned = [Allowance(cores, {}) for cores in ({0, 1, 2, 3}, {0, 1, 2, 3}, {4, 5, 6})]
    assert [rank.share(pinned) for rank in pinned] == [2, 2, 3]
