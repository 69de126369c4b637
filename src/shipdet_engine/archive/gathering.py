"""One table for the ships of many scenes, gathered from each scene's own."""

import csv
from collections.abc import Iterator
from pathlib import Path

from shipdet_engine.archive.naming import NamedScene
from shipdet_engine.archive.outputs import Outputs
from shipdet_engine.errors import OutputError
from shipdet_engine.results.tables import COLUMNS, as_text
from shipdet_engine.scene.origin import Origin
from shipdet_engine.storage import check_folder, replacing


class Table:
    """A ship's id is STEM#ID, which is unique in an output folder and the same from run to run."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self._folder, self._is_csv = path, folder, path.suffix.lower() == ".csv"
        self._names: dict[str, str] = {}  # of the scenes, by the stem of their results
        if path.suffix.lower() not in (".csv", ".gpkg"):
            raise OutputError(f"{path}: the table must be named .csv or .gpkg")
        if not self._is_csv:
            from shipdet_engine.scene.shapes import why_misread

            if cause := why_misread(path.absolute()) or why_misread(path.resolve()):
                raise OutputError(f"{path}: {cause}")
        check_folder(path.parent)

    def check(self, scenes: list[NamedScene]) -> None:
        """It replaces an earlier table, and nothing else."""
        path, stems = self.path, {s.casefold() for scene in scenes for s in scene.new_stems[:1]}
        will_be_a_scenes = path.stem.casefold() in stems and path.parent.samefile(self._folder)
        if self._is_csv and (will_be_a_scenes or Outputs(path.parent, path.stem).record()):
            raise OutputError(f"{path}: is the name of one scene's table; choose another")
        if path.exists() and not (path.is_file() and self._is_replaceable()):
            raise OutputError(f"{path}: holds something other than a table of ships; it is kept")

    def add(self, origin: Origin, csv_name: str) -> None:
        self._names[csv_name.removesuffix(".csv")] = origin.name

    def write(self) -> int:
        """Returns the number of ships."""
        self._ships = 0
        try:
            with replacing(self.path.resolve()) as draft:
                if self._is_csv:
                    with draft.open("w", newline="", encoding="utf-8", errors="replace") as file:
                        csv.writer(file).writerow(COLUMNS)
                        csv.writer(file).writerows(self._rows())
                else:
                    from shipdet_engine.results.geopackage import write_geopackage

                    write_geopackage(draft, self._rows())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise OutputError(f"{self.path}: cannot write the table: {cause}") from None
        return self._ships

    def _is_replaceable(self) -> bool:
        if not self.path.stat().st_size:
            return True
        if self._is_csv:
            with self.path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.readline(1000).strip() == ",".join(COLUMNS)
        from shipdet_engine.results.geopackage import has_our_layers

        return has_our_layers(self.path)

    def _rows(self) -> Iterator[list[str]]:
        for stem, name in sorted(self._names.items()):
            labels = (each.encode(errors="replace").decode() for each in (stem, name))
            prefix, scene = map(as_text, labels) if self._is_csv else labels
            for number, *cells, _ in self._rows_of(Outputs(self._folder, stem)):
                self._ships += 1
                yield [f"{prefix}#{number}", *cells, scene]

    def _rows_of(self, outputs: Outputs) -> Iterator[list[str]]:
        path = outputs.path("csv")
        try:
            with outputs.locked():  # another run may be replacing it
                file = path.open(newline="", encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise OutputError(f"{path}: {error.strerror}") from None
        with file:
            rows = filter(any, csv.reader(file))
            header = next(rows, None)
            changed = OutputError(f"{path}: its columns were changed; --force writes it again")
            if header != COLUMNS:
                raise changed
            for row in rows:
                if len(row) != len(header):
                    raise changed
                yield row
