// Statistics of small square patches, from which the scene's stretch is chosen.

// `pixels` is a stack of bands, each `side` rows of `width`. A patch starts at each of `lefts` in
// each band, and gets a row of `table`: valid pixels, mean, minimum, maximum, and the mean step
// between neighbours. `valid` is null where every pixel is.
template <class Pixel>
KERNEL patch_statistics(const Pixel* pixels, const bool* valid, Index width, Index side, Index bands,
                        const Index* lefts, Index across, double* table) {
  FOR_EACH(patch, bands * across) {
    const Index left = lefts[patch % across], columns = lesser(side, width - left);
    const Index corner = patch / across * side * width + left;
    double count = 0, sum = 0, least = 0, peak = 0, pairs = 0, steps = 0;
    for (Index row = 0; row < side; ++row) {
      for (Index col = 0; col < columns; ++col) {
        const Index at = corner + row * width + col;
        if (valid && !valid[at]) continue;
        const double value = pixels[at];
        least = count ? lesser(least, value) : value;
        peak = count ? greater(peak, value) : value;
        count += 1;
        sum += value;
        const Index neighbours[] = {col ? at - 1 : -1, row ? at - width : -1};
        for (Index neighbour : neighbours) {
          if (neighbour < 0 || (valid && !valid[neighbour])) continue;
          const double step = value - pixels[neighbour];
          steps += greater(step, -step);
          pairs += 1;
        }
      }
    }
    double* out = table + 5 * patch;
    out[0] = count;
    out[1] = count ? sum / count : 0;
    out[2] = least;
    out[3] = peak;
    out[4] = pairs ? steps / pairs : 0;
  }
}
