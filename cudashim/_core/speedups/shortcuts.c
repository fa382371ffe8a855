// The compiled half of __init__.py. Each function's state is the tuple that is built there, so
// this needs none of torch's headers, and does not depend on torch's version.
#include <Python.h>
#include <frameobject.h>

#define STATE(field) PyTuple_GET_ITEM(state, field)

static PyObject *device_keyword;

enum { ORIGINAL, OTHERWISE, ROUTES, DEFAULT_DTYPE, DOUBTFUL, FACTORY_BLOCKS, FACTORY_FIELDS };

// A borrowed reference to where the only keyword, a device, leads. NULL if that is not known.
static PyObject *known_device(PyObject *state, PyObject *kwargs) {
  if (PyDict_GET_SIZE(kwargs) != 1 || PySet_GET_SIZE(STATE(FACTORY_BLOCKS))) return NULL;
  if (PySet_GET_SIZE(STATE(DOUBTFUL))) {
    PyObject *dtype = PyObject_CallNoArgs(STATE(DEFAULT_DTYPE));
    int in_doubt = dtype ? PySet_Contains(STATE(DOUBTFUL), dtype) : -1;
    Py_XDECREF(dtype);
    if (in_doubt) return NULL;
  }
  PyObject *device = PyDict_GetItemWithError(kwargs, device_keyword);
  if (!device) return NULL;
  PyObject *table = PyDict_GetItemWithError(STATE(ROUTES), (PyObject *)Py_TYPE(device));
  PyObject *target = table ? PyDict_GetItemWithError(table, device) : NULL;
  return target == Py_None ? device : target;
}

static PyObject *make(PyObject *state, PyObject *args, PyObject *kwargs) {
  if (!kwargs || PyDict_GET_SIZE(kwargs) == 0) return PyObject_Call(STATE(ORIGINAL), args, NULL);
  PyObject *device = known_device(state, kwargs);
  if (!device) return PyErr_Occurred() ? NULL : PyObject_Call(STATE(OTHERWISE), args, kwargs);
  Py_INCREF(device);  // allocating may run code that empties the table
  PyObject *renamed = PyDict_New();
  int failed = !renamed || PyDict_SetItem(renamed, device_keyword, device) < 0;
  PyObject *result = failed ? NULL : PyObject_Call(STATE(ORIGINAL), args, renamed);
  Py_XDECREF(renamed);
  Py_DECREF(device);
  return result;
}

enum { READ, CAREFULLY, OVERRIDDEN, GET_INDEX, IS_LEGACY, ANSWERS, READING, BLOCKS, READER_FIELDS };

// Takes over the reference to the key. Returns a borrowed one, or NULL.
static PyObject *look_up(PyObject *table, PyObject *key) {
  PyObject *value = key ? PyDict_GetItemWithError(table, key) : NULL;
  Py_XDECREF(key);
  return value;
}

static PyObject *get(PyObject *state, PyObject *tensor) {
  PyObject *overridden = PyObject_CallOneArg(STATE(OVERRIDDEN), tensor);
  if (!overridden) return NULL;
  int is_plain = overridden == Py_False;
  Py_DECREF(overridden);
  PyFrameObject *frame = PyEval_GetFrame();
  if (frame && is_plain) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *is_legacy = look_up(STATE(IS_LEGACY), PyLong_FromVoidPtr(code));
    Py_DECREF(code);
    if (is_legacy == Py_False) return PyObject_CallOneArg(STATE(READ), tensor);
    if (is_legacy && !PySet_GET_SIZE(STATE(READING)) && !PySet_GET_SIZE(STATE(BLOCKS))) {
      PyObject *answer = look_up(STATE(ANSWERS), PyObject_CallOneArg(STATE(GET_INDEX), tensor));
      if (answer) return Py_NewRef(answer);
    }
    if (PyErr_Occurred()) return NULL;
  }
  PyObject *reader = frame ? (PyObject *)frame : Py_None;
  return PyObject_CallFunctionObjArgs(STATE(CAREFULLY), tensor, reader, NULL);
}

static PyObject *bind(PyMethodDef *function, PyObject *state, Py_ssize_t fields) {
  if (!PyTuple_Check(state) || PyTuple_GET_SIZE(state) != fields) {
    // An editable install keeps its build when the checkout is updated.
    PyErr_SetString(PyExc_RuntimeError, "cudashim's compiled part is out of date. Reinstall it.");
    return NULL;
  }
  return PyCFunction_New(function, state);
}

static PyObject *factory(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"make", (PyCFunction)(void *)make, METH_VARARGS | METH_KEYWORDS};
  return bind(&function, state, FACTORY_FIELDS);
}

static PyObject *reader(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"get", get, METH_O};
  return bind(&function, state, READER_FIELDS);
}

PyMODINIT_FUNC PyInit_shortcuts(void) {
  static PyMethodDef functions[] = {{"factory", factory, METH_O}, {"reader", reader, METH_O}, {NULL}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "shortcuts", NULL, -1, functions};
  device_keyword = PyUnicode_InternFromString("device");
  return device_keyword ? PyModule_Create(&module) : NULL;
}
