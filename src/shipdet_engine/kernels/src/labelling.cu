// 8-connected labelling of runs by lock-free union-find, and the measurement of the blobs.
// Work and memory follow the foreground, not the scene. Runs arrive sorted by row, then column.

// A blob is SUMS integers that add, then maxima; minima are stored negated. Integers make the
// result exact in any order. kernels/blobs.py names the columns.
constexpr int SUMS = 6, COLUMNS = 12;

HELPER Index root_of(Index* parents, Index node) {
  for (Index parent; (parent = atomic_load(parents + node)) != node;) {
    const Index grandparent = atomic_load(parents + parent);
    atomic_store(parents + node, grandparent);  // halving the path keeps a long coast from going quadratic
    node = grandparent;
  }
  return node;
}

HELPER void unite(Index* parents, Index a, Index b) {
  // Only a root is ever re-hung, and only under a lower root, so no race can make a cycle.
  do {
    a = root_of(parents, a);
    b = root_of(parents, b);
  } while (a != b && !atomic_replace(parents + greater(a, b), greater(a, b), lesser(a, b)));
}

KERNEL link_runs(const int* run_table, Index count, Index* parents) {
  const Run* runs = (const Run*)run_table;
  FOR_EACH(i, count) {
    const Run run = runs[i];
    // A seam between tiles cuts a run in two.
    if (i > 0 && runs[i - 1].row == run.row && runs[i - 1].end == run.start) unite(parents, i - 1, i);

    // The first run of the row above that reaches this one, corners included.
    Index first = 0;
    for (Index last = i; first < last;) {
      const Index middle = (first + last) / 2;
      const Run other = runs[middle];
      const bool before = other.row < run.row - 1 || (other.row == run.row - 1 && other.end < run.start);
      if (before) first = middle + 1; else last = middle;
    }
    for (Index j = first; runs[j].row == run.row - 1 && runs[j].start <= run.end; ++j) unite(parents, j, i);
  }
}

KERNEL find_roots(Index* parents, Index count, Index* roots) {
  FOR_EACH(i, count) roots[i] = root_of(parents, i);
}

HELPER void absorb(Index* blob, const Index* part) {
  for (int k = 0; k < SUMS; ++k) atomic_add(blob + k, part[k]);
  for (int k = SUMS; k < COLUMNS; ++k) atomic_max(blob + k, part[k]);
}

// 0 + 1 + 4 + ... over the first n columns.
HELPER Index squares_below(Index n) { return (n - 1) * n * (2 * n - 1) / 6; }

KERNEL measure_runs(const int* run_table, const Index* labels, Index count, Index* blobs) {
  FOR_EACH(i, count) {
    const Run run = ((const Run*)run_table)[i];
    const Index row = run.row, start = run.start, end = run.end;
    const Index area = end - start, col_sum = area * (start + end - 1) / 2;
    const Index part[COLUMNS] = {
        area, area * row, col_sum, area * row * row, row * col_sum, squares_below(end) - squares_below(start),
        -(row << 32 | start), -start, row, end - 1, run.peak, run.touches_nodata};
    absorb(blobs + labels[i] * COLUMNS, part);
  }
}

// Adds blobs that the rows before left open to the blobs that they have become part of.
KERNEL merge_blobs(const Index* parts, const Index* labels, Index count, Index* blobs) {
  FOR_EACH(i, count) absorb(blobs + labels[i] * COLUMNS, parts + i * COLUMNS);
}
