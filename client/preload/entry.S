/* The preload's entry points. See entry.h. */
#include "client/preload/common/entry.h"
#include "client/preload/nvrtc/exports.h"

    .text

#if defined(__x86_64__)
#define JUMP jmp

/* Enters through `function`, whose second argument is a number or a label's address. */
.macro enter_with_number function, number
    mov $\number, %r11d
    lea \function(%rip), %r10
    jmp enter
.endm
.macro enter_with_label function, label
    lea \label(%rip), %r11
    lea \function(%rip), %r10
    jmp enter
.endm

/* The frame is a struct call, the count of vector arguments, and those. */
enter:
    .cfi_startproc
    sub $200, %rsp
    .cfi_adjust_cfa_offset 200
    mov %rdi, 0(%rsp); mov %rsi, 8(%rsp); mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp); mov %r8, 32(%rsp); mov %r9, 40(%rsp)
    mov %rax, 56(%rsp)
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 64 + 16 * \n(%rsp)
    .endr
    mov 200(%rsp), %rax
    mov %rax, 48(%rsp)
    mov %rsp, %rdi
    mov %r11, %rsi
    call *%r10
    mov %rax, %r11
    mov 0(%rsp), %rdi; mov 8(%rsp), %rsi; mov 16(%rsp), %rdx
    mov 24(%rsp), %rcx; mov 32(%rsp), %r8; mov 40(%rsp), %r9
    mov 56(%rsp), %rax
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 64 + 16 * \n(%rsp), %xmm\n
    .endr
    add $200, %rsp
    .cfi_adjust_cfa_offset -200
    jmp *%r11
    .cfi_endproc

entry_return:
    mov %rdi, %rax
    ret

#elif defined(__aarch64__)
#define JUMP b

.macro enter_with_number function, number
    mov x17, #\number
    adr x16, \function
    b enter
.endm
.macro enter_with_label function, label
    adr x17, \label
    adr x16, \function
    b enter
.endm

/* The frame is a struct call, the other three integer arguments, and the vector ones. */
enter:
    .cfi_startproc
    sub sp, sp, #208
    .cfi_adjust_cfa_offset 208
    stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]
    stp x30, x6, [sp, #48]; stp x7, x8, [sp, #64]
    .cfi_rel_offset x30, 48
    stp q0, q1, [sp, #80]; stp q2, q3, [sp, #112]; stp q4, q5, [sp, #144]; stp q6, q7, [sp, #176]
    mov x0, sp
    mov x1, x17
    blr x16
    mov x16, x0
    ldp x0, x1, [sp]; ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]
    ldp x30, x6, [sp, #48]; ldp x7, x8, [sp, #64]
    .cfi_restore x30
    ldp q0, q1, [sp, #80]; ldp q2, q3, [sp, #112]; ldp q4, q5, [sp, #144]; ldp q6, q7, [sp, #176]
    add sp, sp, #208
    .cfi_adjust_cfa_offset -208
    br x16
    .cfi_endproc

entry_return:
    ret

#else
#error "The preload has entry points for x86-64 and aarch64 only."
#endif

    .globl entry_return, entry_slots
    .hidden entry_return, entry_slots, enter_dlsym, enter_slot, enter_linked
    .hidden enter_getenv, enter_fopen, enter_fopen64, enter_fclose, enter_mkdir, enter_exit

    .balign SLOT_SIZE
entry_slots:
    .set slot, 0
    .rept SLOT_COUNT
    enter_with_number enter_slot, slot
    .balign SLOT_SIZE
    .set slot, slot + 1
    .endr

.macro export symbol
    .balign 4
    .globl "\symbol"
    .type "\symbol", %function
"\symbol":
.endm

/* libc's functions have glibc's versions, none of them the default. musl's loader passes over such
 * symbols, so there the preload does nothing. And another preload that seeks the real dlsym() with
 * dlvsym() finds this one. */
.macro export_libc name, version
    export "\name@\version"
.endm

    export_libc dlsym, OLDEST_GLIBC
    export_libc dlsym, GLIBC_2.34
    enter_with_number enter_dlsym, 0
    export_libc getenv, OLDEST_GLIBC
    JUMP enter_getenv
    export_libc fopen, OLDEST_GLIBC
    JUMP enter_fopen
    export_libc fopen64, OLDEST_GLIBC
    JUMP enter_fopen64
    export_libc fclose, OLDEST_GLIBC
    JUMP enter_fclose
    export_libc mkdir, OLDEST_GLIBC
    JUMP enter_mkdir
    export_libc _exit, OLDEST_GLIBC
    JUMP enter_exit

.macro export_linked symbol, name, version
    export "\symbol"
    enter_with_label enter_linked, 1f
1:  .asciz "\name", "\version"
.endm

/* With one @, these are not default versions. Only a reference that was linked against NVRTC finds
 * them, and dlsym() does not. */
.macro export_versions name
    .irp version, libnvrtc.so.12, libnvrtc.so.13, libnvrtc.so.14
    export_linked "\name@\version", \name, \version
    .endr
.endm
#define X(name, wrapper) export_versions name;
    WRAPPED_EXPORTS(X)

    .section .note.GNU-stack, "", %progbits
