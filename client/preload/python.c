#include "client/preload/python.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/preload/common/loader.h"

/* None of this shows an object's layout, which differs between Pythons. Like all that the preload
 * imports, these are NULL in a program that lacks them. */
typedef struct object object;
#pragma GCC visibility push(default)
#define WEAK __attribute__((weak))
WEAK const char *Py_GetVersion(void);
WEAK int Py_IsInitialized(void);
WEAK int PyImport_AppendInittab(const char *name, object *(*import)(void));
WEAK object *PyImport_ImportModule(const char *name);
WEAK object *PyRun_FileExFlags(FILE *file, const char *path, int start, object *globals,
                               object *locals, int closes, void *flags);
WEAK object *PyDict_New(void);
WEAK object *PyUnicode_FromString(const char *text);
WEAK void Py_DecRef(object *thing);
WEAK void PyErr_Clear(void);
WEAK object *PyErr_SetImportError(object *message, object *name, object *path);
#pragma GCC visibility pop

#define PY_FILE_INPUT 257
#define SITECUSTOMIZE "sitecustomize"

/* Python's table of built-in modules points here. */
static char module_name[] = SITECUSTOMIZE;

static void run_boot(void)
{
    char path[PATH_MAX];
    FILE *file = preload_path("python/boot.py", path) ? fopen(path, "re") : NULL;
    if (!file)
        return;
    object *globals = PyDict_New();
    if (globals)
        Py_DecRef(PyRun_FileExFlags(file, path, PY_FILE_INPUT, globals, globals, 0, NULL));
    Py_DecRef(globals);
    PyErr_Clear();
    fclose(file);
}

/* It ends with what importing the user's module raised. If that worked, the module is in place, and
 * it ends with the one error that `site` passes over in silence. */
static object *import_sitecustomize(void)
{
    module_name[0] = '-';
    run_boot();
    object *own = PyImport_ImportModule(SITECUSTOMIZE);
    object *name = own ? PyUnicode_FromString(SITECUSTOMIZE) : NULL;
    if (name)
        PyErr_SetImportError(name, name, NULL);
    Py_DecRef(name);
    Py_DecRef(own);
    return NULL;
}

void python_prepare(void)
{
    if (!PyImport_AppendInittab || !PyErr_SetImportError || !PyRun_FileExFlags ||
        Py_IsInitialized())
        return;
    const char *version = Py_GetVersion();
    if (strncmp(version, "3.", 2) == 0 && strtol(version + 2, NULL, 10) >= 9)
        PyImport_AppendInittab(module_name, import_sitecustomize);
}
