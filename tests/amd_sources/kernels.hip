// Kernels for clang to compile with no ROCm headers. amd_kernels.py has their inputs and answers.
#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE static __attribute__((device))
#define SHARED __attribute__((shared))
#define X __builtin_amdgcn_workitem_id_x()
#define Y __builtin_amdgcn_workitem_id_y()
#define Z __builtin_amdgcn_workitem_id_z()
#define GROUP_X __builtin_amdgcn_workgroup_id_x()
#define GROUP_Y __builtin_amdgcn_workgroup_id_y()
#define GROUP_Z __builtin_amdgcn_workgroup_id_z()
#define WIDTH __builtin_amdgcn_workgroup_size_x()
#define INDEX int(GROUP_X * WIDTH + X)
#define RELAXED __ATOMIC_RELAXED

typedef unsigned u32;
typedef unsigned long u64;
typedef _Float16 half;
typedef half half2 __attribute__((ext_vector_type(2)));
typedef half half8 __attribute__((ext_vector_type(8)));
typedef half half16 __attribute__((ext_vector_type(16)));
typedef short short2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));
typedef float float8 __attribute__((ext_vector_type(8)));

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

KERNEL saxpy(float a, const float* x, float* y, int n) {
  if (INDEX < n) y[INDEX] += a * x[INDEX];
}

KERNEL strided_scale(const float4* x, float4* y, long n) {
  for (long i = INDEX; i < n; i += __builtin_amdgcn_grid_size_x()) y[i] = x[i].wzyx * 0.5f;
}

KERNEL coordinates(u32* out) {
  u32 x = GROUP_X * 4 + X, y = GROUP_Y * 3 + Y, z = GROUP_Z * 5 + Z;
  out[(z * 9 + y) * 8 + x] = x + 100 * y + 10000 * z;
}

KERNEL divide32(const int* a, const int* b, int* quotient, u32* remainder) {
  quotient[INDEX] = a[INDEX] / b[INDEX];
  remainder[INDEX] = u32(a[INDEX]) % u32(b[INDEX]);
}

KERNEL divide64(const u64* a, const u64* b, u64* quotient) { quotient[INDEX] = a[INDEX] / b[INDEX]; }

KERNEL mix64(u64 seed, u64* out) {
  u64 z = seed + INDEX * 0x9E3779B97F4A7C15ul;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ul;
  out[INDEX] = z ^ z >> (INDEX & 63);
}

KERNEL count_bits(const u32* x, u32* out) {
  u32 v = x[INDEX];
  out[INDEX] = __builtin_popcount(v) | __builtin_clz(v) << 8 | __builtin_ctz(v) << 16 |
               __builtin_bitreverse32(v) << 24;
}

KERNEL brighten(const unsigned char* x, const signed char* shift, unsigned char* y) {
  int sum = x[INDEX] + shift[INDEX];
  y[INDEX] = sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

KERNEL packed_shorts(const short2* a, const short2* b, short2* c) {
  c[INDEX] = __builtin_elementwise_max(a[INDEX] * b[INDEX], a[INDEX] >> 3) - b[INDEX].yx;
}

KERNEL packed_halves(const half2* a, const half2* b, half2* c) {
  c[INDEX] = __builtin_elementwise_fma(a[INDEX], b[INDEX].yx, -c[INDEX]);
}

KERNEL scalar_halves(const half* a, half scale, half* b, float* wide) {
  b[INDEX] = a[INDEX] > 0 ? a[INDEX] * scale : a[INDEX] + scale;
  wide[INDEX] = a[INDEX];
}

KERNEL divide_floats(const float* a, const float* b, float* quotient, float* root) {
  quotient[INDEX] = a[INDEX] / b[INDEX];
  root[INDEX] = __builtin_sqrtf(__builtin_fabsf(a[INDEX]));
}

KERNEL doubles(const double* a, const double* b, double* c) {
  c[INDEX] = a[INDEX] / b[INDEX] + __builtin_sqrt(__builtin_fabs(a[INDEX])) * __builtin_floor(b[INDEX]);
}

KERNEL transcendentals(const float* x, float* y) {
  float v = x[INDEX];
  y[INDEX] = __builtin_expf(v) + __builtin_logf(v * v + 1) + __builtin_amdgcn_sinf(v * 0.125f);
}

KERNEL conversions(const float* x, int* rounded, long* whole, double* wide) {
  rounded[INDEX] = __builtin_rintf(x[INDEX]);
  whole[INDEX] = x[INDEX] * 1048576.0f * 1048576.0f;
  wide[INDEX] = double(x[INDEX]) + INDEX;
}

KERNEL collatz(const u32* start, u32* steps) {
  u32 count = 0;
  for (u32 v = start[INDEX]; v != 1; ++count) v = v & 1 ? 3 * v + 1 : v / 2;
  steps[INDEX] = count;
}

KERNEL search(const int* sorted, int n, const int* keys, int* places) {
  int low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < keys[INDEX]) low = middle + 1; else high = middle;
  }
  places[INDEX] = low;
}

KERNEL tree_sum(const int* x, int* sums) {
  SHARED int tile[256];
  tile[X] = x[INDEX];
  for (u32 reach = WIDTH / 2; reach; reach /= 2) {
    barrier();
    if (X < reach) tile[X] += tile[X + reach];
  }
  if (X == 0) sums[GROUP_X] = tile[0];
}

KERNEL dynamic_reverse(const double* x, double* y) {
  extern SHARED double row[];
  row[X] = x[INDEX];
  barrier();
  y[INDEX] = row[WIDTH - 1 - X];
}

KERNEL tiled_matmul(const float* a, const float* b, float* c, int n) {
  SHARED float left[16][16], right[16][16];
  int row = GROUP_Y * 16 + Y, column = GROUP_X * 16 + X;
  float sum = 0;
  for (int k = 0; k < n; k += 16) {
    left[Y][X] = a[row * n + k + X];
    right[Y][X] = b[(k + Y) * n + column];
    barrier();
    for (int i = 0; i < 16; ++i) sum += left[Y][i] * right[i][X];
    barrier();
  }
  c[row * n + column] = sum;
}

KERNEL bitonic_sort(float* x) {
  SHARED float tile[128];
  tile[X] = x[INDEX];
  for (u32 run = 2; run <= WIDTH; run *= 2)
    for (u32 reach = run / 2; reach; reach /= 2) {
      barrier();
      u32 other = X ^ reach;
      float mine = tile[X], theirs = tile[other];
      barrier();
      if ((mine > theirs) == ((X < other) == !(X & run))) tile[X] = theirs;
    }
  x[INDEX] = tile[X];
}

KERNEL histogram(const unsigned char* x, u32* counts) {
  SHARED u32 bins[64];
  if (X < 64) bins[X] = 0;
  barrier();
  __atomic_fetch_add(&bins[x[INDEX] / 4], 1, RELAXED);
  barrier();
  if (X < 64) __atomic_fetch_add(&counts[X], bins[X], RELAXED);
}

KERNEL atomics(const int* x, int* extremes, u64* total, float* sum, double* wide) {
  int v = x[INDEX];
  __atomic_fetch_max(&extremes[0], v, RELAXED);
  __atomic_fetch_min(&extremes[1], v, RELAXED);
  __atomic_fetch_xor(&extremes[2 + (v & 1)], v, RELAXED);
  __atomic_fetch_add(&total[v & 3], u64(v + 100) << 30, RELAXED);
  __atomic_fetch_add(&sum[v & 3], float(v), RELAXED);
  __atomic_fetch_add(&wide[v & 3], double(v), RELAXED);
}

KERNEL butterfly_sum(const int* x, int* sums) {
  int sum = x[INDEX];
  for (int reach = 16; reach; reach /= 2) sum += __builtin_amdgcn_ds_bpermute((X ^ reach) * 4, sum);
  sums[INDEX] = sum;
}

KERNEL row_scan(const int* x, int* sums) {
  int sum = x[INDEX];
  sum += __builtin_amdgcn_update_dpp(0, sum, 0x111, 15, 15, true);
  sum += __builtin_amdgcn_update_dpp(0, sum, 0x112, 15, 15, true);
  sum += __builtin_amdgcn_update_dpp(0, sum, 0x114, 15, 15, true);
  sums[INDEX] = sum + __builtin_amdgcn_update_dpp(0, sum, 0x118, 15, 15, true);
}

KERNEL rank_positives(const int* x, int* ranks) {
  u64 mask = __builtin_amdgcn_ballot_w64(x[INDEX] > 0);
  int rank = __builtin_amdgcn_mbcnt_hi(mask >> 32, __builtin_amdgcn_mbcnt_lo(mask, 0));
  ranks[INDEX] = rank + __builtin_amdgcn_readlane(x[INDEX], 5);
}

KERNEL byte_dots(const u32* a, const u32* b, u32* c) {
  c[INDEX] = __builtin_amdgcn_udot4(a[INDEX], b[INDEX], __builtin_bswap32(a[INDEX]) >> 8, false);
}

KERNEL private_table(const int* picks, int* out, int n) {
  int table[300];
  for (int i = 0; i < n; ++i) table[i] = i * i + INDEX;
  out[INDEX] = table[picks[INDEX]];
}

DEVICE const short PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37};
__attribute__((device)) int weights[4] = {1, 10, 100, 1000};
__attribute__((device)) int* chosen[2] = {weights + 2, weights};

KERNEL constant_tables(const int* picks, int* out) {
  int pick = picks[INDEX];
  out[INDEX] = PRIMES[pick] * weights[pick % 4] + chosen[pick & 1][1];
}

DEVICE __attribute__((noinline)) float cubic(float x, const float* c) {
  return ((c[3] * x + c[2]) * x + c[1]) * x + c[0];
}

KERNEL calls(const float* x, const float* c, float* y) {
  y[INDEX] = cubic(x[INDEX], c) - cubic(1 - x[INDEX], c + 1);
}

KERNEL flat_pointers(const int* x, int* y) {
  SHARED int tile[64];
  tile[X] = -x[INDEX];
  barrier();
  const int* volatile source = X % 3 ? tile + 63 - X : x + INDEX;
  y[INDEX] = *source;
}

struct Affine { int scale; short offset; char shift; };

KERNEL by_struct(Affine affine, int* x) { x[INDEX] = x[INDEX] * affine.scale + affine.offset >> affine.shift; }

#if !defined(WAVE64) && !defined(__GFX9__)
KERNEL wmma_tile(const half* a, const half* b_transposed, float* c) {
  float8 sum = 0;
#ifdef __GFX12__
  int at = X % 16 * 2 + X / 16;
  sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(((half8*)a)[at], ((half8*)b_transposed)[at], sum);
  for (int i = 0; i < 8; ++i) c[(X / 16 * 8 + i) * 16 + X % 16] = sum[i];
#else
  sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(((half16*)a)[X % 16], ((half16*)b_transposed)[X % 16], sum);
  for (int i = 0; i < 8; ++i) c[(2 * i + X / 16) * 16 + X % 16] = sum[i];
#endif
}
#endif
