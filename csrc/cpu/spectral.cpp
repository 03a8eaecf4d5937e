// The spectral kernels: they move tiles between memory and the filters of `filters.h`.
//
// A thread owns all snapshots of one vector's worth of nodes at a time, so each input is read once
// and each output written once. Short sequences are bound by that traffic, long or wide ones by
// multiply-adds.
#include <limits>

#include "cpu/filters.h"

namespace sild::SILD_LEVEL {
namespace {

// One tile's nodes in a [steps, nodes, width] array.
template <class T>
struct Nodes {
  using A = Acc<T>;
  using V = Vec<A>;
  int64_t steps, nodes, width, first;
  int count;
  Lookahead& lookahead = Lookahead::own();

  Nodes(int64_t steps, int64_t nodes, int64_t width, int64_t tile)
      : steps(steps),
        nodes(nodes),
        width(width),
        first(tile * kLanes<A>),
        count(int(std::min<int64_t>(nodes - first, kLanes<A>))) {}
  Nodes(const Signal& s, int64_t tile) : Nodes(s.length, s.nodes, s.width, tile) {}

  const T* at(const void* array, int64_t step) const {
    return array ? static_cast<const T*>(array) + (step * nodes + first) * width : nullptr;
  }
  T* at(void* array, int64_t step) const {
    return const_cast<T*>(at(static_cast<const void*>(array), step));
  }

  // The steps are too many streams for the hardware to follow, so the next tile is prefetched.
  void expect_after(const T* step) const {
    lookahead.expect(step + kLanes<A> * width, count * width);
  }

  // Reads `plus` - `minus`, of which one may be null.
  void read(V* tile, const void* plus, const void* minus = nullptr) const {
    for (int64_t t = 0; t < steps; ++t) {
      const T *a = at(plus, t), *b = at(minus, t);
      const int64_t stride = width;
      for (const T* from : {a, b}) {
        if (from) expect_after(from);
      }
      turn_in(tile + t * width, [=](int64_t row, int64_t col, auto lanes) SILD_LAMBDA {
        const int64_t i = row * stride + col;
        const V value = a ? load(a + i, lanes) : V{};
        return b ? value - load(b + i, lanes) : value;
      });
    }
  }

  // Writes the tile, plus `other` if there is one.
  void write(const V* tile, void* out, const void* other = nullptr) const {
    lookahead.finish();
    for (int64_t t = 0; t < steps; ++t) {
      T* to = at(out, t);
      const T* extra = at(other, t);
      const int64_t stride = width;
      expect_after(to);
      turn_out(tile + t * width, [=](int64_t row, int64_t col, V value, auto lanes) SILD_LAMBDA {
        const int64_t i = row * stride + col;
        store(to + i, extra ? value + load(extra + i, lanes) : value, lanes);
      });
    }
  }

  // Writes the tile to `part`, and what it leaves of `whole` to `rest`.
  void write_parts(const V* tile, const void* whole, void* part, void* rest) const {
    lookahead.finish();
    for (int64_t t = 0; t < steps; ++t) {
      T *one = at(part, t), *two = at(rest, t);
      const T* both = at(whole, t);
      const int64_t stride = width;
      expect_after(one);
      expect_after(two);
      turn_out(tile + t * width, [=](int64_t row, int64_t col, V value, auto lanes) SILD_LAMBDA {
        const int64_t i = row * stride + col;
        store(one + i, value, lanes);
        store(two + i, load(both + i, lanes) - value, lanes);
      });
    }
  }

 private:
  // A step of width 1 is already a vector of nodes in memory.
  template <class Read>
  SILD_INLINE void turn_in(V* step, Read read) const {
    if (width > 1) return read_tile<A>(step, count, width, read);
    *step = read(0, 0, First<A>(count));
  }

  template <class Write>
  SILD_INLINE void turn_out(const V* step, Write write) const {
    if (width > 1) return write_tile<A>(step, count, width, write);
    write(0, 0, *step, First<A>(count));
  }
};

// The windows of an indexed filter, of which a tile has one in each lane.
template <class T>
class Windows {
  using A = Acc<T>;
  using V = Vec<A>;
  const T* table;
  Ids index;
  int64_t length, count, width, rows;
  std::vector<T> zeros, nans;  // what is read where the index names no row

 public:
  template <class Args>
  explicit Windows(const Args& args)
      : table(static_cast<const T*>(args.signal.h)),
        index(args.index),
        length(args.signal.length),
        count(args.signal.nodes),
        width(args.signal.width),
        rows(args.rows),
        zeros(width, T(0.0f)),
        nans(width, T(std::numeric_limits<float>::quiet_NaN())) {}

  bool has_row(int64_t step, int64_t window) const {
    return uint64_t(index[step * count + window]) < uint64_t(rows);
  }

  const T* row(int64_t step, int64_t window) const {
    const int64_t id = index[step * count + window];
    return uint64_t(id) < uint64_t(rows) ? table + id * width : (id < 0 ? zeros : nans).data();
  }

  void read(V* tile, const Nodes<T>& own) const {
    const int64_t next = own.first + own.count, coming = std::min<int64_t>(count - next, kLanes<A>);
    for (int64_t step = 0; step < length; ++step) {
      for (int64_t i = 0; i < coming; ++i) prefetch(row(step, next + i), width);
      const T* from[kLanes<A>] = {};
      for (int i = 0; i < own.count; ++i) from[i] = row(step, own.first + i);
      read_tile<A>(tile + step * width, own.count, width,
                   [&](int64_t i, int64_t col, auto lanes)
                       SILD_LAMBDA { return load(from[i] + col, lanes); });
    }
  }
};

template <class A>
int64_t tiles_of(const Signal& s) {
  return ceil_div(s.nodes, kLanes<A>);
}

// `parallel_workers` over the tiles, of which one task takes several if they are small.
template <class A, class Start>
void for_tiles(const Signal& s, int threads, Start start) {
  const int64_t tiles = tiles_of<A>(s), step = ceil_div(kGrain / 8, s.length * s.width * kLanes<A>);
  parallel_workers(ceil_div(tiles, step), threads, [&] {
    return [=, work = start()](int64_t task) mutable {
      for (int64_t tile = task * step; tile < std::min(tiles, (task + 1) * step); ++tile)
        work(tile);
    };
  });
}

int threads_for(const Signal& s, int threads) {
  return s.length * s.nodes * s.width < kGrain / 8 ? 1 : threads;
}

template <class T>
void prefer_huge_output(const Signal& s, void* out) {
  prefer_huge_pages(out, s.length * s.nodes * s.width * sizeof(T));
}

template <class T, template <class> class Filter>
void filter(const DenseFilter& args, int threads) {
  using A = Acc<T>;
  for_tiles<A>(args.signal, threads, [&] {
    return [&, f = Filter<A>(args.signal, args.mlp, args.window, false)](int64_t tile) mutable {
      const Nodes<T> nodes(args.signal, tile);
      nodes.read(f.signal(), args.signal.h);
      f.forward();
      nodes.write_parts(f.signal(), args.signal.h, args.out_inv, args.out_var);
    };
  });
}

template <class T>
void split(const DenseFilter& args, int threads) {
  using A = Acc<T>;
  for_tiles<A>(args.signal, threads, [&] {
    return [&, f = WholeFilter<A>(args.signal, args.mlp, 0, false)](int64_t tile) mutable {
      Nodes<T>(args.signal, tile).read(f.signal(), args.signal.h);
      f.find_mask();
      const Nodes<A> spectra(f.bins, args.signal.nodes, f.row, tile);
      spectra.lookahead.finish();
      for (int64_t k = 0; k < f.bins; ++k) {
        A *inv = spectra.at(args.out_inv, k), *var = spectra.at(args.out_var, k);
        const Vec<A> mask = f.net.mask[k], complement = f.net.complement[k];
        const int64_t stride = f.row;
        spectra.expect_after(inv);
        spectra.expect_after(var);
        write_tile<A>(f.bin(f.spectrum, k), spectra.count, stride,
                      [&](int64_t row, int64_t col, Vec<A> z, auto lanes) SILD_LAMBDA {
                        store(inv + row * stride + col, z * mask[row], lanes);
                        store(var + row * stride + col, z * complement[row], lanes);
                      });
      }
    };
  });
}

// Runs `body(filter, tile)` on every tile, and leaves each part's weight gradients in its row.
template <class A, class Filter, class Args, class Body>
void for_parts(const Args& args, int64_t window, int threads, Body body) {
  const int64_t tiles = tiles_of<A>(args.signal);
  const int64_t gates = args.mlp.gate ? (window ? window : args.signal.length) / 2 + 1 : 0;
  const int64_t size = args.mlp.hidden * (2 * args.signal.width + 2) + 1 + gates;
  prefer_huge_pages(args.partial, args.parts * size * sizeof(A));
  parallel_workers(args.parts, threads, [&] {
    return [&, f = Filter(args.signal, args.mlp, window, true)](int64_t part) mutable {
      const int64_t end = tiles * (part + 1) / args.parts;
      for (int64_t tile = tiles * part / args.parts; tile < end; ++tile) body(f, tile);
      f.flush(static_cast<A*>(args.partial) + part * size);
    };
  });
}

// h_var = h - h_inv, so its gradient passes straight to h, and with a minus sign to h_inv.
template <class T, template <class> class Filter>
void filter_backward(const DenseFilterBackward& args, int threads) {
  for_parts<Acc<T>, Filter<Acc<T>>>(args, args.window, threads, [&](auto& f, int64_t tile) {
    const Nodes<T> nodes(args.signal, tile);
    nodes.read(f.signal(), args.signal.h);
    nodes.read(f.grad(), args.grad_inv, args.grad_var);
    f.backward();
    nodes.write(f.grad(), args.grad_h, args.grad_var);
  });
}

template <class T>
void split_backward(const DenseFilterBackward& args, int threads) {
  using A = Acc<T>;
  for_parts<A, WholeFilter<A>>(args, 0, threads, [&](WholeFilter<A>& f, int64_t tile) {
    const Nodes<T> nodes(args.signal, tile);
    const Nodes<A> spectra(f.bins, args.signal.nodes, f.row, tile);
    nodes.read(f.signal(), args.signal.h);
    f.find_mask();
    spectra.read(f.grad_spectrum.data(), args.grad_inv, args.grad_var);
    for (int64_t k = 0; k < f.bins; ++k) {
      Vec<A>* grad = f.bin(f.grad_spectrum, k);
      f.net.grad_mask[k] = dot<A>(grad, f.bin(f.spectrum, k), f.row);
      const A *inv = spectra.at(args.grad_inv, k), *var = spectra.at(args.grad_var, k);
      const Vec<A> mask = f.net.mask[k], complement = f.net.complement[k];
      const int64_t stride = f.row;
      read_tile<A>(grad, spectra.count, stride,
                   [&](int64_t row, int64_t col, auto lanes) SILD_LAMBDA {
                     const int64_t i = row * stride + col;
                     const Vec<A> value = inv ? load(inv + i, lanes) * mask[row] : Vec<A>{};
                     return var ? value + load(var + i, lanes) * complement[row] : value;
                   });
    }
    f.finish_backward();
    nodes.write(f.grad(), args.grad_h);
  });
}

template <class T>
void indexed(const IndexedFilter& args, int threads) {
  using A = Acc<T>;
  const Signal& s = args.signal;
  const Windows<T> windows(args);
  for_tiles<A>(s, threads, [&] {
    return [&, f = WholeFilter<A>(s, args.mlp, 0, false)](int64_t tile) mutable {
      const Nodes<T> own(1, s.nodes, s.width, tile);
      windows.read(f.signal(), own);
      f.forward_last();
      T *inv = own.at(args.out_inv, 0), *var = own.at(args.out_var, 0);
      own.lookahead.finish();
      own.expect_after(inv), own.expect_after(var);
      write_tile<A>(f.signal(), own.count, s.width,
                    [&](int64_t i, int64_t col, Vec<A> value, auto lanes) SILD_LAMBDA {
                      const T* newest = windows.row(s.length - 1, own.first + i);
                      store(inv + i * s.width + col, value, lanes);
                      store(var + i * s.width + col, load(newest + col, lanes) - value, lanes);
                    });
    };
  });
}

template <class T>
void indexed_backward(const IndexedFilterBackward& args, int threads) {
  using A = Acc<T>;
  const Signal& s = args.signal;
  const Windows<T> windows(args);
  for_parts<A, WholeFilter<A>>(args, 0, threads, [&](WholeFilter<A>& f, int64_t tile) {
    const Nodes<T> own(1, s.nodes, s.width, tile);
    windows.read(f.signal(), own);
    own.read(f.grad(), args.grad_inv, args.grad_var);
    f.backward_last();
    if (args.grad_var) {  // The signal has served, so it has room for this.
      own.read(f.signal(), args.grad_var);
      for (int64_t d = 0; d < s.width; ++d) f.grad()[(s.length - 1) * s.width + d] += f.signal()[d];
    }
    const Nodes<A> steps(s, tile);
    steps.write(f.grad(), args.grad_h);
    for (int64_t step = 0; step < s.length; ++step) {
      for (int i = 0; i < own.count; ++i) {
        if (windows.has_row(step, own.first + i)) continue;
        std::fill_n(steps.at(args.grad_h, step) + i * s.width, s.width, A(0));
      }
    }
  });
}

template <class T>
void mask(const SpectralMask& args, int threads) {
  using A = Acc<T>;
  const Signal& s = args.signal;
  const Fourier<A> fourier(s, s.length);
  const int64_t mask_width = args.per_channel ? s.width : 1, bins = fourier.bins;
  for_tiles<A>(s, threads, [&] {
    return [&, samples = Vectors<A>(s.length * s.width), spectrum = Vectors<A>(bins * 2 * s.width),
            factors = Vectors<A>(mask_width)](int64_t tile) mutable {
      const Nodes<T> nodes(s, tile);
      nodes.read(samples.data(), s.h);
      fourier.analyse(samples.data(), spectrum.data());
      Vec<A>* z = spectrum.data();
      for (int64_t k = 0; k < bins; ++k) {
        const A* own = args.mask.at<A>(k, nodes.first);
        const int64_t stride = args.mask.row_stride;
        if (mask_width == 1 && stride <= 1) {  // One value for each node, or for all.
          factors[0] = stride ? load(own, First<A>(nodes.count)) : splat(*own);
        } else {
          load_tile(factors.data(), own, nodes.count, mask_width, stride);
        }
        for (int64_t d = 0; d < s.width; ++d, z += 2) {
          const Vec<A> factor = factors[args.per_channel * d] * fourier.multiplicity(k);
          z[0] *= factor, z[1] *= factor;
        }
      }
      fourier.synthesise(spectrum.data(), samples.data());
      nodes.write(samples.data(), args.out);
    };
  });
}

template <class T>
void mask_gradient(const SpectralMaskGradient& args, int threads) {
  using A = Acc<T>;
  const Signal& s = args.signal;
  const Fourier<A> fourier(s, s.length);
  const int64_t size = fourier.bins * 2 * s.width, group = 2 * s.width / args.width;
  prefer_huge_pages(args.out, fourier.bins * s.nodes * args.width * sizeof(A));
  for_tiles<A>(s, threads, [&] {
    return [&, samples = Vectors<A>(s.length * s.width), z = Vectors<A>(size),
            g = Vectors<A>(size)](int64_t tile) mutable {
      const Nodes<T> nodes(s, tile);
      nodes.read(samples.data(), s.h);
      fourier.analyse(samples.data(), z.data());
      nodes.read(samples.data(), args.g);
      fourier.analyse(samples.data(), g.data());
      for (int64_t k = 0, i = 0; k < fourier.bins; ++k) {
        for (int64_t d = 0; d < args.width; ++d, ++i) {
          samples[i] = dot<A>(&z[i * group], &g[i * group], group) * fourier.multiplicity(k);
        }
      }
      Nodes<A>(fourier.bins, s.nodes, args.width, tile).write(samples.data(), args.out);
    };
  });
}

}  // namespace

template <>
void run(const DenseFilter& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    prefer_huge_output<T>(args.signal, args.out_inv);
    prefer_huge_output<T>(args.signal, args.out_var);
    const auto kernel = args.split    ? split<T>
                        : args.window ? filter<T, WindowFilter>
                                      : filter<T, WholeFilter>;
    kernel(args, threads_for(args.signal, threads));
  });
}

template <>
void run(const DenseFilterBackward& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    prefer_huge_output<T>(args.signal, args.grad_h);
    const auto kernel = args.split    ? split_backward<T>
                        : args.window ? filter_backward<T, WindowFilter>
                                      : filter_backward<T, WholeFilter>;
    kernel(args, threads_for(args.signal, threads));
  });
}

template <>
void run(const IndexedFilter& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    for (void* out : {args.out_inv, args.out_var})
      prefer_huge_pages(out, args.signal.nodes * args.signal.width * sizeof(type));
    indexed<decltype(type)>(args, threads_for(args.signal, threads));
  });
}

template <>
void run(const IndexedFilterBackward& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    prefer_huge_output<Acc<decltype(type)>>(args.signal, args.grad_h);
    indexed_backward<decltype(type)>(args, threads_for(args.signal, threads));
  });
}

template <>
void run(const SpectralMask& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    prefer_huge_output<decltype(type)>(args.signal, args.out);
    mask<decltype(type)>(args, threads_for(args.signal, threads));
  });
}

template <>
void run(const SpectralMaskGradient& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    mask_gradient<decltype(type)>(args, threads_for(args.signal, threads));
  });
}

}  // namespace sild::SILD_LEVEL
