import oarlock as paddle
from oarlock.cli import main


def test_a_working_machine(capsys, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "file"))
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert text.count(" ok: ") == 3 and "vectors of" in text and "cannot be used" in text


def test_a_wrong_result_fails_it(capsys, monkeypatch):
    monkeypatch.setattr(paddle, "tanh", paddle.sigmoid)
    assert main(["doctor"]) == 1
    assert "2 of the checks failed" in capsys.readouterr().out
