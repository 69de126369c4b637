// The screen's view of a pool of tiles, which is a value for each 16 x 16 cell. Tiles and their
// logits are `side` x `side`, and arrays of cells are `slots` x `cells` x `cells`.

constexpr Index CELL = 16;
constexpr float LOWEST = -3e38f;

// As the scout counts them. The last cell also stands for a pixel that a tile may have beyond it.
HELPER Index cells_along(Index side) { return (side + CELL - 2) / CELL; }
HELPER Index cell_of(Index pixel, Index side) { return lesser(pixel / CELL, cells_along(side) - 1); }
HELPER Index end_of(Index cell, Index side) { return cell + 1 == cells_along(side) ? side : (cell + 1) * CELL; }

// Calls `visit` with the row and column of each cell of the tile within `reach` of this one.
template <class Visit>
HELPER void around(Index row, Index col, Index reach, Index cells, Visit visit) {
  for (Index r = greater(row - reach, Index(0)); r < lesser(row + reach + 1, cells); ++r)
    for (Index c = greater(col - reach, Index(0)); c < lesser(col + reach + 1, cells); ++c) visit(r, c);
}

HELPER bool any_beside(const bool* flags, Index row, Index col, Index cells) {
  bool any = false;
  around(row, col, 1, cells, [&](Index r, Index c) { any |= flags[r * cells + c]; });
  return any;
}

// The cells of one tile that hold data inside the box that it owns. `valid` is its strip's, or null.
KERNEL count_cells(const bool* valid, Index width, Index left, Index own_top, Index own_bottom, Index own_left,
                   Index own_right, Index side, bool* counted) {
  const Index cells = cells_along(side);
  FOR_EACH(cell, cells * cells) {
    const Index row = cell / cells, col = cell % cells;
    const Index bottom = lesser(end_of(row, side), own_bottom), right = lesser(end_of(col, side), own_right);
    bool any = false;
    for (Index r = greater(row * CELL, own_top); r < bottom && !any; ++r)
      for (Index c = greater(col * CELL, own_left); c < right && !any; ++c) any = !valid || valid[r * width + left + c];
    counted[cell] = any;
  }
}

// How far each cell's brightest pixel rises above the cell's mean.
KERNEL measure_rises(const float* tiles, const bool* counted, Index slots, Index side, float* rises) {
  const Index cells = cells_along(side);
  FOR_EACH(cell, slots * cells * cells) {
    rises[cell] = 0;
    if (!counted[cell]) continue;
    const Index top = lesser(cell / cells % cells * CELL, side - CELL), left = lesser(cell % cells * CELL, side - CELL);
    const float* corner = tiles + (cell / (cells * cells) * side + top) * side + left;
    float peak = LOWEST, sum = 0;
    float peaks[CELL], sums[CELL];  // by column, so that the host's loop vectorises
    for (Index c = 0; c < CELL; ++c) {
      peaks[c] = sums[c] = corner[c];
      for (Index r = 1; r < CELL; ++r) peaks[c] = greater(corner[r * side + c], peaks[c]), sums[c] += corner[r * side + c];
    }
    for (Index c = 0; c < CELL; ++c) peak = greater(peaks[c], peak), sum += sums[c];
    rises[cell] = peak - sum / (CELL * CELL);
  }
}

// A cell's sharpness is the square of its rise, against the mean of those two cells away, which a
// ship of its own does not reach. `calm` is the least rise that counts as clutter.
KERNEL mark_cells(const float* scores, const float* rises, const bool* counted, const bool* computed, Index slots,
                  Index cells, double cutoff, double sharp, double calm, float* sharpness, bool* marks, bool* wanted) {
  FOR_EACH(cell, slots * cells * cells) {
    const Index first = cell - cell % (cells * cells), row = cell / cells % cells, col = cell % cells;
    float clutter = 0, count = 0;
    around(row, col, 2, cells, [&](Index r, Index c) {
      const Index other = first + r * cells + c;
      if (counted[other] && (r - row) * (r - row) + (c - col) * (c - col) >= 4)
        clutter += rises[other] * rises[other], ++count;
    });
    sharpness[cell] = rises[cell] * rises[cell] / (clutter / greater(count, 1.f) + float(calm * calm));
    // Not `>`: a score that is not a number must not pass for an empty sea.
    marks[cell] = counted[cell] && (!(scores[cell] <= cutoff) || sharpness[cell] > sharp || computed[cell]);
    wanted[cell] = marks[cell] && !computed[cell];
  }
}

HELPER float lot_of(unsigned long long seed) {
  for (int round = 0; round < 2; ++round) seed = (seed ^ (seed >> 31)) * 0x9e3779b97f4a7c15ull;
  return seed >> 40;
}

// Adds the audit's cells to `wanted`. Where `turns` (slots x 3) holds a seed and not -1, that tile
// gets its sharpest speck, its cell nearest the cutoff, or a random one. None lies beside a mark.
KERNEL pick_probes(const float* scores, const float* sharpness, const bool* counted, const bool* marks,
                   const Index* turns, Index slots, Index cells, double sharp, bool* wanted, Index* picked) {
  FOR_EACH(turn, slots * 3) {
    if (turns[turn] < 0) continue;
    const Index first = turn / 3 * cells * cells, kind = turn % 3;
    Index best = -1;
    float highest = kind ? LOWEST : sharp;
    for (Index at = 0; at < cells * cells; ++at) {
      const float value = kind == 2 ? lot_of((turns[turn] + 1) * cells * cells + at) : (kind ? scores : sharpness)[first + at];
      if (value > highest && counted[first + at] && !any_beside(marks + first, at / cells, at % cells, cells))
        best = at, highest = value;
    }
    if (best >= 0) wanted[first + best] = true, atomic_add(picked + turn / 3, 1);
  }
}

// The highest computed logit in a cell and the `ring` of pixels round it.
HELPER float highest_near(const float* logits, const bool* computed, Index side, Index row, Index col, Index ring) {
  const Index cells = cells_along(side);
  float peak = LOWEST;
  around(row, col, ring > 0, cells, [&](Index r, Index c) {
    if (!computed[r * cells + c]) return;
    const Index bottom = lesser(end_of(r, side), end_of(row, side) + ring);
    const Index right = lesser(end_of(c, side), end_of(col, side) + ring);
    for (Index y = greater(r * CELL, row * CELL - ring); y < bottom; ++y)
      for (Index x = greater(c * CELL, col * CELL - ring); x < right; ++x) peak = greater(logits[y * side + x], peak);
  });
  return peak;
}

struct Tally {
  Index computed, wanted, doubted, confident, missed;
};

// Sets `wanted` to the cells into which a ship runs on, and tallies each tile. A ship is counted at
// its peak, and was missed if it is confident with no mark beside it.
KERNEL survey_cells(const float* logits, const bool* counted, const bool* computed, const bool* marks, Index slots,
                    Index side, double threshold, double confident, double doubt, bool* wanted, Index* tallies) {
  const Index cells = cells_along(side);
  FOR_EACH(cell, slots * cells * cells) {
    const Index slot = cell / (cells * cells), first = slot * cells * cells;
    const Index row = cell / cells % cells, col = cell % cells;
    const auto highest = [&](Index ring) {
      return highest_near(logits + slot * side * side, computed + first, side, row, col, ring);
    };
    Tally& tally = ((Tally*)tallies)[slot];
    wanted[cell] = counted[cell] && !computed[cell] && highest(1) > threshold;
    if (wanted[cell]) atomic_add(&tally.wanted, 1);
    if (!counted[cell] || !computed[cell]) continue;
    atomic_add(&tally.computed, 1);
    const float peak = highest(0);
    if (peak <= threshold - doubt || peak < highest(CELL / 2)) continue;
    if (peak < threshold + doubt) atomic_add(&tally.doubted, 1);
    if (peak < confident) continue;
    atomic_add(&tally.confident, 1);
    if (!any_beside(marks + first, row, col, cells)) atomic_add(&tally.missed, 1);
  }
}
