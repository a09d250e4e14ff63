/* NVIDIA's threads on the host: a fibre for each, and the nvvm intrinsics as the PTX manual has them.
 *
 * A thread runs alone until it must wait, and the next is picked at random, so nothing is ever in
 * lockstep. A wrong member mask, a deadlock or a misaligned access ends the launch with an error.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MISALIGNED = 716, ILLEGAL_INSTRUCTION = 715, TRAPPED = 719, TIMEOUT = 702, STACK = (512 << 10) + 320 };
enum State { READY, AT_BARRIER, IN_WARP, EXITED };

typedef struct {
  void **stack;
  enum State state;
  const char *instruction;
  uint32_t mask, word, seen[32], present;
} Thread;

static Thread threads[1024], *self;
static void **scheduler;
static unsigned count, shape[6], block[3];
static int status;
static void (*kernel)(void **), **arguments;

/* Leaves this stack at `from` and goes on with `to`. swapcontext would make a system call. */
void nv_switch(void ***from, void **to);
__asm__(".text; nv_switch: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; pop %rax; jmp *%rax");

static unsigned lane(void) { return (self - threads) % 32; }

static void yield(enum State state) {
  self->state = state;
  nv_switch(&self->stack, scheduler);
}

static void fail(int code) { status = code, yield(EXITED); }
void nv_exit(void) { yield(EXITED); }
void nv_trap(void) { fail(TRAPPED); }
void nv_aligned(uintptr_t address, uint32_t alignment) { if (address % alignment) fail(MISALIGNED); }

/* Scheduling */

static void start(void) { kernel(arguments), nv_exit(); }

/* Lets go those who wait as `first` does, if every member that has not exited is among them. */
static bool release_warp(Thread *first) {
  unsigned base = (first - threads) / 32 * 32;
  uint32_t present = 0, seen[32];
  for (unsigned at = 0; at < 32; at++) {
    Thread *other = &threads[base + at];
    seen[at] = 0xBAD0BAD0 + at;
    if (!(first->mask >> at & 1) || base + at >= count || other->state == EXITED) continue;
    if (other->state != IN_WARP || other->mask != first->mask || strcmp(other->instruction, first->instruction)) return false;
    present |= 1u << at, seen[at] = other->word;
  }
  for (unsigned at = 0; at < 32; at++)
    if (present >> at & 1) {
      Thread *other = &threads[base + at];
      other->state = READY, other->present = present, memcpy(other->seen, seen, sizeof seen);
    }
  return true;
}

static void run_block(char *stacks, unsigned *seed) {
  for (unsigned at = 0; at < count; at++) {
    threads[at].stack = (void **)(stacks + (size_t)(at + 1) * STACK) - 8;
    threads[at].stack[6] = start; /* Above the six registers. */
    threads[at].state = READY;
  }
  for (;;) {
    unsigned offset = rand_r(seed), backwards = rand_r(seed) & 1, moved = 0, waiting = 0, live = 0;
    for (unsigned at = 0; at < count && !status; at++) {
      self = &threads[(offset + (backwards ? count - at : at)) % count];
      if (self->state == IN_WARP) release_warp(self);
      if (self->state == READY) moved++, nv_switch(&scheduler, self->stack);
      waiting += self->state == AT_BARRIER, live += self->state != EXITED;
    }
    if (status || !live) return;
    if (waiting == live) {
      for (unsigned at = 0; at < count; at++)
        if (threads[at].state == AT_BARRIER) threads[at].state = READY;
    } else if (!moved) {
      status = TIMEOUT;
      return;
    }
  }
}

int nv_launch(void (*entry)(void **), const unsigned *grid_and_block, void **parameters) {
  static char *stacks;
  unsigned seed = 1;
  stacks = stacks ? stacks : malloc((size_t)1024 * STACK);
  memcpy(shape, grid_and_block, sizeof shape);
  kernel = entry, arguments = parameters, status = 0, count = shape[3] * shape[4] * shape[5];
  for (block[2] = 0; block[2] < shape[2]; block[2]++)
    for (block[1] = 0; block[1] < shape[1]; block[1]++)
      for (block[0] = 0; block[0] < shape[0] && !status; block[0]++) run_block(stacks, &seed);
  return status;
}

/* Coordinates */

#define AXIS(name, axis, stride)                                                           \
  uint32_t nv_read_ptx_sreg_tid_##name(void) { return (self - threads) / (stride) % shape[3 + axis]; } \
  uint32_t nv_read_ptx_sreg_ntid_##name(void) { return shape[3 + axis]; }                  \
  uint32_t nv_read_ptx_sreg_ctaid_##name(void) { return block[axis]; }                     \
  uint32_t nv_read_ptx_sreg_nctaid_##name(void) { return shape[axis]; }
AXIS(x, 0, 1)
AXIS(y, 1, shape[3])
AXIS(z, 2, shape[3] * shape[4])

/* Barriers and collectives */

void nv_barrier_cta_sync_all(uint32_t barrier) { yield(AT_BARRIER); }
void nv_barrier_cta_sync_aligned_all(uint32_t barrier) { yield(AT_BARRIER); }

static const uint32_t *trade(const char *instruction, uint32_t mask, uint32_t word) {
  if (!(mask >> lane() & 1)) fail(ILLEGAL_INSTRUCTION);
  self->instruction = instruction, self->mask = mask, self->word = word;
  yield(IN_WARP);
  return self->seen;
}

#define FOLD(start, step)                                              \
  const uint32_t *seen = trade(__func__, mask, word);                  \
  uint32_t total = start;                                              \
  for (unsigned at = 0; at < 32; at++)                                 \
    if (self->present >> at & 1) { uint32_t x = seen[at]; total = step; } \
  return total;

void nv_bar_warp_sync(uint32_t mask) { trade(__func__, mask, 0); }
uint32_t nv_shfl_sync_idx_i32(uint32_t mask, uint32_t word, uint32_t from, uint32_t clamp) { return trade(__func__, mask, word)[from & 31]; }
uint32_t nv_shfl_sync_bfly_i32(uint32_t mask, uint32_t word, uint32_t by, uint32_t clamp) { return trade(__func__, mask, word)[lane() ^ (by & 31)]; }
uint32_t nv_vote_ballot_sync(uint32_t mask, uint32_t word) { FOLD(0, total | (x & 1) << at) }
bool nv_vote_any_sync(uint32_t mask, uint32_t word) { FOLD(0, total | (x & 1)) }
bool nv_vote_all_sync(uint32_t mask, uint32_t word) { FOLD(1, total & x) }

#define REDUX(name, start, step) uint32_t nv_redux_sync_##name(uint32_t word, uint32_t mask) { FOLD(start, step) }
REDUX(add, 0, total + x)
REDUX(and, ~0u, total & x)
REDUX(or, 0, total | x)
REDUX(xor, 0, total ^ x)
REDUX(umin, ~0u, x < total ? x : total)
REDUX(umax, 0, x > total ? x : total)
REDUX(min, INT32_MAX, (int32_t)x < (int32_t)total ? x : total)
REDUX(max, INT32_MIN, (int32_t)x > (int32_t)total ? x : total)

/* Arithmetic */

#define DOT(name, A, B)                                                                \
  uint32_t nv_idp4a_##name(uint32_t a, uint32_t b, uint32_t total) {                   \
    for (int at = 0; at < 32; at += 8) total += (A)(a >> at) * (B)(b >> at);           \
    return total;                                                                      \
  }
DOT(s_s, int8_t, int8_t)
DOT(s_u, int8_t, uint8_t)
DOT(u_s, uint8_t, int8_t)
DOT(u_u, uint8_t, uint8_t)

float nv_ex2_approx_f32(float x) { return exp2f(x); }
float nv_lg2_approx_f(float x) { return log2f(x); }

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

/* atom.global.add.f32 */
float nv_atom_add(float *cell, float x) {
  float old = *cell;
  *cell = flushed(flushed(old) + flushed(x));
  return old;
}

/* cvt.rn.bf16.f32, under the name that LLVM calls. The result is the low half of a register. */
float __truncsfbf2(float x) {
  union { float number; uint32_t bits; } u = {x};
  u.bits = isnan(x) ? 0x7FFF : (u.bits + 0x7FFF + (u.bits >> 16 & 1)) >> 16;
  return u.number;
}
