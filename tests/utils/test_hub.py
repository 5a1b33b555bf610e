import hashlib
import sys
import zipfile

import numpy as np
import pytest

import oarlock as paddle
from oarlock import hub

HUBCONF = '''
dependencies = ["numpy"]

def line(width=1):
    """A linear layer."""
    from hub_test_parts import make
    return make(width)

def _hidden(): ...
'''
FILES = {"hubconf.py": HUBCONF, "hub_test_parts.py": "import oarlock\nmake = lambda n: oarlock.nn.Linear(2, n)"}


@pytest.fixture(autouse=True)
def only_this_tests_server(served, tmp_path, monkeypatch):
    url = served[1] + "/{owner}-{name}-{branch}.zip"
    monkeypatch.setattr(hub, "_HOSTS", {name: host._replace(archive_url=url) for name, host in hub._HOSTS.items()})
    monkeypatch.setattr(hub, "HUB_DIR", str(tmp_path / "hub"))
    yield
    sys.modules.pop("hub_test_parts", None)


def test_a_local_repository(tmp_path):
    with pytest.raises(RuntimeError, match=r"no hubconf\.py"):
        hub.list(tmp_path, "local")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert hub.list(tmp_path, "local") == ["line"]
    assert hub.help(tmp_path, "line", "local") == "A linear layer."
    assert hub.load(tmp_path, "line", "local", width=3).weight.shape == [2, 3]
    with pytest.raises(RuntimeError, match="no model 'lime'; it has line"):
        hub.load(tmp_path, "lime", "local")
    (tmp_path / "hubconf.py").write_text("dependencies = ['no_such_package']")
    with pytest.raises(RuntimeError, match="not installed: no_such_package"):
        hub.list(tmp_path, "local")
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize(
    ("source", "suffix", "branch"), [("github", "", "main"), ("gitee", "", "master"), ("gitee", ":v1", "v1")]
)
def test_a_hosted_repository_is_cached(served, source, suffix, branch):
    path, repository = served[0] / f"me-models-{branch}.zip", f"me/models{suffix}"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in FILES.items():
            archive.writestr(f"models-{branch}/{name}", text)
    assert hub.list(repository, source) == hub.list(repository, source, force_reload=True) == ["line"]
    path.write_text("<html>Sign in</html>")
    with pytest.raises(RuntimeError, match="did not give a zip"):
        hub.list(repository, source, force_reload=True)
    assert hub.load(repository, "line", source).weight.shape == [2, 1]


def test_bad_names_are_explained():
    with pytest.raises(ValueError, match="source='local'"):
        hub.list("/some/folder")
    with pytest.raises(ValueError, match="'github', 'gitee' or 'local'"):
        hub.list("me/models", "elsewhere")


def test_a_checkpoint_is_downloaded_and_verified(served):
    folder, address = served
    paddle.save({"w": paddle.ones([2])}, folder / "w.pdparams")
    digest = hashlib.sha256((folder / "w.pdparams").read_bytes()).hexdigest()
    url = f"{address}/w.pdparams"
    assert hub.load_state_dict_from_url(url, check_hash=True, file_name=f"w-{digest[:8]}.pd")["w"].tolist() == [1, 1]
    assert type(hub.load_state_dict_from_url(url, map_location="numpy")["w"]) is np.ndarray
    with pytest.raises(RuntimeError, match="SHA-256"):
        hub.load_state_dict_from_url(url, check_hash=True, file_name="w-00000000.pd")
