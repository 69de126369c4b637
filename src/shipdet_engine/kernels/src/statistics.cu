// Statistics of the cells of a tile, from which its fill and its grey levels are found.
// The tile starts at column `left` of a strip of `height` x `width`, and has `columns` of its pixels.

constexpr int CELL_SIDE = 16, CELL_AREA = CELL_SIDE * CELL_SIDE;

template <int count>
HELPER bool all_valid(const bool* valid, Index first) {
  Byte all = 1;
  if (valid) FOR_LANES(i, count) all &= ((const Byte*)valid)[first + i];
  return all;
}

// Each cell gets a row of `table`: its valid pixels, their mean, least and peak, the highest value
// that two pixels one above the other reach, and the noise. `valid` is null where every pixel is.
template <class Pixel> WIDEST_VECTORS
KERNEL cell_statistics(const Pixel* pixels, const bool* valid, Index height, Index width, Index left, Index columns,
                       double* table) {
  const Index across = (columns + CELL_SIDE - 1) / CELL_SIDE, down = (height + CELL_SIDE - 1) / CELL_SIDE;
  FOR_EACH(cell, down * across) {
    const Index top = cell / across * CELL_SIDE, start = cell % across * CELL_SIDE;
    const Index rows = lesser(Index(CELL_SIDE), height - top), cols = lesser(Index(CELL_SIDE), columns - start);
    // What is missing is NaN, which every comparison below passes over.
    float values[CELL_AREA + CELL_SIDE];
    for (int row = 0; row <= CELL_SIDE; ++row) {
      const Index first = (top + row) * width + left + start;
      float* line = values + row * CELL_SIDE;
      if (row < rows && cols == CELL_SIDE && all_valid<CELL_SIDE>(valid, first)) {
        FOR_LANES(col, CELL_SIDE) line[col] = pixels[first + col];
      } else {
        for (int col = 0; col < CELL_SIDE; ++col)
          line[col] = row < rows && col < cols && (!valid || valid[first + col]) ? pixels[first + col] : not_a_number();
      }
    }
    float origin = 0;  // sums start from a pixel, since floats are too coarse for a large offset
    for (int at = 0; at < CELL_AREA; ++at) {
      if (values[at] != values[at]) continue;
      origin = values[at];
      break;
    }

    enum { COUNT, SUM, LEAST, PEAK, BRIGHT, PAIRS, MOVES, STEPS, TOTALS };
    float totals[TOTALS][CELL_SIDE];
    FOR_LANES(col, CELL_SIDE) {
      float count = 0, sum = 0, least = origin, peak = origin, bright = -3.4e38f, pairs = 0, moves = 0, steps = 0;
      const float inner = col < CELL_SIDE - 1 ? 0 : not_a_number();
      UNROLLED for (int row = 0; row < CELL_SIDE; ++row) {
        const float* at = values + row * CELL_SIDE + col;
        const float value = at[0], below = at[CELL_SIDE], right = at[1] + inner;
        const float fall = magnitude(value - below), rise = magnitude(value - right);
        count += value == value ? 1.f : 0.f;
        sum += value == value ? value - origin : 0.f;
        least = lesser(value, least);
        peak = greater(value, peak);
        bright = greater(fall == fall ? lesser(value, below) : bright, bright);
        pairs += (fall == fall ? 1.f : 0.f) + (rise == rise ? 1.f : 0.f);
        moves += (fall > 0 ? 1.f : 0.f) + (rise > 0 ? 1.f : 0.f);
        steps += greater(fall, 0.f) + greater(rise, 0.f);
      }
      totals[COUNT][col] = count, totals[SUM][col] = sum, totals[LEAST][col] = least, totals[PEAK][col] = peak;
      totals[BRIGHT][col] = bright, totals[PAIRS][col] = pairs, totals[MOVES][col] = moves, totals[STEPS][col] = steps;
    }
    float all[TOTALS];
    for (int total = 0; total < TOTALS; ++total) all[total] = totals[total][0];
    UNROLLED for (int col = 1; col < CELL_SIDE; ++col) {
      all[COUNT] += totals[COUNT][col], all[SUM] += totals[SUM][col], all[PAIRS] += totals[PAIRS][col];
      all[MOVES] += totals[MOVES][col], all[STEPS] += totals[STEPS][col];
      all[LEAST] = lesser(totals[LEAST][col], all[LEAST]), all[PEAK] = greater(totals[PEAK][col], all[PEAK]);
      all[BRIGHT] = greater(totals[BRIGHT][col], all[BRIGHT]);
    }
    double* out = table + 6 * cell;
    out[0] = all[COUNT];
    out[1] = origin + double(all[SUM]) / greater(all[COUNT], 1.f);
    out[2] = all[LEAST];
    out[3] = all[PEAK];
    out[4] = greater(all[BRIGHT], all[LEAST]);
    // Coarse numbers hide most steps, so this lies between the mean step and the mean of those not zero.
    out[5] = all[MOVES] ? all[STEPS] / square_root(double(all[PAIRS]) * all[MOVES]) : 0;
  }
}

// How the pixels that equal `value` meet the others, in each cell that is `asked`. A row of `table` is their
// count; the edges where they meet others; the cliffs among those edges, where the step is far greater than the
// next one beyond it; and how near any other pixel of the cell comes to the value.
template <class Pixel>
KERNEL survey_value(const Pixel* pixels, const bool* valid, Index height, Index width, Index left, Index columns,
                    double value, const Index* asked, Index count, double* table) {
  const Index across = (columns + CELL_SIDE - 1) / CELL_SIDE;
  FOR_EACH(i, count) {
    const Index top = asked[i] / across * CELL_SIDE, start = asked[i] % across * CELL_SIDE;
    double equal = 0, edges = 0, cliffs = 0, nearest = 1e300;
    for (Index row = top; row < lesser(top + CELL_SIDE, height); ++row) {
      for (Index col = start; col < lesser(start + CELL_SIDE, columns); ++col) {
        const Index at = row * width + left + col;
        if (valid && !valid[at]) continue;
        if (pixels[at] != value) {
          nearest = lesser(nearest, greater(pixels[at] - value, value - pixels[at]));
          continue;
        }
        equal += 1;
        const Index strides[] = {-width, width, -1, 1}, rooms[] = {row, height - 1 - row, col, columns - 1 - col};
        for (int way = 0; way < 4; ++way) {
          if (!rooms[way] || pixels[at + strides[way]] == value) continue;
          const float next = pixels[at + strides[way]];
          // Pixels that were enlarged repeat, so the step beyond is to the first that differs.
          for (Index steps = 1; steps <= lesser(rooms[way], Index(4)); ++steps) {
            const Index beyond = at + steps * strides[way];
            if (valid && !valid[beyond]) break;
            if (pixels[beyond] == next) continue;
            edges += 1;
            cliffs += magnitude(next - float(value)) > 3 * magnitude(pixels[beyond] - next);
            break;
          }
        }
      }
    }
    double* out = table + 4 * i;
    out[0] = equal, out[1] = edges, out[2] = cliffs, out[3] = nearest;
  }
}

// Makes invalid the pixels from `low` to `high` in the cells that are `asked`.
// With `only_lone`, it spares those that touch another such pixel.
template <class Pixel>
KERNEL mark_fill(const Pixel* pixels, bool* valid, Index height, Index width, Index left, Index columns, double low,
                 double high, Index only_lone, const Index* asked, Index count) {
  const Index across = (columns + CELL_SIDE - 1) / CELL_SIDE;
  const float least = low, most = high;
  const auto is_fill = [=](Index at) { return (pixels[at] >= least) & (pixels[at] <= most); };
  FOR_EACH(i, count) {
    const Index top = asked[i] / across * CELL_SIDE, start = asked[i] % across * CELL_SIDE;
    for (Index row = top; row < lesser(top + CELL_SIDE, height); ++row) {
      for (Index col = start; col < lesser(start + CELL_SIDE, columns); ++col) {
        const Index at = row * width + left + col;
        if (!is_fill(at)) continue;
        const bool spared = only_lone && ((row > 0 && is_fill(at - width)) || (col > 0 && is_fill(at - 1)) ||
                                          (row + 1 < height && is_fill(at + width)) || (col + 1 < columns && is_fill(at + 1)));
        if (!spared) valid[at] = false;
      }
    }
  }
}
