/* The jobs that need NVIDIA's driver. A worker serves one GPU and holds that GPU's one context, so
 * ending the worker is what gives the device memory back. */
#pragma once

#include "daemon/worker/work.h"

/* Loads the driver without initialising it, which a process that will fork must not do. */
void driver_load(struct report *report);

void driver_probe(struct work *work);
void driver_hold(struct work *work);
void driver_link(struct work *work);
void driver_verify(struct work *work);
