// The kernels of block_kernels.py as a Python module. Each takes its arguments in the order given
// there, then its output, and runs with the GIL released. Halide checks their types and shapes.

#include <HalideRuntime.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <deque>
#include <vector>

namespace py = pybind11;
using Entry = int(void**);
using Description = const halide_filter_metadata_t*();

#define KERNEL(name) \
  extern "C" Entry name##_0_argv, name##_1_argv, name##_2_argv; \
  extern "C" Description name##_0_metadata;
#include "kernels.inc"
#undef KERNEL

static int newest_instruction_set() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") ? 2 : 1;
}

static int instruction_set;
static thread_local std::string fault;

template <class Element>
static bool holds(py::handle value) { return py::array_t<Element, py::array::c_style>::check_(value); }

struct Argument {
  halide_buffer_t buffer{};
  halide_dimension_t axes[6]{};
  union { int whole; float real; };

  void* from(py::handle value, const halide_filter_argument_t& wanted) {
    const bool is_real = wanted.type.code == halide_type_float;
    if (wanted.kind == halide_argument_kind_input_scalar) {
      if (is_real) real = value.cast<float>(); else whole = value.cast<int>();
      return &whole;
    }
    const bool fits = is_real ? holds<float>(value) : wanted.type.bits == 16 ? holds<short>(value) : holds<int>(value);
    const auto array = py::reinterpret_borrow<py::array>(value);
    if (!fits || array.ndim() != wanted.dimensions) throw py::type_error("a kernel needs a contiguous array of its own type and rank");
    for (int axis = 0, stride = 1; axis < wanted.dimensions; stride *= axes[axis++].extent)
      axes[axis] = {0, int(array.shape(wanted.dimensions - 1 - axis)), stride};
    buffer.host = (uint8_t*)array.data();
    buffer.type = wanted.type;
    buffer.dimensions = wanted.dimensions;
    buffer.dim = axes;
    return &buffer;
  }
};

static void expose(py::module_& module, const char* name, Description* describe, std::vector<Entry*> entries) {
  module.def(name, [=](py::args values) {
    const halide_filter_metadata_t* wanted = describe();
    if (int(values.size()) != wanted->num_arguments) throw py::type_error("a kernel has another number of arguments");
    std::deque<Argument> arguments(values.size());
    std::vector<void*> pointers;
    for (size_t n = 0; n < values.size(); ++n) pointers.push_back(arguments[n].from(values[n], wanted->arguments[n]));
    py::gil_scoped_release unlocked;
    if (const int code = entries[instruction_set](pointers.data()); code == halide_error_code_out_of_memory) throw std::bad_alloc();
    else if (code) throw std::invalid_argument(fault);
  });
}

PYBIND11_MODULE(_blocks, module) {
  instruction_set = newest_instruction_set();
  halide_set_error_handler([](void*, const char* message) { fault = message; });
  module.attr("NEWEST_SET") = instruction_set;
  module.def("use_set", [](int level) { instruction_set = std::clamp(level, 0, newest_instruction_set()); });
  module.def("use_threads", [](int count) { halide_set_num_threads(count); });
#define KERNEL(name) expose(module, #name, name##_0_metadata, {name##_0_argv, name##_1_argv, name##_2_argv});
#include "kernels.inc"
}
