/* Opens the driver's files for the GPUs' workers, which can open none.
 *
 * The driver opens its devices again for each mapping, and loads its compiler at first need. A
 * filter cannot see paths, and many nodes have no Landlock. So the fork server judges each one. */
#pragma once

/* For the fork server, before it forks. `library` is the path of the driver's libcuda. */
void broker_allow_driver(const char *library);
/* The descriptor that turns readable when a worker asks, which the caller owns; or -1. */
int broker_open(void);
void broker_serve(int requests);

/* For a worker, before it enters its sandbox. */
void broker_join(void);
/* A sandbox_opener. */
int broker_ask(const char *path, int flags);
