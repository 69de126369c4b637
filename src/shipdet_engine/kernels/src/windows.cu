// Square windows of `size` cells, over the marks of a pool of tiles. A window decides its core: all
// but a `halo`, of which it needs none at its tile's edge. `corners` has room for `most` windows a
// tile, each as its first cell, and `owners` holds the corner of the window that decides each cell.

// Marks are taken in reading order. Each that is still bare gets a window with the mark in the top
// row of its core, slid sideways to hold the most. A tile that needs too many gets a count of -1.
KERNEL place_windows(const bool* marks, Index slots, Index cells, Index size, Index halo, Index most, bool* computed,
                     int* owners, int* corners, Index* counts) {
  FOR_EACH(slot, slots) {
    const Index first = slot * cells * cells;
    const auto start_for = [=](Index core) { return greater(lesser(core - halo, cells - size), Index(0)); };
    const auto over_core = [=](Index top, Index left, auto visit) {
      for (Index r = top ? top + halo : 0; r < (top + size < cells ? top + size - halo : cells); ++r)
        for (Index c = left ? left + halo : 0; c < (left + size < cells ? left + size - halo : cells); ++c)
          if (!computed[first + r * cells + c]) visit(first + r * cells + c);
    };
    Index count = 0;
    for (Index at = 0; at < cells * cells && count >= 0; ++at) {
      if (!marks[first + at] || computed[first + at]) continue;
      const Index top = start_for(at / cells);
      Index left = 0, held_there = 0;
      for (Index back = 0; back < size - 2 * halo; ++back) {
        Index held = 0;
        over_core(top, start_for(at % cells - back), [&](Index cell) { held += marks[cell]; });
        // Of equals the middle one wins, since a ship is then least likely to run out of it.
        if (held > held_there || (held == held_there && 2 * back < size - 2 * halo))
          held_there = held, left = start_for(at % cells - back);
      }
      over_core(top, left, [&](Index cell) { computed[cell] = true, owners[cell] = top * cells + left; });
      if (count < most) corners[slot * most + count++] = top * cells + left; else count = -1;
    }
    counts[slot] = count;
  }
}

// Three channels for each window: the tile's pixels, and each one's row and column in the tile.
// `places` are the windows' places in `corners`.
KERNEL gather_windows(const float* tiles, Index side, const int* corners, Index most, const Index* places,
                      Index count, Index pixels, float* windows) {
  const Index cells = side / CELL, plane = pixels * pixels;
  FOR_EACH_ROW(line, count * pixels) {
    const Index place = places[line / pixels], row = line % pixels;
    const Index top = corners[place] / cells * CELL, left = corners[place] % cells * CELL;
    const float* from = tiles + (place / most * side + top + row) * side + left;
    float* to = windows + line / pixels * 3 * plane + row * pixels;
    FOR_EACH_COLUMN(col, pixels) to[col] = from[col], to[plane + col] = int(top + row), to[2 * plane + col] = int(left + col);
  }
}

KERNEL scatter_windows(const float* windows, Index side, const int* corners, Index most, const Index* places,
                       Index count, Index pixels, const int* owners, float* logits) {
  const Index cells = side / CELL;
  FOR_EACH_ROW(line, count * pixels) {
    const Index place = places[line / pixels], left = corners[place] % cells * CELL;
    const Index row = place / most * side + corners[place] / cells * CELL + line % pixels;
    FOR_EACH_COLUMN(col, pixels)
      if (owners[row / CELL * cells + (left + col) / CELL] == corners[place])
        logits[row * side + left + col] = windows[line * pixels + col];
  }
}
