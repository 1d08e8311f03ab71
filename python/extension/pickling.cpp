// The parts of pickling that run for every object, and would be too slow in Python.

#include "arrays.hpp"
#include "parts.hpp"

namespace pinpool::python {
namespace {

/// For each exact type, a function of a pickler and an object. Python fills it.
nb::handle reducers;

PyObject* reducer_override(PyObject* pickler, PyObject* item) {
  PyObject* const reducer = PyDict_GetItem(reducers.ptr(), nb::handle(item).type().ptr());
  if (reducer == nullptr || (is_exact_array(item) && !locate_array(item))) Py_RETURN_NOTIMPLEMENTED;
  return PyObject_CallFunctionObjArgs(reducer, pickler, item, nullptr);
}

nb::object make_reducer_override(const nb::type_object& pickler_type) {
  static PyMethodDef method{"reducer_override", reducer_override, METH_O, nullptr};
  PyObject* const made =
      PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(pickler_type.ptr()), &method);
  if (made == nullptr) nb::raise_python_error();
  return nb::steal(made);
}

/// `budget` counts the objects that it may look at, and so also ends a cycle.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the budget at most.
bool is_plain(PyObject* item, int& budget) {
  if (--budget < 0) return false;
  if (PyUnicode_CheckExact(item) || PyLong_CheckExact(item) || PyFloat_CheckExact(item) ||
      PyBytes_CheckExact(item) || PyBool_Check(item) || item == Py_None) {
    return true;
  }
  if (PyDict_CheckExact(item)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(item, &position, &key, &value) != 0;) {
      if (!is_plain(key, budget) || !is_plain(value, budget)) return false;
    }
    return true;
  }
  const bool is_list = PyList_CheckExact(item);
  if (!is_list && !PyTuple_CheckExact(item)) return false;
  for (Py_ssize_t index = 0; index < (is_list ? PyList_Size(item) : PyTuple_Size(item)); ++index) {
    if (!is_plain(is_list ? PyList_GetItem(item, index) : PyTuple_GetItem(item, index), budget))
      return false;
  }
  return true;
}

}  // namespace

void bind_pickling(nb::module_& module) {
  reducers = nb::dict().release();
  module.attr("reducers") = reducers;
  module.def("make_reducer_override", make_reducer_override);
  module.def(
      "is_small_and_plain",
      [](nb::handle item) {
        int budget = 200;
        return is_plain(item.ptr(), budget);
      },
      nb::arg("item").none());
}

}  // namespace pinpool::python
