// Fills each kernel's arguments from a dict and calls it without the GIL. A pointer comes from any
// object with a `data_ptr()` method, so nothing here depends on torch's version.
#include <pybind11/pybind11.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "cuda/prepare.h"
#include "filter.h"
#include "kernels.h"

#ifndef SILD_MODULE
#define SILD_MODULE _sild_kernels
#endif

namespace py = pybind11;

namespace sild {
namespace {

void expect_size(size_t given, size_t expected) {
  if (given != expected) {
    throw py::type_error("the compiled extension is from another version: run `pip install .`");
  }
}

uintptr_t ask(py::handle tensor, PyObject* method) {
  const auto answer =
      py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), method));
  if (!answer) throw py::error_already_set();
  return answer.cast<uintptr_t>();
}

// A tensor that only wraps another has no storage, so its address is its offset from null.
uintptr_t address_of(py::handle tensor) {
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  static PyObject* const numel = PyUnicode_InternFromString("numel");
  static PyObject* const offset = PyUnicode_InternFromString("storage_offset");
  static PyObject* const itemsize = PyUnicode_InternFromString("element_size");
  const uintptr_t address = ask(tensor, data_ptr);
  const bool may_be_offset = uint64_t(address) >> 40 == 0;  // Most addresses are past a terabyte.
  if (may_be_offset && ask(tensor, numel) &&
      address == ask(tensor, offset) * ask(tensor, itemsize)) {
    const std::string type = py::str(py::type::handle_of(tensor));
    throw py::type_error("a kernel needs a plain tensor, but got a " + type + " with no memory");
  }
  return address;
}

template <class Field>
void read(py::handle value, Field& field) {
  if constexpr (std::is_pointer_v<Field>) {
    field = value.is_none() ? nullptr : reinterpret_cast<Field>(address_of(value));
  } else if constexpr (std::is_arithmetic_v<Field>) {
    field = value.cast<Field>();
  } else {
    field.visit([items = value.cast<py::tuple>()](auto&... fields) {
      expect_size(items.size(), sizeof...(fields));
      size_t index = 0;
      (read(items[index++], fields), ...);
    });
  }
}

template <class Args, class Launch>
void define(py::module_& module, const char* name, void (*kernel)(const Args&, Dtype, Launch)) {
  std::vector<py::str> keys;
  std::istringstream names(Args::names);
  for (std::string key; std::getline(names >> std::ws, key, ',');) keys.emplace_back(key);
  module.def(name, [keys, kernel](const py::dict& values, int dtype, Launch launch) {
    expect_size(values.size(), keys.size());
    Args args;
    args.visit([&](auto&... fields) {
      size_t index = 0;
      (read(values[keys[index++]], fields), ...);
    });
    py::gil_scoped_release release;
    kernel(args, static_cast<Dtype>(dtype), launch);
  });
}

// Calls `each(name, Args{})` for the kernels that have both a C++ and a CUDA form.
template <class Each>
void for_sparse_kernels(Each each) {
  each("gather", Gather{});
  each("edge_dot", EdgeDot{});
  each("attention", Attention{});
  each("attention_targets", AttentionTargets{});
  each("attention_sources", AttentionSources{});
  each("attention_edges", AttentionEdges{});
}

#ifndef SILD_GPU_ONLY
const char* const kLevels[] = {"baseline", "avx2", "avx512"};

int widest_level() {
#ifdef SILD_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? 2 : 1;
#else
  return 0;
#endif
}

int level = widest_level();

template <class Args>
void run_vector(const Args& args, Dtype dtype, int threads) {
#ifdef SILD_X86
  if (level == 2) return avx512::run(args, dtype, threads);
  if (level == 1) return avx2::run(args, dtype, threads);
#endif
  baseline::run(args, dtype, threads);
}

void define_cpu(py::module_ cpu) {
  auto each = [&](const char* name, auto args) { define(cpu, name, run_vector<decltype(args)>); };
  for_sparse_kernels(each);
  each("scatter", Scatter{});
  each("project", Project{});
  each("project_backward", ProjectBackward{});
  each("spectral_filter", DenseFilter{});
  each("spectral_filter_backward", DenseFilterBackward{});
  each("indexed_filter", IndexedFilter{});
  each("indexed_filter_backward", IndexedFilterBackward{});
  each("spectral_mask", SpectralMask{});
  each("spectral_mask_gradient", SpectralMaskGradient{});
  each("invariance_loss", InvarianceLoss{});
  each("invariance_loss_backward", InvarianceLossBackward{});
  define(cpu, "sort_edges", scalar::run<SortEdges>);
  define(cpu, "plan_hubs", scalar::run<PlanHubs>);
  define(cpu, "vote", scalar::run<Vote>);
  define(cpu, "stamp_weights", scalar::run<StampWeights>);

  py::list usable;
  for (int i = 0; i <= widest_level(); ++i) usable.append(kLevels[i]);
  cpu.attr("levels") = usable;
#ifdef SILD_X86
  cpu.attr("amd") = bool(__builtin_cpu_is("amd"));
#else
  cpu.attr("amd") = false;
#endif
  cpu.def("simd", [] { return kLevels[level]; });
  cpu.def("use_level", [](int index) { level = std::clamp(index, 0, widest_level()); });
}
#endif

}  // namespace
}  // namespace sild

PYBIND11_MODULE(SILD_MODULE, module) {
  using namespace sild;
  module.attr("piece") = kPiece;
#ifdef _OPENMP
  module.attr("openmp") = true;
#else
  module.attr("openmp") = false;
#endif
#ifndef SILD_GPU_ONLY
  define_cpu(module.def_submodule("cpu"));
#endif
#if defined(SILD_CUDA_VERSION) || defined(SILD_EMULATED)
  py::module_ gpu = module.def_submodule("cuda");
  auto each = [&](const char* name, auto args) { define(gpu, name, cuda::run<decltype(args)>); };
  for_sparse_kernels(each);
  each("edge_keys", EdgeKeys{});
  each("arrange_edges", ArrangeEdges{});
  each("plan_hubs", PlanHubs{});
  each("vote", Vote{});
  each("stamp_survey", StampSurvey{});
  each("stamp_balance", StampBalance{});
#endif
#ifdef SILD_EMULATED
  gpu.def("launches", [] { return fibers::launches; });
#endif
#ifdef SILD_CUDA_VERSION
  gpu.def("probe", cuda::probe);
  gpu.attr("version") = SILD_CUDA_VERSION;
  gpu.attr("architectures") = SILD_CUDA_ARCHITECTURES;
#endif
}
