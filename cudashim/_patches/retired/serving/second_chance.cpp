// Calls a Python handler when one of torch's built-in functions has raised, and at no other time.
//
// A wrapper would cost every `x.view()` and `x[i]` a frame, and would be a new object, which
// Dynamo, TorchScript and `__torch_function__` tables do not know. So the objects stay, and only a
// C pointer inside each is swapped. This needs none of torch's headers.
//
// A handler is called as handler(error, args, kwargs), with a method's instance first in args. It
// returns the result, or NotImplemented to let the error stand.
#include <Python.h>

namespace {

PyObject *handlers;  // by the address of the function or descriptor

// With an error set, gives the target's handler the arguments that `pack` makes.
template <class Pack>
PyObject *retry(void *target, PyObject *kwargs, Pack pack) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
  PyObject *type, *error, *traceback, *result = nullptr;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *key = PyLong_FromVoidPtr(target), *args = pack();
  if (key && args) {
    PyObject *handler = Py_XNewRef(PyDict_GetItem(handlers, key));
    result = handler ? PyObject_CallFunction(handler, "OOO", error, args, kwargs ? kwargs : Py_None)
                     : Py_NewRef(Py_NotImplemented);
    Py_XDECREF(handler);
  }
  Py_XDECREF(key);
  Py_XDECREF(args);
  if (result == Py_NotImplemented) {
    Py_DECREF(result);
    PyErr_Restore(type, error, traceback);
    return nullptr;
  }
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  return result;
}

// A method's pointer is told nothing of which method it is, so each needs a function of its own.
constexpr int kMostMethods = 64;
struct Method {
  PyObject *descriptor;
  PyCFunction original;
} methods[kMostMethods];

template <int Index>
PyObject *call_method(PyObject *self, PyObject *args, PyObject *kwargs) {
  const Method &method = methods[Index];
  PyObject *result = ((PyCFunctionWithKeywords)(void *)method.original)(self, args, kwargs);
  return result ? result : retry(method.descriptor, kwargs, [&] {
    PyObject *first = PyTuple_Pack(1, self), *all = first ? PySequence_Concat(first, args) : nullptr;
    Py_XDECREF(first);
    return all;
  });
}

template <int Index = 0>
PyCFunction caller_for(int index) {
  if constexpr (Index == kMostMethods) return nullptr;
  else return index == Index ? (PyCFunction)(void *)call_method<Index> : caller_for<Index + 1>(index);
}

bool hook_method(PyObject *descriptor, bool on) {
  PyMethodDef *definition = ((PyMethodDescrObject *)descriptor)->d_method;
  if (definition->ml_flags != (METH_VARARGS | METH_KEYWORDS)) return false;
  for (int index = 0; index < kMostMethods; ++index) {
    Method &method = methods[index];
    if (!method.descriptor) method = {Py_NewRef(descriptor), definition->ml_meth};
    if (method.descriptor != descriptor) continue;
    definition->ml_meth = on ? caller_for(index) : method.original;
    return true;
  }
  return false;
}

// A function hashes by its C pointer, so that one must stay. Its vectorcall is tried before it.
PyObject *call_function(PyObject *function, PyObject *const *values, size_t flags, PyObject *names) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  PyObject *args = PyTuple_New(count), *kwargs = names ? PyDict_New() : nullptr, *result = nullptr;
  bool packed = args && (kwargs || !names);
  for (Py_ssize_t i = 0; args && i < count; ++i) PyTuple_SET_ITEM(args, i, Py_NewRef(values[i]));
  for (Py_ssize_t i = 0; packed && names && i < PyTuple_GET_SIZE(names); ++i)
    packed = PyDict_SetItem(kwargs, PyTuple_GET_ITEM(names, i), values[count + i]) == 0;
  if (packed && !(result = PyCFunction_Type.tp_call(function, args, kwargs)))
    result = retry(function, kwargs, [&] { return Py_NewRef(args); });
  Py_XDECREF(args);
  Py_XDECREF(kwargs);
  return result;
}

bool hook_function(PyObject *function, bool on) {
  if (!(PyCFunction_GET_FLAGS(function) & METH_VARARGS)) return false;
  ((PyCFunctionObject *)function)->vectorcall = on ? call_function : nullptr;
  return true;
}

// x[key] and x[key] = value are slots, which each subclass has copied from the descriptor.
struct Slot {
  PyObject *descriptor;
  void *original;
} reading, writing;

PyObject *read_item(PyObject *self, PyObject *key) {
  PyObject *result = ((binaryfunc)reading.original)(self, key);
  return result ? result : retry(reading.descriptor, nullptr, [&] { return PyTuple_Pack(2, self, key); });
}

int write_item(PyObject *self, PyObject *key, PyObject *value) {
  if (((objobjargproc)writing.original)(self, key, value) == 0) return 0;
  if (!value) return -1;  // del x[key]
  PyObject *result =
      retry(writing.descriptor, nullptr, [&] { return PyTuple_Pack(3, self, key, value); });
  Py_XDECREF(result);
  return result ? 0 : -1;
}

bool hook_slot(PyObject *descriptor, bool on, PyObject *classes) {
  auto *wrapper = (PyWrapperDescrObject *)descriptor;
  const bool reads = strcmp(wrapper->d_base->name, "__getitem__") == 0;
  if (!reads && strcmp(wrapper->d_base->name, "__setitem__") != 0) return false;
  Slot &slot = reads ? reading : writing;
  if (!slot.descriptor) slot = {Py_NewRef(descriptor), wrapper->d_wrapped};
  if (slot.descriptor != descriptor) return false;
  void *ours = reads ? (void *)read_item : (void *)write_item;
  void *before = on ? slot.original : ours, *after = on ? ours : slot.original;
  wrapper->d_wrapped = after;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(classes); ++i) {
    PyMappingMethods *table = ((PyTypeObject *)PyList_GET_ITEM(classes, i))->tp_as_mapping;
    if (!table) continue;
    void **place = reads ? (void **)&table->mp_subscript : (void **)&table->mp_ass_subscript;
    if (*place == before) *place = after;
  }
  return true;
}

// set_handler(target, handler or None, the classes that inherit it) -> whether it can have one
PyObject *set_handler(PyObject *, PyObject *args) {
  PyObject *target, *handler, *classes;
  if (!PyArg_ParseTuple(args, "OOO!", &target, &handler, &PyList_Type, &classes)) return nullptr;
  const bool on = handler != Py_None;
  const bool hooked = Py_IS_TYPE(target, &PyMethodDescr_Type)    ? hook_method(target, on)
                      : Py_IS_TYPE(target, &PyWrapperDescr_Type) ? hook_slot(target, on, classes)
                      : PyCFunction_CheckExact(target)           ? hook_function(target, on)
                                                                 : false;
  if (!hooked) Py_RETURN_FALSE;
  PyObject *key = PyLong_FromVoidPtr(target);
  const bool failed = !key || (on ? PyDict_SetItem(handlers, key, handler) : PyDict_DelItem(handlers, key));
  Py_XDECREF(key);
  return failed ? nullptr : Py_NewRef(Py_True);
}

}  // namespace

PyMODINIT_FUNC PyInit_second_chance() {
  static PyMethodDef functions[] = {{"set_handler", set_handler, METH_VARARGS}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "second_chance", nullptr, -1, functions};
  if (!handlers) handlers = PyDict_New();
  return handlers ? PyModule_Create(&module) : nullptr;
}
