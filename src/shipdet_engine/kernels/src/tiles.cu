// From a strip of the scene to the network's input, and from its logits to runs of foreground.
// A strip is `height` x `width`; `valid` has that shape, or is null where every pixel is valid.

// Foreground pixels side by side in one row, in the scene's coordinates.
struct Run {
  int row, start, end;  // `end` is one past the last column
  int peak;             // the highest logit, as `ordered` gives it
  int touches_nodata;
};

// An int that sorts as the float does, so that integer atomics can take its maximum.
HELPER int ordered(float value) {
  const int bits = bits_of(value);
  return bits < 0 ? bits ^ 0x7fffffff : bits;
}

// Beyond a scene smaller than the tile, the scene is reflected: an edge would look like a quay.
HELPER Index reflect(Index at, Index size) {
  at %= 2 * size;
  return at < size ? at : 2 * size - 1 - at;
}

constexpr int GAP_REACH = CELL_SIDE;  // pixels that nodata looks each way for its surroundings

// Nodata takes the line across its gap, the narrower way, and fades to `sea` where no data is in reach.
// `at` is in the strip, and (`row`, `col`) in the tile.
template <class Pixel>
HELPER float bridged(const Pixel* pixels, const bool* valid, Index at, Index row, Index col, Index height, Index width,
                     Index columns, float sea) {
  const Index strides[] = {-width, width, -1, 1}, rooms[] = {row, height - 1 - row, col, columns - 1 - col};
  float ends[4], distances[4], total = 0, weights = 0;
  for (int way = 0; way < 4; ++way) {
    const Index room = lesser(rooms[way], Index(GAP_REACH));
    Index steps = 1;
    while (steps <= room && !valid[at + steps * strides[way]]) ++steps;
    ends[way] = steps <= room ? pixels[at + steps * strides[way]] - sea : 0;
    distances[way] = steps <= room ? steps : GAP_REACH + 1;
  }
  for (int way = 0; way < 4; way += 2) {
    const float gap = distances[way] + distances[way + 1], weight = 1 / (gap * gap * gap * gap);
    total += weight / gap * (ends[way] * distances[way + 1] + ends[way + 1] * distances[way]);
    weights += weight;
  }
  return sea + total / weights;
}

// Grey is (pixel - `low` - level) * `gain` + `sea_grey`, bent above `knee` so as never to pass 255.
// The level runs linearly between `corners`, which has one for each corner of the tile's cells.
// `near_data` marks the cells whose nodata has data in reach.
template <class Pixel> WIDEST_VECTORS
KERNEL gather_tile(const Pixel* pixels, const bool* valid, Index height, Index width, Index left, const float* corners,
                   const bool* near_data, double low, double gain, double sea_grey, double knee, double mean,
                   double deviation, Index side, float* tile) {
  // `low` is split in two, since a float alone is too coarse for a faint scene on a large offset.
  const float coarse = low, fine = low - coarse, scale = gain, sea = sea_grey, bend = knee, room = 255 - knee;
  const float centre = mean, spread = 1 / deviation;
  const auto scaled = [=](float value, float level) {
    const float grey = greater((value - coarse - fine - level) * scale + sea, 0.f);
    const float over = lesser(greater(grey - bend, 1e-9f), 1e9f);
    return (lesser(grey, bend) + room * over / (room + over) - centre) * spread;
  };
  const Index columns = lesser(side, width - left), across = (columns + CELL_SIDE - 1) / CELL_SIDE;
  FOR_EACH_ROW(tile_row, side) {
    const Index row = reflect(tile_row, height), first = row * width + left;
    const float *above = corners + row / CELL_SIDE * (across + 1), *below = above + across + 1;
    const float down = (row % CELL_SIDE + 0.5f) / CELL_SIDE;
    const auto edge = [=](Index cell) { return above[cell] + down * (below[cell] - above[cell]); };
    const auto level = [](float from, float to, int col) { return from + (col + 0.5f) * ((to - from) / CELL_SIDE); };
    FOR_EACH_COLUMN(cell, (side + CELL_SIDE - 1) / CELL_SIDE) {
      const Index start = cell * CELL_SIDE;
      float* out = tile + tile_row * side + start;
      if (start + CELL_SIDE <= columns && all_valid<CELL_SIDE>(valid, first + start)) {
        const float from = edge(cell), to = edge(cell + 1);
        FOR_LANES(i, CELL_SIDE) out[i] = scaled(pixels[first + start + i], level(from, to, i));
        continue;
      }
      for (Index i = 0; i < lesser(Index(CELL_SIDE), side - start); ++i) {
        const Index col = start + i < columns ? start + i : reflect(start + i, columns), own = col / CELL_SIDE;
        const Index at = first + col;
        const bool missing = valid && !valid[at];
        if (missing && !near_data[row / CELL_SIDE * across + own]) {
          out[i] = (sea - centre) * spread;
          continue;
        }
        const float here = level(edge(own), edge(own + 1), col % CELL_SIDE), water = coarse + fine + here;
        out[i] = scaled(missing ? bridged(pixels, valid, at, row, col, height, width, columns, water) : pixels[at], here);
      }
    }
  }
}

HELPER bool any_invalid(const bool* valid, Index height, Index width, Index row, Index start, Index end) {
  for (Index r = greater(row - 1, Index(0)); r < lesser(row + 2, height); ++r)
    for (Index c = greater(start - 1, Index(0)); c < lesser(end + 1, width); ++c)
      if (!valid[r * width + c]) return true;
  return false;
}

// Thresholds the part of a tile that the tile owns, and appends its runs in any order.
// The tile's corner is (`top`, `left`) in the scene, and the strip starts at row `top` too.
// Only the `computed` cells hold logits, or all if that is null.
// counters[0] counts runs, and counters[1] logits that are NaN or infinitely high.
KERNEL stitch_tile(const float* logits, Index side, Index top, Index left, Index own_top, Index own_bottom,
                   Index own_left, Index own_right, const bool* valid, Index height, Index width, double threshold,
                   const bool* computed, int* run_table, Index* counters) {
  const float limit = threshold;
  const Index columns = own_right - own_left;
  FOR_EACH_ROW(step, own_bottom - own_top) {
    const Index row = own_top - top + step;
    const float* line = logits + row * side + own_left - left;
    const bool* line_valid = valid ? valid + row * width + own_left : nullptr;
    const bool* cells = computed ? computed + cell_of(row, side) * cells_along(side) : nullptr;
    const auto has_logit = [=](Index col) { return !cells || cells[cell_of(own_left - left + col, side)]; };
    const auto is_ship = [=](Index col) { return line[col] > limit && has_logit(col) && (!line_valid || line_valid[col]); };
    Byte any = !cells;
    for (Index cell = 0; cells && cell < cells_along(side); ++cell) any |= cells[cell];
    if (!any || !may_exceed(line, columns, limit)) continue;
    FOR_EACH_COLUMN(col, columns) {
      if (!(line[col] < 3e38f) && has_logit(col)) atomic_add(counters + 1, 1);
      if (!is_ship(col) || (col > 0 && is_ship(col - 1))) continue;
      float peak = line[col];
      Index end = col + 1;
      for (; end < columns && is_ship(end); ++end) peak = greater(peak, line[end]);
      const bool touches = valid && any_invalid(valid, height, width, row, own_left + col, own_left + end);
      ((Run*)run_table)[atomic_add(counters, 1)] =
          Run{int(top + row), int(own_left + col), int(own_left + end), ordered(peak), touches};
    }
  }
}
