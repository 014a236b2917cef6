/* Frameworks compile under names such as /tmp/tmpx81kq2ab/kernel.cu. A key leaves such a random
 * name out, for as long as it does not reach the result. */
#pragma once

#include "util/buffer.h"

#define SHORTEST_RANDOM_NAME 6

/* Whether no log, shell, dependency file or string literal spells `path` in another way. */
bool path_is_plain(struct bytes path);
/* Whether the file or folder `name` in `folder` counts as random. `is_temporary` says that the
 * client's variables make `folder` its temporary one. */
bool name_is_random(struct bytes name, struct bytes folder, bool is_temporary);

/* Whether `code` has `text`, in narrow or wide characters. True if memory runs out. */
bool code_shows(struct bytes code, struct bytes text);
