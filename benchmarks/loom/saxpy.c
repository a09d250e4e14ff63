// What saxpy costs when written by hand: intrinsics, on one thread or a spinning team.
// Usage: saxpy ELEMENTS THREADS SECONDS. Prints the best seconds per call.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define WIDTH 16
#define STEP(a, x, y) \
  _mm512_store_ps(y, _mm512_fmadd_ps(_mm512_set1_ps(a), _mm512_load_ps(x), _mm512_load_ps(y)))
#elif defined(__FMA__)
#include <immintrin.h>
#define WIDTH 8
#define STEP(a, x, y) \
  _mm256_store_ps(y, _mm256_fmadd_ps(_mm256_set1_ps(a), _mm256_load_ps(x), _mm256_load_ps(y)))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define WIDTH 4
#define STEP(a, x, y) vst1q_f32(y, vfmaq_n_f32(vld1q_f32(y), vld1q_f32(x), a))
#else
#error "needs FMA, AVX-512 or Neon"
#endif

enum { BLOCK = 4 * WIDTH, HUGE_PAGE = 2 << 20 };

static long elements, threads;
static float *xs, *ys;
static struct { _Alignas(128) atomic_long value; } started, finished[1024];

static void share(long index) {
  float *x = xs, *y = ys;
  long blocks = elements / BLOCK, last = blocks * (index + 1) / threads * BLOCK;
  for (long i = blocks * index / threads * BLOCK; i < last; i += BLOCK)
    for (int j = 0; j < BLOCK; j += WIDTH) STEP(2.0f, x + i + j, y + i + j);
}

static void *worker(void *index) {
  for (long call = 1;; call++) {
    while (atomic_load_explicit(&started.value, memory_order_acquire) < call) {}
    share((long)index);
    atomic_store_explicit(&finished[(long)index].value, call, memory_order_release);
  }
}

static void saxpy(long call) {
  atomic_store_explicit(&started.value, call, memory_order_release);
  share(0);
  for (long index = 1; index < threads; index++)
    while (atomic_load_explicit(&finished[index].value, memory_order_acquire) < call) {}
}

static float *filled(float value) {
  size_t bytes = elements * sizeof(float);
  float *array = aligned_alloc(4096, bytes);
  if (!array) abort();
  if (bytes >= 2 * HUGE_PAGE) madvise(array, bytes, MADV_HUGEPAGE);  // As NumPy does.
  for (long i = 0; i < elements; i++) array[i] = value;
  return array;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
  if (count != 4) return 2;
  elements = atol(arguments[1]), threads = atol(arguments[2]);
  xs = filled(0.5f), ys = filled(0.0f);
  pthread_t thread;
  for (long index = 1; index < threads; index++)
    if (pthread_create(&thread, NULL, worker, (void *)index)) abort();
  long calls = 0, batch = (1 << 24) / elements + 1;
  double best = 1e9, end = now() + atof(arguments[3]);
  while (now() < end && calls + batch < 1 << 24) {  // Floats count exactly up to there.
    double began = now();
    for (long i = 0; i < batch; i++) saxpy(++calls);
    double each = (now() - began) / batch;
    if (each < best) best = each;
  }
  for (long i = 0; i < elements; i++)
    if (ys[i] != calls) return fprintf(stderr, "saxpy.c: element %ld is wrong\n", i), 1;
  printf("%g\n", best);
}
