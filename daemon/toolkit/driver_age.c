#include "daemon/toolkit/driver_age.h"

#include <stdio.h>

bool driver_is_too_old(const struct fork_server *driver, const struct report *toolkit, bool ptx,
                       char text[256])
{
    unsigned have = driver->report.version, need = toolkit->version;
    /* Cubins load on any driver of their major version. PTX needs one that knows its own. */
    if (driver->state != FORK_SERVER_READY || (ptx ? have >= need : have / 100 >= need / 100))
        return false;
    snprintf(text, 256,
             "this node's driver is for CUDA %u.%u and cannot load %s from CUDA %u.%u: update the "
             "driver, or use an older toolkit",
             have / 100, have % 100, ptx ? "PTX" : "images", need / 100, need % 100);
    return true;
}
