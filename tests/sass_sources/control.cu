// Every way in which a kernel's code holds, or is named by, an address.

extern "C" __device__ int printf(const char*, ...);

__device__ float table[64];
__constant__ float weights[16];

extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// Dense cases become a jump table and an indirect branch.
extern "C" __global__ void choose(const int* which, float* y) {
  float v = y[threadIdx.x];
  switch (which[threadIdx.x]) {
    case 0: v = v * v; y[64] = v; break;
    case 1: v = __sinf(v); y[97] = v; break;
    case 2: v = __expf(v) + y[3]; break;
    case 3: v = v + y[5] * y[9]; break;
    case 4: y[7] = v; v = 1.f; break;
    case 5: v = __logf(v); y[33] = v; break;
    case 6: atomicAdd(y + 1, v); break;
    case 7: v = fminf(v, y[11]); break;
    case 8: v = __cosf(v) * y[13]; break;
    case 9: v = rsqrtf(v); y[200] = v; break;
    case 10: atomicExch(y + 2, v); break;
    case 11: v = floorf(v) - y[17]; break;
    default: return;
  }
  y[threadIdx.x] = v;
}

__device__ __noinline__ float cube(float v) { return v * v * v + table[threadIdx.x & 63]; }
__device__ __noinline__ float halve(float v) { return v * weights[threadIdx.x & 15]; }

// Subroutines sit in the kernel's section: ours, and the slow path of the division.
extern "C" __global__ void calls(float* y) {
  float v = y[threadIdx.x];
  y[threadIdx.x] = cube(v) / cube(v + 1.f);
}

extern "C" __global__ void pointers(int which, float* y) {
  float (*f)(float) = y[which] > 0.f ? cube : halve;
  y[threadIdx.x] = f(y[threadIdx.x]);
}

extern "C" __global__ void prints(const int* x) {
  if (x[threadIdx.x] < 0) printf("%d\n", x[threadIdx.x]);
}

extern "C" __global__ void __launch_bounds__(256) reduce(int n, const float* x, float* y) {
  __shared__ float partial[8];
  float sum = 0.f;
  for (int i = threadIdx.x; i < n; i += 256) sum += x[i];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(y, partial[threadIdx.x]);
}

// An array that is indexed at run time lives on the stack.
extern "C" __global__ void stack(const int* at, float* y) {
  float kept[40];
  for (int i = 0; i < 40; ++i) kept[i] = y[i * 32 + threadIdx.x];
  kept[at[0] % 40] = 0.f;
  y[threadIdx.x] = kept[at[threadIdx.x] % 40];
}
