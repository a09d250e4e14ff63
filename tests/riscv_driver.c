// Calls one kernel on the arguments in the file on stdin, with no C library.
//
// The file is words: its size, the status, whether to use a pool, the guard pages (their count
// first), and the arguments, in which an array is its place in the file.
// CALL comes from the command line.
#include "kernel.h"

typedef unsigned long size_t;
enum { STATUS = 1, POOLED = 9, GUARDS = 10, ARGUMENTS = 128, PAGE = 4096 };
enum { PREAD = 67, EXIT = 93, MUNMAP = 215, MMAP = 222, MPROTECT = 226 };

static long system_call(long number, long a, long b, long c, long d, long e) {
    register long a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c;
    register long a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = 0;
    register long a7 __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7) : "memory");
    return a0;
}

void *memset(void *to, int byte, size_t size) {
    while (size--) ((char *)to)[size] = byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

static long blocks;  // Not yet freed.

void *aligned_alloc(size_t alignment, size_t size) {
    long start = system_call(MMAP, 0, size + PAGE, 3, 0x22, -1);
    if (start < 0) return 0;
    blocks++;
    *(size_t *)start = size + PAGE;
    return memset((char *)start + PAGE, 0xFF, size < PAGE ? size : PAGE);
}

void free(void *block) {
    if (!block) return;
    blocks--;
    system_call(MUNMAP, (long)block - PAGE, *(size_t *)((char *)block - PAGE), 0, 0, 0);
}

#ifdef TREADLE_POOL
static void backwards(void *context, void (*work)(void *, int64_t, int64_t), void *job, int64_t count) {
    for (int64_t step = *(int64_t *)context; count > 0; count -= step)
        work(job, count < step ? 0 : count - step, count);
}
static int64_t step = 2;
static const treadle_pool pool = {3, backwards, &step};
#endif

#define WORD(at) file[ARGUMENTS + at]
#define FLOAT(at) ((double *)file)[ARGUMENTS + at]
#define ARRAY(at) (void *)((char *)file + WORD(at))

void _start(void) {
    long size;
    system_call(PREAD, 0, (long)&size, sizeof size, 0, 0);
    int64_t *file = (int64_t *)system_call(MMAP, 0, size, 3, 1, 0), *status = file + STATUS;
    for (int at = 1; at <= file[GUARDS]; at++)
        system_call(MPROTECT, (long)file + file[GUARDS + at], PAGE, 0, 0, 0);
    CALL;
    system_call(EXIT, blocks != 0, 0, 0, 0, 0);
}
