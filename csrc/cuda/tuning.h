// The constants that `python -m bench tune` sweeps. It builds each candidate with SILD_TUNING set
// to an assignment, such as `threads=128`.
#pragma once

namespace sild::cuda {

struct Tuning {
  // Threads in a block. Fewer wait less for the block's longest row, but fit odd widths worse.
  int threads = 256;
  // Edges whose reads a thread issues before it uses one. Each takes up to five registers.
  int gather_in_flight = 4;
  int attention_in_flight = 4;
  // The most packs of a row that one thread gathers, where they are narrower than 16 bytes.
  int narrow_packs = 4;
  // The share of L2 for a column panel of the sources; the edges and the output need the rest.
  int panel_percent = 50;
  // Panels read the edges once each, which pays if a source is read this many times on average.
  int panel_reuse = 4;
  // Blocks that add up the hubs' pieces: about twice what an H100 runs at once.
  int merge_blocks = 2048;
};

constexpr Tuning kTuning = [] {
  Tuning tuning;
#ifdef SILD_TUNING
  tuning.SILD_TUNING;
#endif
  return tuning;
}();

}  // namespace sild::cuda
