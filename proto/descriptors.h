/* What a process does with the descriptors that its starter left open. */
#pragma once

void descriptors_close_above(int last_kept);
