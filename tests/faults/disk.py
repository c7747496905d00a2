"""A disk that fills up or loses power, as a SQLite file system over the real one."""

import os
from pathlib import Path

import apsw


class Disk(apsw.VFS):
    """Knows what each file held at its last sync, and what has been written to it since."""

    def __init__(self):
        super().__init__("faulty", "")
        self.room = float("inf")
        self.synced, self.unsynced = {}, {}
        self.on_step = lambda: None

    def xOpen(self, name, flags):
        return File(self, name, flags)

    def xDelete(self, name, sync_folder):
        super().xDelete(name, sync_folder)
        self.synced.pop(name, None)
        self.unsynced.pop(name, None)

    def sync(self, path):
        self.on_step()
        self.synced[path] = self.image(path, lambda: True)
        self.unsynced[path] = []

    def fsync(self, fd, real=os.fsync):
        """For the one sync that the store makes past SQLite."""
        real(fd)
        for path in list(self.synced):
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(fd)):
                self.sync(path)

    def image(self, path, survives):
        data = bytearray(self.synced[path])
        for offset, written in self.unsynced[path]:
            if not survives():
                continue
            if written is None:
                del data[offset:]
            else:
                data += bytes(max(offset - len(data), 0))
                data[offset : offset + len(written)] = written
        return bytes(data)

    def after_power_loss(self, folder, survives):
        """Write into `folder` what the disk would hold if the power went now."""
        folder.mkdir()
        for path in self.synced:
            (folder / Path(path).name).write_bytes(self.image(path, survives))


class File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self.disk, self.path = disk, name.filename() if isinstance(name, apsw.URIFilename) else name
        disk.synced.setdefault(self.path, b"")
        disk.unsynced.setdefault(self.path, [])

    def xWrite(self, data, offset):
        growth = max(offset + len(data) - self.xFileSize(), 0)
        if growth > self.disk.room:
            raise apsw.FullError("database or disk is full")
        self.disk.room -= growth
        self.disk.on_step()
        super().xWrite(data, offset)
        self.disk.unsynced[self.path].append((offset, bytes(data)))

    def xTruncate(self, size):
        super().xTruncate(size)
        self.disk.unsynced[self.path].append((size, None))

    def xSync(self, flags):
        self.disk.sync(self.path)
