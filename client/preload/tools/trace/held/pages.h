/* Spares a program its page faults. Neither call changes what it computes. */
#pragma once

/* In a fork: takes its own copy of each page that it still shares with its parent. */
void pages_copy_heap(void);
/* Before main(): has malloc() take its memory in huge pages. */
void pages_use_huge(void);
