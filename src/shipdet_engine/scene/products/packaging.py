"""The files of a product, in a folder, a zip or a tar. Nothing is ever unpacked onto the disk."""

import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from shipdet_engine.errors import SceneError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MOST_MEMBERS = 100_000
LARGEST_TAR = 32 << 30  # unpacked, since all of it is passed through to list it
LARGEST_METADATA = 16 << 20
LARGEST_BAND = 2 << 30  # of a compressed member, which is held in memory
ZIP_HEADER = 30  # bytes before a member's name


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


class Package:
    """`sizes` has its ordinary files, by their names within it. No archived link is followed."""

    sizes: dict[str, int]

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str, limit: int = LARGEST_METADATA) -> bytes:
        if self.sizes[name] > limit:
            raise SceneError(f"{self.path}: its {name} is past the limit of {limit >> 20} MiB")
        with self._open(name) as file:
            return file.read(self.sizes[name] + 1)

    def offset_of(self, name: str) -> int | None:
        """Where a member lies in the archive, unless it is compressed."""
        return None

    def _open(self, name: str) -> IO[bytes]:
        raise NotImplementedError


class Folder(Package):
    def __init__(self, path: Path, prefix: str = "") -> None:
        super().__init__(path)
        names = [name for name in os.listdir(path) if name.startswith(prefix)]  # noqa: PTH208
        files = [path / name for name in names]
        for pattern in ("*/*", "*/IMG_DATA/*", "*/IMG_DATA/*/*") if not prefix else ():
            files += (path / "GRANULE").glob(pattern)
        self.sizes = {
            file.relative_to(path).as_posix(): file.stat().st_size
            for file in files
            if file.is_file()
        }

    def _open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")


class Zip(Package):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        super().__init__(path)
        self._archive = archive
        self.sizes = {each.filename: each.file_size for each in archive.infolist()}

    def offset_of(self, name: str) -> int | None:
        member = self._archive.getinfo(name)
        if member.compress_type != zipfile.ZIP_STORED:
            return None
        with self._open(name) as file:  # checks the sum, as JPEG 2000 would not show damage
            while file.read(1 << 20):
                pass
        with self.path.open("rb") as file:
            file.seek(member.header_offset + ZIP_HEADER - 4)
            name_and_extra = sum(int.from_bytes(file.read(2), "little") for _ in range(2))
        return member.header_offset + ZIP_HEADER + name_and_extra

    def _open(self, name: str) -> IO[bytes]:
        member = self._archive.getinfo(name)
        plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & 1 or not plain:
            cause = "is encrypted, or compressed in an unusual way; unpack it"
            raise SceneError(f"{self.path}: its {name} {cause}")
        return self._archive.open(member)


class Tar(Package):
    def __init__(self, path: Path, archive: tarfile.TarFile) -> None:
        super().__init__(path)
        self._archive, self._members = archive, {}
        for member in islice(archive, MOST_MEMBERS + 1):
            if member.offset_data + member.size > LARGEST_TAR:
                raise SceneError(f"{path}: it unpacks past the limit of {LARGEST_TAR >> 30} GiB")
            if member.isfile() and not member.issparse():
                self._members[member.name] = member
        self.sizes = {name: member.size for name, member in self._members.items()}

    def offset_of(self, name: str) -> int | None:
        plain = isinstance(self._archive.fileobj, io.BufferedReader)
        return self._members[name].offset_data if plain else None

    def _open(self, name: str) -> IO[bytes]:
        file = self._archive.extractfile(self._members[name])
        assert file
        return file


@contextmanager
def open_archive(path: Path) -> Iterator[Package]:
    try:
        is_zip = path.suffix.lower() == ".zip"
        with zipfile.ZipFile(path) if is_zip else tarfile.open(path) as archive:
            package = (
                Zip(path, archive) if isinstance(archive, zipfile.ZipFile) else Tar(path, archive)
            )
            if len(package.sizes) > MOST_MEMBERS:
                raise SceneError(f"{path}: its files are past the limit of {MOST_MEMBERS:,}")
            yield package
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        cause = str(error).partition(":")[0]
        raise SceneError(f"{path}: truncated, corrupt or not an archive: {cause}") from None
