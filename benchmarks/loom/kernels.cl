// The kernels of examples/ in OpenCL C, with the same algorithms, arguments and workgroups.
// Loops are marked for unrolling where PoCL gains by it.

#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

kernel void saxpy_f32(long n, float a, global const float *restrict x, global float *restrict y) {
  long i = get_global_id(0);
  // PoCL is three times slower if every workgroup tests its work-items one by one.
  if ((get_group_id(0) + 1) * 256 <= n) y[i] = fma(a, x[i], y[i]);
  else if (i < n) y[i] = fma(a, x[i], y[i]);
}

kernel void reduce_f32(long n, global const float *restrict x, global float *restrict sums) {
  local float tree[256];
  long item = get_local_id(0), i = get_global_id(0);
  tree[item] = i < n ? x[i] : 0.0f;
  SYNC();
#pragma unroll
  for (long reach = 128; reach > 0; reach >>= 1) {
    if (item < reach) tree[item] += tree[item + reach];
    SYNC();
  }
  if (item == 0) sums[get_group_id(0)] = tree[0];
}

kernel void matmul_f32(long m, long n, long k, global const float *restrict a,
                       global const float *restrict b, global float *restrict c) {
  local float a_tile[16][16], b_tile[16][16];
  long x = get_local_id(0), y = get_local_id(1);
  long column = get_global_id(0), row = get_global_id(1);
  float total = 0.0f;
  for (long depth = 0; depth < k; depth += 16) {
    a_tile[y][x] = row < m && depth + x < k ? a[row * k + depth + x] : 0.0f;
    b_tile[y][x] = depth + y < k && column < n ? b[(depth + y) * n + column] : 0.0f;
    SYNC();
#pragma unroll
    for (long j = 0; j < 16; j++) total = fma(a_tile[y][j], b_tile[j][x], total);
    SYNC();
  }
  if (row < m && column < n) c[row * n + column] = total;
}

kernel void softmax_f32(long columns, global const float *restrict x, global float *restrict p) {
  long item = get_local_id(0), start = get_group_id(0) * columns;
  float peak = -INFINITY, total = 0.0f;
  for (long j = item; j < columns; j += 256) peak = fmax(peak, x[start + j]);
  peak = work_group_reduce_max(peak);
  for (long j = item; j < columns; j += 256) total += native_exp(x[start + j] - peak);
  total = work_group_reduce_add(total);
  for (long j = item; j < columns; j += 256) p[start + j] = native_exp(x[start + j] - peak) / total;
}

kernel void histogram_u8(long n, global const uchar *restrict data, global int *restrict bins) {
  local int counts[256];
  long item = get_local_id(0), first = get_group_id(0) * 4096 + item;
  counts[item] = 0;
  SYNC();
  for (long ahead = 0; ahead < 4096; ahead += 256)
    if (first + ahead < n) atomic_inc(&counts[data[first + ahead]]);
  SYNC();
  atomic_add(&bins[item], counts[item]);
}

kernel void scan_i32(long n, global const int *restrict x, global int *restrict y) {
  local int sums[256];
  long item = get_local_id(0), i = get_global_id(0);
  int prefix = i < n ? x[i] : 0;
#pragma unroll
  for (long reach = 1; reach < 256; reach <<= 1) {
    sums[item] = prefix;
    SYNC();
    if (item >= reach) prefix += sums[item - reach];
    SYNC();
  }
  if (i < n) y[i] = prefix;
}

kernel void transpose_f32(long rows, long columns, global const float *restrict source,
                          global float *restrict target) {
  local float tile[32][33];
  long x = get_local_id(0), y = get_local_id(1);
  long left = get_group_id(0) * 32, top = get_group_id(1) * 32;
#pragma unroll
  for (long band = 0; band < 32; band += 8)
    if (top + band + y < rows && left + x < columns)
      tile[band + y][x] = source[(top + band + y) * columns + left + x];
  SYNC();
#pragma unroll
  for (long band = 0; band < 32; band += 8)
    if (top + x < rows && left + band + y < columns)
      target[(left + band + y) * rows + top + x] = tile[x][band + y];
}

kernel void mandelbrot(long width, long height, float left, float top, float pitch, int limit,
                       global int *restrict counts) {
#pragma OPENCL FP_CONTRACT OFF  // Fused operations would change the counts.
  long x = get_global_id(0), y = get_global_id(1);
  if (x >= width || y >= height) return;
  float cr = left + (int)x * pitch, ci = top + (int)y * pitch, zr = 0.0f, zi = 0.0f;
  int steps = 0;
  for (; zr * zr + zi * zi <= 4.0f && steps < limit; steps++) {
    float product = zr * zi;
    zr = zr * zr - zi * zi + cr;
    zi = product + product + ci;
  }
  counts[y * width + x] = steps;
}
