// OpenCL kernels, whose metadata names the arguments' types. They need no device library.
#define X __builtin_amdgcn_workitem_id_x()
#define INDEX (int)(__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + X)

kernel void stencil(global const float* restrict x, global float* restrict y, float weight, int n) {
  int i = INDEX;
  if (i > 0 && i < n - 1) y[i] = x[i] + weight * (x[i - 1] + x[i + 1]);
}

kernel void convolve(global const int* x, constant int* taps, global int* y, uint count) {
  int sum = 0;
  for (uint k = 0; k < count; ++k) sum += taps[k] * x[INDEX + k];
  y[INDEX] = sum;
}

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void sparse_rows(
    global const int* starts, global const ushort* columns, global const float* x, global float* y) {
  float sum = 0;
  for (int k = starts[INDEX]; k < starts[INDEX + 1]; ++k) sum += x[columns[k]];
  y[INDEX] = sum;
}

kernel void local_rotate(global int* x, local int* row, uchar by) {
  row[X] = x[INDEX];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  x[INDEX] = row[(X + by) % 128];
}
