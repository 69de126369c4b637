"""Adds INT8 graphs and a screen to a draft, fitted on the user's own scenes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from shipdet_engine.calib.collage import collages
from shipdet_engine.calib.int8 import Int8Search
from shipdet_engine.calib.samples import Sample, emulated, load_graph, runner
from shipdet_engine.calib.scout import fit_scout
from shipdet_engine.calib.screen import DEFAULT_IOU, ROOMY_IOU, ScreenSearch, choose_cutoff
from shipdet_engine.calib.selection import select, survey
from shipdet_engine.calib.tiles import grey_tiles, tiles_for
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.backends import has_block_kernels, open_backend
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.errors import BackendError
from shipdet_engine.export.draft import VARIANTS, EngineDraft, dense_entry
from shipdet_engine.export.quantise import Range
from shipdet_engine.format.known_answer import (
    TOLERANCES,
    KnownAnswer,
    answer_key,
    cell_peaks,
    error_against,
)
from shipdet_engine.format.manifest import (
    SCOUT,
    SCREEN_ANSWERS,
    Graph,
    Screen,
    StoredFile,
    windows_file,
)
from shipdet_engine.format.screen import BlockTuning, ScreenTuning
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings

TILES_SEARCHED = 120  # shared among the scenes
SCOUT_STEPS = 4000
STEPS_A_COLLAGE = 80  # a scout that trains for longer needs more to learn from
# Another processor rounds other values the other way, but lands about as far from FP32.
ANSWER_MARGIN = 1.5


class Calibration:
    """Making one runs the FP32 graph over the scenes. `held_out` ones serve only to judge by."""

    def __init__(
        self,
        draft: EngineDraft,
        scenes: Sequence[Path],
        held_out: Sequence[Path],
        settings: Settings,
        say: Callable[[str], None],
    ) -> None:
        self.draft, self._say, manifest, exporter = draft, say, draft.manifest, draft.exporter
        self._norm, self._threshold = manifest.input, logit_of(manifest.threshold)
        every = [*scenes, *held_out]
        for path in every:  # a bad last scene should not be found after minutes of work
            open_scene(path, settings.band).close()

        def tiles_of(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            say(f"searching {path}")
            most = max(2, tiles_for(TILES_SEARCHED, manifest.tile) // len(every))
            with closing(open_scene(path, settings.band)) as scene:
                scaling = settings.range, manifest.stretch_8_bit
                for grey, owned in grey_tiles(scene.source, manifest.tile, most, *scaling):
                    yield self._norm.apply(grey), owned

        exact = exporter.dense(None)
        self._reference = runner(self._reference_backend(exact), exact)
        seen = survey(map(tiles_of, every), self._reference, self._threshold)
        self.tiles = select(seen, range(len(scenes), len(every)))
        self._answer = KnownAnswer.from_bytes(draft.answer)
        self._probe = self._norm.apply(self._answer.grey)

        say("measuring each tensor")
        self._ranges: dict[str, Range] = {}
        self._means: dict[str, list[np.ndarray]] = {exporter.context or "": []}
        observed = emulated(exact, self._ranges, self._means)
        # The generated tile adds saturated cloud and open sea, which the user's scenes may lack.
        for tile in (self._probe, *(sample.tile for sample in self.tiles.calibrated)):
            observed(tile)

    def add_int8(self, keep: tuple[str, ...] = ()) -> None:
        """The parts in `keep` stay in floating point whether or not the gate needs it."""
        graphs, first = list(self.draft.manifest.graphs), None
        for name, variant in VARIANTS.items():
            if variant.form is None:
                continue
            self._say(f"fitting {name}")
            base, backend = self.draft.dense(variant.base), self._backend_for(name)
            search = Int8Search(
                self.draft.export(base),
                variant.form,
                backend,
                self._ranges,
                self._threshold,
                self.tiles.calibrated,
                keep,
            )
            if first is None:
                first = search = search.tightened()
                self._ranges = first.ranges
            fit = search.fit(self.tiles.judged, first)
            error = self._answer.error(runner(backend, fit.model)(self._probe))
            found = {"sensitive_parts": fit.sensitive, "slower_parts": fit.slower}
            entry = dense_entry(
                name,
                self.draft.exporter,
                tolerance=max(TOLERANCES["fp16"], round(ANSWER_MARGIN * error, 4)),
                fp32_parts=base.fp32_parts,
                float_parts=sorted(fit.sensitive + fit.slower),
                offset=fit.offset,
                gate=self._gate(fit.agreement, backend, error=float(f"{error:.3g}"), **found),
            )
            graphs.append(entry)
        ranges = {name: ends for name, ends in self._ranges.items() if "/constant" not in name}
        self.draft = replace(self.draft.changed(graphs=graphs), ranges=ranges)

    def add_screen(self, steps: int | None = None) -> None:
        """For every graph that the draft has by now."""
        self._say("teaching the scout")
        steps = steps or SCOUT_STEPS
        draft, weights = self.draft, fit_scout(self._lessons(steps), self._threshold, steps)
        arrays = {f"scout/{key}": array for key, array in weights.items()}
        context = draft.exporter.context
        arrays["context"] = np.mean(self._means[context], axis=0) if context else np.zeros(0)
        self.draft = draft = replace(draft, arrays=arrays)

        everywhere = list(VARIANTS["fp32"].backends)
        scout_entry = Graph(SCOUT, "", "scout", "fp32", everywhere, TOLERANCES["fp32"])
        scout = runner(self._backend_for("fp32"), draft.export(scout_entry))
        arrays[f"answer/{answer_key()}"] = scout(self._probe)
        cutoff = choose_cutoff(scout, self.tiles.judged, self._threshold)
        rules, graphs = {}, []
        for dense in draft.manifest.dense_graphs:
            rules[dense.file], windows = self._screen_for(dense, scout_entry, cutoff)
            graphs += [dense, windows] if rules[dense.file].window else [dense]
        blocks = self._halos_for(scout_entry, cutoff) if self._has_blocks else {}
        screen = Screen(StoredFile(SCREEN_ANSWERS, ""), rules, blocks)
        self.draft = draft.changed(graphs=[*graphs, scout_entry], screen=screen)

    def _lessons(self, steps: int) -> list[Sample]:
        side, taught = self.draft.manifest.tile, self.tiles.taught
        # Generated sea, cloud and ships, which the user's scenes may lack.
        made_up = ArraySource(generate_scene(1024, 2000, 200, seed=2)[0])
        tiles = [
            self._norm.apply(grey) for grey, _ in grey_tiles(made_up, side, tiles_for(2, side))
        ]
        count = tiles_for(steps // STEPS_A_COLLAGE, side)
        tiles += islice(collages(taught, self._norm, self._threshold), count)
        return taught + [Sample(t, self._reference(t), np.ones(t.shape, bool)) for t in tiles]

    def _screen_for(self, dense: Graph, scout: Graph, cutoff: float) -> tuple[ScreenTuning, Graph]:
        self._say(f"screening {dense.variant}")
        draft, backend, entry = self.draft, self._backend_for(dense.variant), _for_windows(dense)
        windows = draft.export(entry) if draft.exporter.windows else None
        search = ScreenSearch(
            draft.export(scout), draft.export(dense), windows, backend, self._threshold
        )
        assert dense.gate
        wanted = DEFAULT_IOU if dense.variant == "fp32" else ROOMY_IOU
        rules, agreement, share = search.fit(cutoff, self.tiles.judged, dense.gate["iou"], wanted)

        error = 0.0
        if windows and (side := rules.window):
            key, probe = f"answer/{answer_key(side)}", self._answer.window(self._probe, side)
            if key not in draft.arrays:
                exact = draft.export(_for_windows(draft.dense("fp32")))
                draft.arrays[key] = cell_peaks(load_graph(None, exact, side).outputs(probe))
            error = error_against(
                draft.arrays[key], load_graph(backend, windows, side).outputs(probe)
            )
        gate = self._gate(agreement, backend, share_computed=round(share, 3))
        tolerance = max(dense.tolerance, round(ANSWER_MARGIN * error, 4))
        return replace(rules, gate=gate), replace(entry, gate=gate, tolerance=tolerance)

    def _halos_for(self, scout: Graph, cutoff: float) -> dict[str, BlockTuning]:
        from shipdet_engine.calib.halos import FAST_IOU, USUAL_IOU, fit_halos
        from shipdet_engine.engine.blocks.network import layer_means, runner_of

        self._say("screening in blocks")
        draft, backend = self.draft, open_backend("halide")
        graphs = [load_graph(backend, draft.export(each)) for each in (scout, draft.dense("fp32"))]
        runner_of(graphs[1]).fills = layer_means(runner_of(graphs[1]), self._probe)

        def gate_of(agreement: Agreement, share: float) -> dict[str, Any]:
            return self._gate(agreement, backend, share_computed=round(share, 3))

        judging = graphs[0], graphs[1], self.tiles.judged, self._threshold, cutoff
        forms = {"usual": USUAL_IOU, "fast": FAST_IOU}
        return {form: fit_halos(*judging, iou, gate_of) for form, iou in forms.items()}

    def _reference_backend(self, exact: onnx.ModelProto) -> Backend | None:
        """Also notes whether the network will run on the block kernels."""
        backend, self._has_blocks = self._backend_for("fp32"), False
        if has_block_kernels():
            from shipdet_engine.engine.blocks.loading import gains

            self._has_blocks = gains(with_batch(exact.SerializeToString(), 1), screened=True)
        on_gpu = backend is not None and backend.device.is_gpu
        return open_backend("halide") if self._has_blocks and not on_gpu else backend

    def _backend_for(self, variant: str) -> Backend | None:
        """None is the emulation, which is the torch backend's arithmetic on the CPU."""
        for name in VARIANTS[variant].backends:
            with suppress(BackendError):
                if name != "torch":
                    return open_backend(name)
        return None

    def _gate(self, agreement: Agreement, backend: Backend | None, **found: Any) -> dict[str, Any]:
        how = f"run by {backend.identity}" if backend else "emulated"
        return (
            agreement.as_record()
            | {"on": f"{len(self.tiles.judged)} tiles held out, {how}"}
            | found
        )


def _for_windows(dense: Graph) -> Graph:
    return replace(dense, file=windows_file(dense), role="windows")
