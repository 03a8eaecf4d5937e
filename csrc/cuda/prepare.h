// The arguments of the kernels that prepare a graph on a GPU, on either side of `torch.sort`.
//
// An id that is out of range is clamped, so the kernels stay in bounds before anything is checked.
#pragma once

#include "kernels.h"

namespace sild {

// Before the sort: narrows the rows to 32-bit keys, and fills the plan with padding.
struct EdgeKeys {
  Ids row;
  int64_t num_edges;
  int32_t* keys;
  PlanHubs plan;
  SILD_FIELDS(row, num_edges, keys, plan)
};

// After the sort: puts the columns and values in order, finds each row's start and lists the hubs.
struct ArrangeEdges {
  const int32_t* keys;
  const int64_t* order;  // null if the edges were in order already
  Ids col;
  const void* value;
  int64_t value_bytes, num_edges, num_columns;
  int32_t* sorted_col;
  void* sorted_value;
  PlanHubs plan;  // This kernel writes its `ptr`.
  SILD_FIELDS(keys, order, col, value, value_bytes, num_edges, num_columns, sorted_col,
              sorted_value, plan)
};

// `_stamp_gpu.Report`. It starts as zeros.
struct StampReport {
  int32_t faulty, unsorted, distinct;
};

// Times as the caller gave them, and the limits that they must keep.
struct CheckedTimes {
  const int64_t* bits;
  int64_t count;
  bool is_float;
  int64_t low, high;
  SILD_FIELDS(bits, count, is_float, low, high)
};

// `EdgeKeys`, and in the same pass the report, and for STAMP a code that equal times share.
struct StampSurvey {
  EdgeKeys keys;
  Ids source;
  int64_t num_sources;
  CheckedTimes given, given_target;
  const int64_t* time;  // binned, [num_codes]
  bool float_time;
  int64_t num_codes;  // 0 for STAMP-mag
  int32_t* table;     // zeros [2 * num_codes]
  int32_t* codes;
  StampReport* report;
  SILD_FIELDS(keys, source, num_sources, given, given_target, time, float_time, num_codes, table,
              codes, report)
};

struct Bucket {
  int32_t code, size;  // the code counts from 1, and 0 is a free slot
};

// The weights of sorted edges. They are all NaN if the report is faulty.
struct StampBalance {
  const int32_t *ptr, *row, *col;
  const int64_t* order;
  int64_t num_edges;
  bool per_edge;         // Times and codes go by the caller's edge, not by source.
  const int32_t* codes;  // null for STAMP-mag
  Bucket* buckets;       // zeros [E + E / 4]
  const int64_t *time, *target_time;
  bool float_time;
  TimeRange time_range;
  int32_t* kinds;    // [E], scratch for each edge's code or share
  uint32_t* totals;  // zeros [rows], for each row's buckets or shares
  const StampReport* report;
  void* weight;  // A [E]
  SILD_FIELDS(ptr, row, col, order, num_edges, per_edge, codes, buckets, time, target_time,
              float_time, time_range, kinds, totals, report, weight)
};

}  // namespace sild
