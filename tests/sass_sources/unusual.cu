// Instructions that libraries seldom hold, each with its operands in registers.

__constant__ float scale;

extern "C" __global__ void named_barriers(int *p, int n) {
  for (int i = 0; i < n; i++) {
    int id = p[threadIdx.x + i], count = p[threadIdx.x + 64 + i];
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(count) : "memory");
    int x = p[200] * i;
    asm volatile("bar.sync %0, %1;" ::"r"(id + 1), "r"(count + x) : "memory");
    p[threadIdx.x] = x * x + __syncthreads_count(x > 3);
  }
}

extern "C" __global__ void sleeps(unsigned *p) {
  unsigned x = p[threadIdx.x];
  __nanosleep(x * 3);
  __syncwarp(x | 1);
  long long start = clock64();
  x = __match_any_sync(__activemask(), x) + __ballot_sync(x, x & 4);
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  p[threadIdx.x] = x + now + (clock64() - start);
}

extern "C" __global__ void exchanges(unsigned long long *p, unsigned *q) {
  __shared__ unsigned long long wide[32];
  __shared__ unsigned narrow[32];
  unsigned a = q[threadIdx.x], b = q[threadIdx.x + 32];
  wide[threadIdx.x] = a, narrow[threadIdx.x] = b;
  __syncthreads();
  p[1] = atomicCAS(p + a, p[2], p[3]) + atomicCAS(wide + b, p[4], p[5]);
  q[1] = atomicCAS(q + a, a, b) + atomicCAS(narrow + a, b, a) + a * b;
}

extern "C" __global__ void textures(float4 *p, cudaTextureObject_t t, cudaSurfaceObject_t s) {
  float4 at = p[threadIdx.x], a = tex2DLod<float4>(t, at.x, at.y, at.z);
  float4 b = tex3D<float4>(t, at.x, a.y, at.w);
  surf2Dwrite(make_float4(a.x + b.x, a.y, b.z, a.w * b.w), s, threadIdx.x * 16, blockIdx.x);
}

// With -rdc, the linker writes the constant's offset into the FMUL.
extern "C" __global__ void scaled(float *p) {
  p[threadIdx.x] = __fadd_rn(__fmul_rn(p[threadIdx.x], scale), p[threadIdx.x + 32]);
}
