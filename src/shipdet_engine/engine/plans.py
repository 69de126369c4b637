"""Compiled plans that gave the recorded answer, kept in the user's cache."""

import json
import zlib
from dataclasses import dataclass

from shipdet_engine.storage import cache_folder, keep_in_cache, sha256


@dataclass(frozen=True)
class Plan:
    data: bytearray  # writable, so that a runtime can use it without a copy
    batch: int
    lanes: int
    limited_at: int | None = None  # the bytes that were free, if they limited the batch or lanes


class PlanSlot:
    """The place of one plan. Another GPU, runtime version or graph gives another place."""

    def __init__(self, *tied_to: object) -> None:
        self.path = cache_folder("plans") / f"{sha256(repr(tied_to).encode())[:32]}.plan"

    def read(self) -> Plan | None:
        """None if it is absent or damaged: a runtime may load a damaged plan and run it wrongly."""
        try:
            with self.path.open("rb") as file:
                header = json.loads(file.readline())
                data = bytearray(self.path.stat().st_size - file.tell())
                file.readinto(data)
            if header["crc32"] == zlib.crc32(data):
                return Plan(data, header["batch"], header["lanes"], header["limited_at"])
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def write(self, plan: Plan) -> None:
        header = {
            "crc32": zlib.crc32(plan.data),
            "batch": plan.batch,
            "lanes": plan.lanes,
            "limited_at": plan.limited_at,
        }
        keep_in_cache(self.path, json.dumps(header).encode() + b"\n" + plan.data)
