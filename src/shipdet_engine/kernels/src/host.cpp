// The kernels as a Python module: each runs on plain threads with the GIL released.
// Arguments are checked against the kernel's own signature and never converted. A GPU launch has
// no such check, so a call that passes here is also known to be typed correctly there.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <future>
#include <tuple>
#include <type_traits>
#include <vector>

#include "portable.h"

#include "statistics.cu"
#include "cells.cu"
#include "tiles.cu"
#include "windows.cu"
#include "labelling.cu"

namespace py = pybind11;

template <class Parameter>
Parameter argument(py::handle value) {
  if constexpr (std::is_pointer_v<Parameter>) {
    using Item = std::remove_pointer_t<Parameter>;
    using Array = py::array_t<std::remove_const_t<Item>, py::array::c_style>;
    if (value.is_none()) return nullptr;
    if (!Array::check_(value)) throw py::type_error("a kernel needs a contiguous array of its own item type");
    auto array = py::reinterpret_borrow<Array>(value);
    if constexpr (std::is_const_v<Item>) return array.data(); else return array.mutable_data();
  } else {
    static_assert(std::is_same_v<Parameter, Index> || std::is_same_v<Parameter, double>);
    const bool fits = std::is_same_v<Parameter, Index> ? PyLong_Check(value.ptr()) : PyFloat_Check(value.ptr());
    if (!fits) throw py::type_error("a kernel needs an int for an Index and a float for a double");
    return value.cast<Parameter>();
  }
}

template <class>
using Handle = py::handle;

template <class... Parameters>
void expose(py::module_& module, const std::string& name, void (*kernel)(Parameters...)) {
  module.def(name.c_str(), [kernel](Index threads, bool backwards, Handle<Parameters>... values) {
    const std::tuple<Parameters...> arguments{argument<Parameters>(values)...};
    const auto run = [&](Index thread) {
      share = {thread, threads, backwards};
      std::apply(kernel, arguments);
    };
    py::gil_scoped_release unlocked;
    std::vector<std::future<void>> others;  // each waits for its thread as it is destroyed
    for (Index thread = 1; thread < threads; ++thread) others.push_back(std::async(std::launch::async, run, thread));
    run(0);
  });
}

template <class Pixel>
void expose_for_pixel(py::module_& module, const std::string& pixel) {
  expose(module, "cell_statistics<" + pixel + ">", cell_statistics<Pixel>);
  expose(module, "survey_value<" + pixel + ">", survey_value<Pixel>);
  expose(module, "mark_fill<" + pixel + ">", mark_fill<Pixel>);
  expose(module, "gather_tile<" + pixel + ">", gather_tile<Pixel>);
}

PYBIND11_MODULE(_host, module) {
  expose_for_pixel<Byte>(module, "unsigned char");
  expose_for_pixel<unsigned short>(module, "unsigned short");
  expose_for_pixel<short>(module, "short");
  expose_for_pixel<float>(module, "float");
  expose(module, "stitch_tile", stitch_tile);
  expose(module, "count_cells", count_cells);
  expose(module, "measure_rises", measure_rises);
  expose(module, "mark_cells", mark_cells);
  expose(module, "pick_probes", pick_probes);
  expose(module, "place_windows", place_windows);
  expose(module, "gather_windows", gather_windows);
  expose(module, "scatter_windows", scatter_windows);
  expose(module, "survey_cells", survey_cells);
  expose(module, "link_runs", link_runs);
  expose(module, "find_roots", find_roots);
  expose(module, "measure_runs", measure_runs);
  expose(module, "merge_blobs", merge_blobs);
}
