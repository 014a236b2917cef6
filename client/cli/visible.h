/* $CUDA_VISIBLE_DEVICES renumbers this process's GPUs, so its device 0 is not the daemon's. */
#pragma once

#include "client/cli/session.h"

#define UUID_SIZE sizeof "GPU-01234567-0123-0123-0123-0123456789ab"

/* The UUID of our device 0. False if the daemon can do without: the variable is not set, or there
 * is no choice to make. With `any_of_a_kind`, GPUs of one architecture are as good as each other.
 */
bool visible_device(struct session *session, bool any_of_a_kind, char uuid[UUID_SIZE]);
