import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

from oarlock.formats.atomic import unchanging, write_files


def write_pair(folder, content):
    write_files({folder / name: lambda stream: stream.write(content) for name in ("program", "weights")})


def test_the_folder_is_synced_after_the_rename_and_so_are_new_folders(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "file", {}

    def note(descriptor):
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            synced[status.st_ino] = path.exists()

    monkeypatch.setattr(os, "fsync", note)
    write_files({path: lambda stream: stream.write(b"data")})
    assert synced == {tmp_path.stat().st_ino: True, path.parent.stat().st_ino: True}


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
