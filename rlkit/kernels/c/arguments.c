#include "arguments.h"

#include <stdlib.h>
#include <string.h>

#include "tensors.h"

/* Far above any real size, and low enough that no count of parameters overflows. */
#define LARGEST_SIDE (1 << 24)
#define LARGEST_DEPTH (1 << 12)
#define LAYOUT_COLUMNS 10

struct Held {
    Held *next;
    Py_buffer view;
    bool has_view;
    max_align_t memory[];
};

static void fail(Call *call, const char *name, const char *problem) {
    if (!call->failed && !PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%s%s", name, problem);
    call->failed = true;
}

void require(Call *call, bool condition, const char *problem) {
    if (!condition) fail(call, "", problem);
}

void require_memory(Call *call, bool obtained) {
    if (obtained || call->failed) return;
    PyErr_NoMemory();
    call->failed = true;
}

static Held *hold(Call *call, size_t bytes) {
    Held *held = call->failed ? NULL : calloc(1, sizeof(Held) + bytes);
    require_memory(call, held);
    if (held) {
        held->next = call->held;
        call->held = held;
    }
    return held;
}

void *allocate(Call *call, size count, size_t each) {
    Held *held = hold(call, count * each);
    return held ? held->memory : NULL;
}

PyObject *finish(Call *call) {
    for (Held *held = call->held, *next; held; held = next) {
        next = held->next;
        if (held->has_view) PyBuffer_Release(&held->view);
        free(held);
    }
    return call->failed ? NULL : Py_NewRef(Py_None);
}

PyObject *argument(Call *call, const char *name) {
    if (call->failed) return NULL;
    PyObject *value = call->keywords ? PyDict_GetItemString(call->keywords, name) : NULL;
    if (!value) fail(call, name, " is missing");
    return value;
}

PyObject *item(Call *call, PyObject *sequence, size index) {
    if (call->failed) return NULL;
    PyObject *value = (PyTuple_Check(sequence) ? PyTuple_GetItem : PyList_GetItem)(sequence, index);
    call->failed = !value;
    return value;
}

size length(Call *call, PyObject *sequence) {
    size count = call->failed ? 0 : PySequence_Size(sequence);
    call->failed |= count < 0;
    return larger(count, 0);
}

static size as_whole(Call *call, PyObject *given, const char *name) {
    size value = given ? PyLong_AsSsize_t(given) : 0;
    if (value < 0 || value > INT32_MAX) fail(call, name, " is out of range");
    return call->failed ? 0 : value;
}

size whole(Call *call, const char *name) { return as_whole(call, argument(call, name), name); }

bool flag(Call *call, const char *name) {
    PyObject *given = argument(call, name);
    int value = given ? PyObject_IsTrue(given) : 0;
    call->failed |= value < 0;
    return value > 0;
}

static double as_double(Call *call, PyObject *given) {
    double value = given ? PyFloat_AsDouble(given) : 0;
    call->failed |= value == -1 && PyErr_Occurred();
    return value;
}

double number(Call *call, const char *name) { return as_double(call, argument(call, name)); }

const double *numbers(Call *call, const char *name, size members) {
    PyObject *list = argument(call, name);
    double *values = allocate(call, members, sizeof(double));
    for (size i = 0; i < members && !call->failed; i++)
        values[i] = as_double(call, item(call, list, i));
    return values;
}

void *any_array(Call *call, PyObject *given, const char *name, char type, int options,
                size *count) {
    *count = 0;
    if (given == Py_None && options & OPTIONAL) return NULL;
    if (call->failed) return NULL;
    if (is_tensor(given)) {
        void *values = NULL;
        if (!read_tensor(given, type, &values, count))
            fail(call, name, " is no contiguous tensor of the right dtype on the CPU");
        if (call->failed) *count = 0;
        return call->failed ? NULL : values;
    }
    Held *held = hold(call, 0);
    if (!held) return NULL;
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (options & WRITTEN ? PyBUF_WRITABLE : 0);
    held->has_view = PyObject_GetBuffer(given, &held->view, flags) == 0;
    Py_buffer *view = &held->view;
    if (!held->has_view) {
        call->failed = true;
        return NULL;
    }
    char code = view->format[0] == 'l' && view->itemsize == 8 ? INT64 : view->format[0];
    if (code != type || view->format[1]) fail(call, name, " has the wrong dtype");
    *count = call->failed ? 0 : view->len / view->itemsize;
    return call->failed ? NULL : view->buf;
}

void *sized_array(Call *call, PyObject *given, const char *name, char type, int options,
                  size count) {
    size actual;
    void *values = any_array(call, given, name, type, options, &actual);
    if (given != Py_None && actual != count) fail(call, name, " has the wrong size");
    return call->failed ? NULL : values;
}

void *array(Call *call, const char *name, char type, int options, size count) {
    return sized_array(call, argument(call, name), name, type, options, count);
}

const float *scaled(Call *call, const char *name, size members, size count, size width) {
    PyObject *pair = argument(call, name), *scaling = item(call, pair, 1);
    size floats = members * count * width, locs;
    const float *x = sized_array(call, item(call, pair, 0), name, FLOAT32, 0, floats);
    if (scaling == Py_None) return x;
    const float *loc = any_array(call, item(call, scaling, 0), "loc", FLOAT32, 0, &locs);
    const float *scale = sized_array(call, item(call, scaling, 1), "scale", FLOAT32, 0, locs);
    float clip = as_double(call, item(call, scaling, 2));
    require(call, locs == width || locs == members * width, "loc has the wrong size");
    float *result = allocate(call, floats, sizeof(float));
    for (size row = 0; row < members * count && !call->failed; row++) {
        size own = locs == width ? 0 : row / count * width;
        for (size i = 0; i < width; i++)
            result[row * width + i] =
                clamped((x[row * width + i] - loc[own + i]) / scale[own + i], -clip, clip);
    }
    return result;
}

const int64_t *indices(Call *call, PyObject *given, const char *name, size limit, size *count) {
    const int64_t *values = any_array(call, given, name, INT64, 0, count);
    for (size i = 0; i < *count; i++)
        if (values[i] < 0 || values[i] >= limit) fail(call, name, " is out of range");
    return call->failed ? NULL : values;
}

static Mlp described(Call *call, const int64_t *row, size parameters) {
    for (int column = 0; column < LAYOUT_COLUMNS; column++)
        require(call, row[column] >= 0 && row[column] <= LARGEST_SIDE, "a layout is out of range");
    Mlp mlp = {row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9]};
    require(call,
            !call->failed && mlp.skips < mlp.depth && mlp.depth <= mlp.padded_depth &&
                mlp.padded_depth <= LARGEST_DEPTH && mlp.width && mlp.width <= mlp.padded_width &&
                mlp.activation < ACTIVATION_COUNT && mlp.inputs && mlp.outputs &&
                parameter_count(&mlp) <= parameters,
            "a layout does not fit its weights");
    return mlp;
}

static void add_block(Call *call, Networks *all, PyObject *block, bool needs_target,
                      bool needs_gradient) {
    size rows, floats;
    const int64_t *members = indices(call, item(call, block, 1), "members", all->members, &rows);
    const int64_t *layout =
        sized_array(call, item(call, block, 0), "layout", INT64, 0, rows * LAYOUT_COLUMNS);
    const float *weights = any_array(call, item(call, block, 2), "weights", FLOAT32, 0, &floats);
    size copies = as_whole(call, item(call, block, 5), "copies");
    require(call, rows && copies && floats && floats % (rows * copies) == 0, "a block is misshapen");
    const float *target = sized_array(call, item(call, block, 3), "target", FLOAT32,
                                      needs_target ? 0 : OPTIONAL, floats);
    float *gradient = sized_array(call, item(call, block, 4), "gradient", FLOAT32,
                                  WRITTEN | (needs_gradient ? 0 : OPTIONAL), floats);
    if (call->failed) return;
    if (gradient) memset(gradient, 0, sizeof(float) * floats);
    size parameters = floats / rows / copies;
    if (!all->mlps) {
        all->mlps = allocate(call, all->members * copies, sizeof(Mlp));
        all->copies = copies, all->inputs = layout[4], all->outputs = layout[5];
    }
    for (size row = 0; row < rows; row++) {
        Mlp mlp = described(call, layout + row * LAYOUT_COLUMNS, parameters);
        require(call, copies == all->copies && mlp.inputs == all->inputs &&
                          mlp.outputs == all->outputs, "blocks of one network differ");
        for (size copy = 0; copy < copies && !call->failed; copy++) {
            size offset = (row * copies + copy) * parameters;
            mlp.weights = weights + offset;
            mlp.target = target ? target + offset : NULL;
            mlp.gradient = gradient ? gradient + offset : NULL;
            all->mlps[members[row] * copies + copy] = mlp;
        }
    }
}

Networks networks(Call *call, const char *name, size members, bool needs_target,
                  bool needs_gradient) {
    Networks all = {.members = members};
    PyObject *blocks = argument(call, name);
    for (size block = 0, count = length(call, blocks); block < count; block++)
        add_block(call, &all, item(call, blocks, block), needs_target, needs_gradient);
    require(call, all.mlps, "a network has no block");
    for (size member = 0; member < members && !call->failed; member++)
        require(call, all.mlps[member * all.copies].weights, "a member has no weights");
    return call->failed ? (Networks){0} : all;
}
