"""What names a scene: a file, a product or a URL."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from shipdet_engine.errors import without_secrets
from shipdet_engine.storage import sha256

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".png", ".jpg", ".jpeg", ".bmp", ".vrt", ".npy")
URL = re.compile(r"(https?|s3)://(?:[^/?#]*@)?([^?#]*)(?:\?([^#]*))?", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Origin:
    """A URL's query and password are secrets. Only `address` has them, so never show that."""

    address: str
    product: str | None = None  # a product's own name, whatever its file is called

    @classmethod
    def of(cls, scene: "str | os.PathLike[str] | Origin") -> "Origin":
        return scene if isinstance(scene, Origin) else cls(os.fspath(scene))

    def __str__(self) -> str:
        """For messages."""
        url = URL.match(self.address)
        return f"{url[1].lower()}://{url[2]}" if url else without_secrets(str(Path(self.address)))

    def __repr__(self) -> str:
        return f"Origin({str(self)!r})"

    @property
    def path(self) -> Path | None:
        """None for a URL."""
        return None if URL.match(self.address) else Path(self.address)

    @property
    def name(self) -> str:
        """For the tables' `scene` column, and for titles."""
        return self.product or self._parts.name

    @property
    def stem(self) -> str:
        """For the names of its results."""
        return self.product or self._parts.stem.removesuffix(".tar")

    @property
    def folder_name(self) -> str:
        """Tells apart scenes that have the same stem."""
        if self.path:
            return Path(os.path.realpath(self.path.parent)).name
        return self._parts.parent.name

    @property
    def identity(self) -> str:
        """The same from run to run, however the scene was spelt, linked or signed."""
        if not (url := URL.match(self.address)):
            return os.path.realpath(self.address)
        # In `download?id=7` it is the query that names the file.
        named_by_query = url[3] and not url[2].lower().endswith(RASTER_SUFFIXES)
        return f"{self}#{sha256(url[3].encode())[:12]}" if named_by_query else str(self)

    @property
    def _parts(self) -> PurePath:
        if not (url := URL.match(self.address)):
            return Path(self.address)
        return PurePosixPath(re.sub(r'[\x00-\x1f\\:*?"<>|]', "_", unquote(url[2])))
