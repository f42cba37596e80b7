// All that the test programs need to know of the processor. case.h includes it.
//
//   FIRST_GLIBC             the version of libc's oldest symbols
//   ADDRESS_BITS            how many bits an address may use
//   KEPT_1 to KEPT_4        registers that a call preserves
//   RELAX, TRAP             an instruction for a spinning thread, and one that raises SIGILL
//   LOSE_STACK              instructions that point the stack pointer at nothing
//   ARRIVE_AND_SPIN         adds one to operand 0, which is SPIN_COUNTER, and never ends
//   REVEAL_TO_*(operand)    puts the complement of a word in memory in just that place
//   CLEAR_ARGUMENTS         zeroes the registers of arguments and results
//   SCRATCH                 what those instructions change
#ifndef PROCESSOR_H
#define PROCESSOR_H

#if defined(__x86_64__)

#define FIRST_GLIBC "GLIBC_2.2.5"
#define ADDRESS_BITS 47
#define KEPT_1 "rbx"
#define KEPT_2 "r12"
#define KEPT_3 "r13"
#define KEPT_4 "r14"
#define RELAX "pause"
#define TRAP "ud2"
#define LOSE_STACK "mov $8, %rsp\n"
#define SPIN_COUNTER "+m"(arrivals)
#define ARRIVE_AND_SPIN "lock incl %0\n 1: pause\n jmp 1b"
#define REVEAL(operand, store) "mov " operand ", %%rax\n not %%rax\n" store "\n xor %%eax, %%eax\n"
#define REVEAL_TO_KEPT_2(operand) REVEAL(operand, "mov %%rax, %%r12")
#define REVEAL_TO_SCRATCH(operand) REVEAL(operand, "mov %%rax, %%r9")
#define REVEAL_TO_VECTOR(operand) REVEAL(operand, "movq %%rax, %%xmm9")
#define REVEAL_TO_LEAFS_PLACE(operand) REVEAL(operand, "mov %%rax, -64(%%rsp)")
#define CLEAR_ARGUMENTS ".irp r,eax,ecx,edx,esi,edi\n xor %%\\r, %%\\r\n .endr\n pxor %%xmm0, %%xmm0\n"
#define SCRATCH "rax", "r9", "xmm9"

// Zeroes every register that a call may leave a stale pointer in.
HELPER void scrub_registers(void) {
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                         "vpxord %zmm\\n, %zmm\\n, %zmm\\n\n"
                         ".endr");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall");
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                     "pxor %xmm\\n, %xmm\\n\n"
                     ".endr\n"
                     ".irp r,eax,ecx,edx,esi,edi,r8d,r9d,r10d,r11d\n"
                     "xor %\\r, %\\r\n"
                     ".endr");
}

#elif defined(__aarch64__)

#define FIRST_GLIBC "GLIBC_2.17"
#define ADDRESS_BITS 48
#define KEPT_1 "x19"
#define KEPT_2 "x20"
#define KEPT_3 "x21"
#define KEPT_4 "x22"
#define RELAX "yield"
#define TRAP "udf #0"
#define LOSE_STACK "mov x9, #16\n mov sp, x9\n"
#define SPIN_COUNTER "+Q"(arrivals)
#define ARRIVE_AND_SPIN \
    "2: ldaxr w9, %0\n add w9, w9, #1\n stlxr w10, w9, %0\n cbnz w10, 2b\n 1: yield\n b 1b"
#define REVEAL(operand, store) "ldr x9, " operand "\n mvn x9, x9\n" store "\n mov x9, #0\n"
#define REVEAL_TO_KEPT_2(operand) REVEAL(operand, "mov x20, x9")
#define REVEAL_TO_SCRATCH(operand) REVEAL(operand, "mov x15, x9")
#define REVEAL_TO_VECTOR(operand) REVEAL(operand, "mov v25.d[1], x9")
// There is no red zone, so a leaf makes room first.
#define REVEAL_TO_LEAFS_PLACE(operand) REVEAL(operand, "str x9, [sp, #-16]!")
#define CLEAR_ARGUMENTS ".irp n,1,2,3,4,5,6,7\n mov x\\n, #0\n .endr\n movi v0.2d, #0\n"
#define SCRATCH "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x9", "x10", "x15", "v25"

// Zeroes every register that a call may leave a stale pointer in.
HELPER void scrub_registers(void) {
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                     "movi v\\n\\().2d, #0\n"
                     ".endr\n"
                     ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18\n"
                     "mov x\\n, #0\n"
                     ".endr");
}

#endif
#endif
