// The compiled half of __init__.py. Each function's state is the tuple that is built there, so
// this needs none of torch's headers, and does not depend on torch's version.
#include <Python.h>
#include <frameobject.h>

#define STATE(field) PyTuple_GET_ITEM(state, field)

static PyObject *device_keyword, *dtype_keyword, *name_key;

// What a table of routes makes of an argument, as a borrowed reference. NULL if it has no entry.
static PyObject *route(PyObject *routes, PyObject *argument) {
  PyObject *table = PyDict_GetItemWithError(routes, (PyObject *)Py_TYPE(argument));
  PyObject *target = table ? PyDict_GetItemWithError(table, argument) : NULL;
  return target == Py_None ? argument : target;
}

// Takes over the reference to the dtype. True on an error too.
static int is_doubtful(PyObject *doubtful, PyObject *dtype) {
  int found = dtype ? PySet_Contains(doubtful, dtype) : -1;
  Py_XDECREF(dtype);
  return found;
}

// A factory's state and a mover's begin alike.
enum { ORIGINAL, OTHERWISE, ROUTES, DOUBTFUL, OPEN_BLOCKS, MOVER_FIELDS };
enum { PLAIN_OPTIONS = MOVER_FIELDS, IMPLIED_DTYPE, FACTORY_FIELDS };

static PyObject *leave(PyObject *state, PyObject *args, PyObject *kwargs) {
  return PyErr_Occurred() ? NULL : PyObject_Call(STATE(OTHERWISE), args, kwargs);
}

static PyObject *make(PyObject *state, PyObject *args, PyObject *kwargs) {
  if (!kwargs || PyDict_GET_SIZE(kwargs) == 0) return PyObject_Call(STATE(ORIGINAL), args, NULL);
  if (PySet_GET_SIZE(STATE(OPEN_BLOCKS))) return leave(state, args, kwargs);
  PyObject *name, *value, *asked = NULL;
  int has_dtype = 0;
  for (Py_ssize_t position = 0; PyDict_Next(kwargs, &position, &name, &value);) {
    has_dtype |= name == dtype_keyword;
    if (name == device_keyword) {
      asked = value;
      continue;
    }
    PyObject *plain = PyDict_GetItemWithError(STATE(PLAIN_OPTIONS), name);
    if (!plain || !route(plain, value)) return leave(state, args, kwargs);
  }
  if (!asked) return PyObject_Call(STATE(ORIGINAL), args, kwargs);
  if (!has_dtype && PySet_GET_SIZE(STATE(DOUBTFUL))) {
    PyObject *implied = STATE(IMPLIED_DTYPE);
    if (implied == Py_None || is_doubtful(STATE(DOUBTFUL), PyObject_CallNoArgs(implied)))
      return leave(state, args, kwargs);
  }
  PyObject *device = route(STATE(ROUTES), asked);
  if (!device) return leave(state, args, kwargs);
  Py_INCREF(device);  // allocating may run code that empties the table
  PyObject *renamed = PyDict_Copy(kwargs);
  int failed = !renamed || PyDict_SetItem(renamed, device_keyword, device) < 0;
  PyObject *result = failed ? NULL : PyObject_Call(STATE(ORIGINAL), args, renamed);
  Py_XDECREF(renamed);
  Py_DECREF(device);
  return result;
}

static PyObject *move(PyObject *state, PyObject *const *args, Py_ssize_t count, PyObject *names) {
  int is_plain = count == 2 && !names && !PySet_GET_SIZE(STATE(OPEN_BLOCKS));
  if (is_plain && PySet_GET_SIZE(STATE(DOUBTFUL)))
    is_plain = !is_doubtful(STATE(DOUBTFUL), PyObject_GetAttr(args[0], dtype_keyword));
  PyObject *target = is_plain ? route(STATE(ROUTES), args[1]) : NULL;
  if (!target)
    return PyErr_Occurred() ? NULL : PyObject_Vectorcall(STATE(OTHERWISE), args, count, names);
  PyObject *renamed[] = {args[0], Py_NewRef(target)};
  PyObject *result = PyObject_Vectorcall(STATE(ORIGINAL), renamed, 2, NULL);
  Py_DECREF(target);
  return result;
}

enum { FUNCTION, FROM_CLASS, BINDER_FIELDS };

// As a type's __get__, it is given the descriptor, the instance and the owner.
static PyObject *as_method(PyObject *state, PyObject *const *args, Py_ssize_t count) {
  if (count > 1 && args[1] != Py_None) return PyMethod_New(STATE(FUNCTION), args[1]);
  return PyObject_Vectorcall(STATE(FROM_CLASS), args, count, NULL);
}

// Whether the calling module is known to be native. Unlike its frame, its globals exist already.
static int caller_is_native(PyObject *verdicts) {
  PyObject *globals = PyEval_GetGlobals();
  PyObject *name = globals ? PyDict_GetItem(globals, name_key) : NULL;
  return name && PyDict_GetItem(verdicts, name) == Py_False;
}

enum { VERDICTS, DECIDE, TEST_FIELDS };

static PyObject *is_legacy(PyObject *state, PyObject *unused) {
  if (caller_is_native(STATE(VERDICTS))) Py_RETURN_FALSE;
  return PyObject_CallNoArgs(STATE(DECIDE));
}

enum { READ = VERDICTS + 1, CAREFULLY, OVERRIDDEN, GET_INDEX, IS_LEGACY, ANSWERS, READING, BLOCKS };
enum { IS_CPU = BLOCKS + 1, READER_FIELDS };

// Takes over the reference to the key. Returns a borrowed one, or NULL.
static PyObject *look_up(PyObject *table, PyObject *key) {
  PyObject *value = key ? PyDict_GetItemWithError(table, key) : NULL;
  Py_XDECREF(key);
  return value;
}

// What legacy code has read before for this tensor's device, as a borrowed reference, or NULL.
static PyObject *known_answer(PyObject *state, PyObject *tensor) {
  PyObject *index = PyObject_CallOneArg(STATE(GET_INDEX), tensor);
  if (index && PyLong_AsLong(index) < 0) {  // the host's, but also a meta tensor's
    PyObject *is_host = Py_TYPE(STATE(IS_CPU))->tp_descr_get(STATE(IS_CPU), tensor, NULL);
    if (is_host != Py_True) Py_CLEAR(index);
    Py_XDECREF(is_host);
  }
  return look_up(STATE(ANSWERS), index);
}

static PyObject *get(PyObject *state, PyObject *tensor) {
  PyObject *overridden = PyObject_CallOneArg(STATE(OVERRIDDEN), tensor);
  if (!overridden) return NULL;
  int is_plain = overridden == Py_False;
  Py_DECREF(overridden);
  if (is_plain && caller_is_native(STATE(VERDICTS))) return PyObject_CallOneArg(STATE(READ), tensor);
  PyFrameObject *frame = PyEval_GetFrame();
  if (frame && is_plain) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *verdict = look_up(STATE(IS_LEGACY), PyLong_FromVoidPtr(code));
    Py_DECREF(code);
    if (verdict == Py_True && !PySet_GET_SIZE(STATE(READING)) && !PySet_GET_SIZE(STATE(BLOCKS))) {
      PyObject *answer = known_answer(state, tensor);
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

static PyObject *mover(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"to", (PyCFunction)(void *)move, METH_FASTCALL | METH_KEYWORDS};
  return bind(&function, state, MOVER_FIELDS);
}

static PyObject *binder(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"__get__", (PyCFunction)(void *)as_method, METH_FASTCALL};
  return bind(&function, state, BINDER_FIELDS);
}

static PyObject *caller_test(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"is_legacy", is_legacy, METH_NOARGS};
  return bind(&function, state, TEST_FIELDS);
}

static PyObject *reader(PyObject *module, PyObject *state) {
  static PyMethodDef function = {"get", get, METH_O};
  return bind(&function, state, READER_FIELDS);
}

PyMODINIT_FUNC PyInit_shortcuts(void) {
  static PyMethodDef functions[] = {{"factory", factory, METH_O},
                                    {"mover", mover, METH_O},
                                    {"binder", binder, METH_O},
                                    {"caller_test", caller_test, METH_O},
                                    {"reader", reader, METH_O},
                                    {NULL}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "shortcuts", NULL, -1, functions};
  device_keyword = PyUnicode_InternFromString("device");
  dtype_keyword = PyUnicode_InternFromString("dtype");
  name_key = PyUnicode_InternFromString("__name__");
  PyObject *made = device_keyword && dtype_keyword && name_key ? PyModule_Create(&module) : NULL;
  if (made && PyModule_AddIntConstant(made, "REVISION", 2) < 0) Py_CLEAR(made);
  return made;
}
