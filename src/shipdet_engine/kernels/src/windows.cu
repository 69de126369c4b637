// Windows of a batch of tiles, for a screened engine. Tiles and their logits are `side` x `side`.
// `owners` has an entry for each cell of each tile: the window that decides it, or -1 for none.

constexpr Index CELL = 16;

struct Window {
  Index slot, number, top, left;  // its tile's place in the batch, and its corner in that tile
};

// Three channels for each window: the tile's pixels, and each one's row and column in the tile.
KERNEL gather_windows(const float* tiles, Index side, const Index* table, Index count, Index height, Index width,
                      float* windows) {
  FOR_EACH_ROW(line, count * height) {
    const Window window = ((const Window*)table)[line / height];
    const Index row = line % height, plane = height * width;
    const float* from = tiles + (window.slot * side + window.top + row) * side + window.left;
    float* to = windows + line / height * 3 * plane + row * width;
    FOR_EACH_COLUMN(col, width) {
      to[col] = from[col];
      to[plane + col] = int(window.top + row);
      to[2 * plane + col] = int(window.left + col);
    }
  }
}

KERNEL scatter_windows(const float* windows, const Index* table, Index count, Index height, Index width,
                       const Index* owners, Index side, float* logits) {
  FOR_EACH_ROW(line, count * height) {
    const Window window = ((const Window*)table)[line / height];
    const Index row = window.slot * side + window.top + line % height;
    const Index* row_owners = owners + row / CELL * (side / CELL);
    FOR_EACH_COLUMN(col, width) {
      const Index at = window.left + col;
      if (row_owners[at / CELL] == window.number) logits[row * side + at] = windows[line * width + col];
    }
  }
}

// For a computed cell, its highest logit. For any other, the highest on the ring of pixels round
// it: if that is foreground, a ship runs on into the cell.
KERNEL survey_cells(const float* logits, const Index* owners, Index tiles, Index side, float* peaks) {
  const Index cells = side / CELL;
  FOR_EACH(cell, tiles * cells * cells) {
    const float* tile = logits + cell / (cells * cells) * side * side;
    const Index* tile_owners = owners + cell / (cells * cells) * cells * cells;
    const Index row = cell / cells % cells, col = cell % cells, ring = owners[cell] < 0;
    bool any_computed = false;
    for (Index r = greater(row - 1, Index(0)); r < lesser(row + 2, cells); ++r)
      for (Index c = greater(col - 1, Index(0)); c < lesser(col + 2, cells); ++c)
        any_computed |= tile_owners[r * cells + c] >= 0;
    float peak = -3e38f;
    if (any_computed)
      for (Index r = greater(row * CELL - ring, Index(0)); r < lesser((row + 1) * CELL + ring, side); ++r)
        for (Index c = greater(col * CELL - ring, Index(0)); c < lesser((col + 1) * CELL + ring, side); ++c)
          peak = greater(tile[r * side + c], peak);
    peaks[cell] = peak;
  }
}
