// The examples' kernels as a CUDA programmer would write them, with the same 64-bit sizes.

extern "C" __global__ void __launch_bounds__(256) saxpy_f32(long n, float a, const float *x, float *y) {
  long i = blockIdx.x * 256u + threadIdx.x;
  if (i < n) y[i] = fmaf(a, x[i], y[i]);
}

extern "C" __global__ void __launch_bounds__(256) reduce_f32(long n, const float *x, float *sums) {
  __shared__ float tree[256];
  long i = blockIdx.x * 256u + threadIdx.x;
  tree[threadIdx.x] = i < n ? x[i] : 0.0f;
  __syncthreads();
  for (unsigned half = 128; half; half >>= 1) {
    if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = tree[0];
}

extern "C" __global__ void __launch_bounds__(256) matmul_f32(long m, long n, long k, const float *a, const float *b, float *c) {
  __shared__ float a_tile[16][16], b_tile[16][16];
  unsigned x = threadIdx.x, y = threadIdx.y;
  long column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
  float total = 0;
  for (long depth = 0; depth < k; depth += 16) {
    a_tile[y][x] = row < m && depth + x < k ? a[row * k + depth + x] : 0.0f;
    b_tile[y][x] = depth + y < k && column < n ? b[(depth + y) * n + column] : 0.0f;
    __syncthreads();
    for (int j = 0; j < 16; j++) total = fmaf(a_tile[y][j], b_tile[j][x], total);
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = total;
}
