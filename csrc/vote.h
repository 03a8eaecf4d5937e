// One step of label propagation: a row takes the commonest label among its columns.
#pragma once

#include "kernels.h"

namespace sild {

// A longer row asks this many of its columns, evenly spaced. More find the same communities.
constexpr int kBallots = 16;

// A tie goes to the larger label. Labels are not negative, and a row with no edges takes 0.
SILD_INLINE int32_t commonest_label(const Vote& args, int64_t row) {
  const int32_t* col = args.csr.col + args.csr.ptr[row];
  const int32_t edges = args.csr.ptr[row + 1] - args.csr.ptr[row];
  const int32_t apart = edges < 2 * kBallots ? 1 : edges / kBallots;
  int32_t ballots[kBallots];
  for (int i = 0; i < kBallots; ++i) ballots[i] = i < edges ? args.labels[col[i * apart]] : -1;
  int64_t best = 0;  // the votes, then the label
  for (int i = 0; i < kBallots; ++i) {
    int32_t votes = 0;
    for (int j = 0; j < kBallots; ++j) votes += ballots[j] == ballots[i];
    const int64_t score = int64_t(votes) << 32 | ballots[i];  // negative for no ballot
    best = score > best ? score : best;
  }
  return int32_t(best);
}

}  // namespace sild
