import functools
import hashlib
import tarfile
import zipfile
from pathlib import Path

import pytest

from oarlock import utils


def test_a_download_is_verified_and_cached(served, tmp_path):
    folder, address = served
    (folder / "w.pdparams").write_bytes(b"weights")
    fetch = functools.partial(utils.download.get_path_from_url, f"{address}/w.pdparams", str(tmp_path / "cache"))
    with pytest.raises(RuntimeError, match="MD5"):
        fetch("0" * 32)
    assert list((tmp_path / "cache").iterdir()) == []
    assert Path(fetch(hashlib.md5(b"weights").hexdigest())).read_bytes() == b"weights"
    (folder / "w.pdparams").unlink()
    assert Path(fetch()).read_bytes() == b"weights"
    with pytest.raises(RuntimeError, match="cannot download"):
        fetch(check_exist=False)


def test_an_archive_is_unpacked(served, tmp_path):
    with zipfile.ZipFile(served[0] / "data.zip", "w") as archive:
        archive.writestr("top/a.txt", "a")
    assert Path(utils.download.get_path_from_url(f"{served[1]}/data.zip", str(tmp_path)), "a.txt").read_text() == "a"


@pytest.mark.parametrize("has_filter", [True, False])
def test_a_tar_archive_is_unpacked_only_inside_its_folder(served, tmp_path, monkeypatch, has_filter):
    if not has_filter:
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
    (tmp_path / "a.txt").write_text("a")

    def unpacked(name):
        with tarfile.open(served[0] / "data.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "a.txt", name)
        return utils.download.get_path_from_url(f"{served[1]}/data.tar.gz", str(tmp_path / "cache"), check_exist=False)

    assert Path(unpacked("top/a.txt"), "a.txt").read_text() == "a"
    with pytest.raises(tarfile.TarError):
        unpacked("../../outside.txt")
    assert not (tmp_path / "outside.txt").exists()


def test_small_helpers():
    with pytest.raises(ImportError, match="pip install no_such_package"):
        utils.try_import("no_such_package.part")
    with pytest.warns(DeprecationWarning, match="use g instead"):
        assert utils.deprecated("g", level=1)(abs)(-1) == 1
    utils.require_version("2.6", "3.4.0")
    with pytest.raises(RuntimeError, match="4 or later"):
        utils.require_version("4")


def test_a_file_that_is_only_named_like_an_archive_is_left_alone(served, tmp_path):
    (served[0] / "model.pth.tar").write_bytes(b"weights")
    found = utils.download.get_path_from_url(f"{served[1]}/model.pth.tar", str(tmp_path))
    assert Path(found).read_bytes() == b"weights"
    with pytest.raises(TypeError, match="not a tar or zip"):
        utils.download.unpack(found)


def test_each_host_keeps_one_endpoint():
    assert utils.download.first_endpoints(["a:2", "b:1", "a:1"]) == {"a:1", "b:1"}


def test_structures_are_compared():
    utils.assert_same_structure({"a": [1], "b": 2}, {"b": 3, "a": (4,)}, check_types=False)
    with pytest.raises(TypeError, match="a list and a tuple"):
        utils.assert_same_structure([[1]], [(1,)])
    with pytest.raises(ValueError, match="differ"):
        utils.assert_same_structure([1, [2]], [[1], 2])
    assert (utils.to_sequence("a"), utils.to_sequence((1,))) == (["a"], (1,))
