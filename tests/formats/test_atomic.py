import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support.systems import IS_WINDOWS, windows_lacks

from oarlock.core.platform import files
from oarlock.formats.atomic import unchanging, write_files


def write_pair(folder, content):
    write_files({folder / name: lambda stream: stream.write(content) for name in ("program", "weights")})


@windows_lacks("way to sync a folder")
def test_the_folder_is_synced_after_the_rename_and_so_are_new_folders(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "file", {}

    def note(descriptor):
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            synced[status.st_ino] = path.exists()

    monkeypatch.setattr(os, "fsync", note)
    write_files({path: lambda stream: stream.write(b"data")})
    assert synced == {tmp_path.stat().st_ino: True, path.parent.stat().st_ino: True}


def test_a_save_outlasts_a_reader_that_has_the_file_open(tmp_path):
    write_pair(tmp_path, b"old")
    with (tmp_path / "weights").open("rb") as reader, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_pair, tmp_path, b"new")
        wait([writer], timeout=0.2)
        assert reader.read() == b"old"
        reader.close()
        writer.result()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"program": b"new", "weights": b"new"}


@pytest.mark.skipif(not IS_WINDOWS, reason="only Windows refuses to replace an open file")
def test_a_file_that_stays_open_is_named_and_nothing_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.1)
    write_pair(tmp_path, b"old")
    with (tmp_path / "weights").open("rb"), pytest.raises(PermissionError, match=r"keeps it open.*weights"):
        write_pair(tmp_path, b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"program": b"old", "weights": b"old"}


def test_writers_and_readers_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    write_pair(tmp_path, b"first")
    start = threading.Barrier(3)

    def write(content):
        start.wait()
        for _ in range(100):
            write_pair(tmp_path, content)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, content) for content in (b"a", b"b")]
        start.wait()
        for _ in range(200):
            with unchanging(tmp_path):
                assert (tmp_path / "program").read_bytes() == (tmp_path / "weights").read_bytes()
    assert [writer.exception() for writer in writers] == [None, None]
    assert sorted(os.listdir(tmp_path)) == ["program", "weights"]
