// Kernels for the passes to rewrite. Each reads n floats and writes n, the same in every run.

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256) name(int n, const float* x, float* y)
#define INDEX (blockIdx.x * 256 + threadIdx.x)

KERNEL(horner) {
  float v = x[INDEX], sum = 0.f;
  for (int term = 1; term <= 24; ++term) sum = sum * (v * 0.25f) + 1.f / term;
  y[INDEX] = sum;
}

// Lanes part, loop for different times, and call the slow path of the division.
KERNEL(branches) {
  float v = x[INDEX], sum = v;
  for (int turn = 0; turn < INDEX % 7; ++turn) {
    switch ((INDEX + turn) % 5) {
      case 0: sum += sqrtf(fabsf(v)); break;
      case 1: sum += 1.f / (v * v + 1.f); break;
      case 2: sum = fmaxf(sum, x[(INDEX + 33) % n]); break;
      case 3: sum += __expf(-v * v); break;
      default: sum *= 0.5f;
    }
  }
  y[INDEX] = sum;
}

// Shared memory, shuffles, and arithmetic that is the same in every thread of a block.
KERNEL(centre) {
  __shared__ float partial[8];
  unsigned other = (blockIdx.x * 5 + 3 ^ blockIdx.x >> 2) & (gridDim.x - 1);
  float sum = x[other * 256 + threadIdx.x];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0.f;
  for (float each : partial) sum += each;
  y[INDEX] = x[INDEX] - sum * (1.f / 256);
}

// Many live values, doubles, and an array on the stack.
KERNEL(window) {
  float kept[24];
  double sum = 0;
  for (int at = 0; at < 24; ++at) kept[at] = x[(INDEX + at * 32) & (n - 1)];
  kept[threadIdx.x % 24] = 0.f;
  for (int at = 0; at < 24; ++at) sum = sum * 0.75 + kept[at] * kept[23 - at];
  y[INDEX] = sum;
}
