// Sums of products, which ptxas fuses or not, and flushes or not, by its flags.

#define KERNEL(name, type, expression)                    \
  extern "C" __global__ void name(type* x) {              \
    type a = x[0], b = x[1], c = x[2];                    \
    x[3] = expression;                                    \
  }

__device__ float clamped_sum(float a, float b, float c) {
  asm("{ .reg .f32 t; mul.f32 t, %1, %2; add.sat.f32 %0, t, %0; }" : "+f"(c) : "f"(a), "f"(b));
  return c;
}

KERNEL(plus, float, a * b + c)
KERNEL(minus, float, a * b - c)
KERNEL(from, float, c - a * b)
KERNEL(sizes, float, fabsf(a) * b + fabsf(c))
KERNEL(literal, float, a * 3.f + c)
KERNEL(clamped, float, clamped_sum(a, b, c))
KERNEL(doubles, double, c - a * b)

struct Table {
  int items[40];
};

extern "C" __global__ void lookup(Table table, int* y) { *y = table.items[threadIdx.x]; }

extern "C" __global__ void address(const __grid_constant__ Table table, const int** y) {
  *y = &table.items[3];
}

// The second has the parameters of the first, 64 bytes further on.
struct Gap {
  char bytes[64];
};

#define SAMPLE y[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x) * scale + n
extern "C" __global__ void near(double scale, cudaTextureObject_t texture, int n, double* y) {
  SAMPLE;
}
extern "C" __global__ void far(Gap, double scale, cudaTextureObject_t texture, int n, double* y) {
  SAMPLE;
}
