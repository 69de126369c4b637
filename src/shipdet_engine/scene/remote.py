"""A raster at a URL that the user gave. GDAL may fetch parts of that one file, and nothing else."""

import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import responses
from pathlib import Path
from typing import Any

from rasterio.io import DatasetReader

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.opening import GDAL_ERRORS, first_cause, gdal_settings, open_alone
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.products.packaging import is_archive
from shipdet_engine.storage import sha256

# The user's own value of any of these, in the environment, is kept.
DEFAULTS = {
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",  # a transfer that stalls for a minute is given up
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    # With no keys at hand GDAL would ask a cloud machine's metadata service. curl refuses this one.
    "CPL_AWS_EC2_API_ROOT_URL": "none://none",
}
GDAL_LOGS = [logging.getLogger(f"rasterio.{name}") for name in ("env", "_env", "_err", "_base")]


class RemoteFile:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        scheme, _, rest = origin.address.partition("#")[0].partition("://")
        if scheme.lower() == "s3":
            self._gdal_name = f"/vsis3/{rest}"
        else:
            self._gdal_name = f"/vsicurl/{scheme.lower()}://{rest.replace(' ', '%20')}"

    def open(self) -> DatasetReader:
        if is_archive(self._origin.name):
            raise SceneError(f"{self._origin}: download this archive, or give the URL of one band")
        with self.access():
            return open_alone(self._gdal_name, str(self._origin))

    @contextmanager
    def access(self) -> Iterator[None]:
        """Wraps every use of the dataset. GDAL's own words stay inside, as they quote the query."""

        def silence(record: logging.LogRecord) -> bool:
            return False

        for log in GDAL_LOGS:
            log.addFilter(silence)
        try:
            with gdal_settings(**self.settings()):
                yield
        except GDAL_ERRORS as error:
            raise SceneError(f"{self._origin}: {self._cause(first_cause(error))}") from None
        finally:
            for log in GDAL_LOGS:
                log.removeFilter(silence)

    def settings(self) -> dict[str, Any]:
        defaults = DEFAULTS | {"AWS_NO_SIGN_REQUEST": "NO" if _has_aws_keys() else "YES"}
        return {name: os.environ.get(name, value) for name, value in defaults.items()} | {
            "CPL_VSIL_CURL_ALLOWED_FILENAME": self._gdal_name,
            "CPL_VSIL_CURL_NON_CACHED": self._gdal_name,  # it may have changed when next opened
            "CPL_VSIL_CURL_USE_HEAD": "?" not in self._gdal_name,  # a signature is for GET alone
            "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
            "GDAL_NUM_THREADS": "1",  # GDAL's own threads would reopen it without these settings
        }

    def _cause(self, text: str) -> str:
        if status := re.search(
            r"(?:HTTP response code|HTTP error code|response_code)\W+([45]\d\d)", text
        ):
            return f"the server answered {status[1]} {responses.get(int(status[1]), '')}".strip()
        if "Range downloading not supported" in text:
            return "the server does not serve parts of files, so download it"
        if "not recognized" in text:
            return "not a TIFF, JPEG 2000, PNG, JPEG or BMP file, or not served by range requests"
        if self._gdal_name.startswith("/vsis3/") and self._origin.address == str(self._origin):
            return text
        if failure := re.match(r"CURL error: ([^/?@]*)$", text):
            return failure[1]
        return "the connection failed or was cut, or the file is corrupt"


def content_version(dataset: DatasetReader) -> str:
    """The sizes of a TIFF's compressed blocks change with its pixels. Others give no such sign."""
    if dataset.driver != "GTiff" or not dataset.compression:
        return uuid.uuid4().hex
    sizes = [
        dataset.get_tag_item(f"BLOCK_SIZE_{col}_{row}", "TIFF", band)
        for band in dataset.indexes
        for (row, col), _ in dataset.block_windows(band)
    ]
    return sha256(repr([dataset.profile, dataset.tags(), sizes]).encode())


def _has_aws_keys() -> bool:
    named = {"AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"}
    return bool(named & set(os.environ)) or Path("~/.aws/credentials").expanduser().exists()
