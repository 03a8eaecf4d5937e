// One step of label propagation: a row takes the commonest label among its columns.
#pragma once

#include "kernels.h"

namespace sild {

// A longer row asks this many of its columns, evenly spaced. More find the same communities.
constexpr int kBallots = 16;
constexpr int kLabelBits = 26;  // which leaves room for the votes in one word

// A tie goes to the larger label, and a row with no edges takes 0.
SILD_INLINE int32_t commonest_label(const Vote& args, int64_t row) {
  const int32_t* col = args.csr.col + args.csr.ptr[row];
  const int32_t edges = args.csr.ptr[row + 1] - args.csr.ptr[row];
  if (edges == 0) return 0;
  const int32_t apart = edges < 2 * kBallots ? 1 : edges / kBallots;
  int32_t ballots[kBallots], votes[kBallots] = {};
  for (int i = 0; i < kBallots; ++i) {  // Past the row's end a ballot is -1, with no branch.
    const int32_t is_cast = -(i < edges);
    ballots[i] = args.labels[col[i * apart & is_cast]] | ~is_cast;
  }
  for (int i = 0; i < kBallots; ++i) {
    for (int j = 0; j < kBallots; ++j) votes[j] += ballots[j] == ballots[i];
  }
  int32_t best = 0;
  for (int i = 0; i < kBallots; ++i) {
    const int32_t score = votes[i] << kLabelBits | ballots[i];
    best = score > best ? score : best;
  }
  return best & ((1 << kLabelBits) - 1);
}

}  // namespace sild
