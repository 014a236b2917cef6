/* Prints a Markdown table on standard output, and the same as tab-separated values to `tsv`, which
 * may be NULL. */
#pragma once

#include <stdio.h>

#include "tests/bench/rows.h"

void report_heading(FILE *tsv, const struct daemon *daemon, size_t cores, size_t threads,
                    size_t rounds);
void report_row(FILE *tsv, const struct row *row, const struct trial *trial);
