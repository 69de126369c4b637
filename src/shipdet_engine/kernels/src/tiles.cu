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

// Maps `low` to grey 0 and `low` + 255 / `gain` to 255, clips, and normalises for the network.
template <class Pixel>
KERNEL gather_tile(const Pixel* pixels, const bool* valid, Index height, Index width, Index left, double low,
                   double gain, double fill_grey, double mean, double deviation, Index side, float* tile) {
  // `low` is split in two, since a float alone is too coarse for a faint scene on a large offset.
  const float coarse = low, fine = low - coarse, scale = gain, fill = fill_grey;
  const float centre = mean, spread = 1 / deviation;
  const auto normalised = [=](float grey) { return (lesser(greater(grey, 0.f), 255.f) - centre) * spread; };
  const auto scaled = [=](float value) { return normalised((value - coarse - fine) * scale); };
  FOR_EACH_ROW(row, side) {
    const Index first = reflect(row, height) * width;
    float* out = tile + row * side;
    if (!valid && left + side <= width) {
      FOR_EACH_COLUMN(col, side) out[col] = scaled(pixels[first + left + col]);
    } else {
      FOR_EACH_COLUMN(col, side) {
        const Index at = first + (left + col < width ? left + col : reflect(left + col, width));
        out[col] = !valid || valid[at] ? scaled(pixels[at]) : normalised(fill);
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
// counters[0] counts runs, and counters[1] logits that are NaN or infinitely high.
KERNEL stitch_tile(const float* logits, Index side, Index top, Index left, Index own_top, Index own_bottom,
                   Index own_left, Index own_right, const bool* valid, Index height, Index width, double threshold,
                   int* run_table, Index* counters) {
  const float limit = threshold;
  const Index columns = own_right - own_left;
  FOR_EACH_ROW(step, own_bottom - own_top) {
    const Index row = own_top - top + step;
    const float* line = logits + row * side + own_left - left;
    const bool* line_valid = valid ? valid + row * width + own_left : nullptr;
    const auto is_ship = [=](Index col) { return line[col] > limit && (!line_valid || line_valid[col]); };
    if (!may_exceed(line, columns, limit)) continue;
    FOR_EACH_COLUMN(col, columns) {
      if (!(line[col] < 3e38f)) atomic_add(counters + 1, 1);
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
