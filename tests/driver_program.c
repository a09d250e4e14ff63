/* A program that uses the driver in each of the ways that real ones do.
 *
 *     driver_program WAY IMAGE KERNEL [LAUNCHES]
 *
 * It prints the nanoseconds that a launch took. Its kernel takes two pointers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) do { if (call) return fprintf(stderr, "failed: %s\n", #call), 9; } while (0)
typedef int Launch(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
typedef int Resolve(const char *, void *, int, uint64_t, int *);
typedef int LoadLibrary(void **, const void *, void *, void *, unsigned, int *, void *, unsigned);

Launch cuLaunchKernel;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuModuleLoad(void **, const char *), cuModuleLoadData(void **, const void *), cuModuleUnload(void *);
int cuModuleGetFunction(void **, void *, const char *), cuLaunchKernelEx(void *, void *, void **, void **);
int cuGraphInstantiateWithFlags(void **, void *, uint64_t), cuGraphLaunch(void *, void *);

static _Alignas(8) char image[1 << 20];

int main(int count, char **words) {
  const char *way = words[1], *name = words[3];
  long launches = count > 4 ? atol(words[4]) : 1;
  void *context, *module, *function, *pointer = NULL, *parameters[] = {&pointer, &pointer};
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  Launch *launch = cuLaunchKernel;
  MUST(!fread(image, 1, sizeof image, fopen(words[2], "rb")));
  MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));

  if (!strcmp(way, "runtime")) { /* As NVIDIA's runtime: all by name, from a wrapper, on this thread's stream. */
    struct { int magic, version; const void *data, *more; } wrapper = {0x466243B1, 1, image};
    Resolve *resolve = dlsym(driver, "cuGetProcAddress_v2");
    LoadLibrary *load;
    int (*get_kernel)(void **, void *, const char *), (*get_function)(void **, void *), preserved = 1;
    MUST(resolve("cuGetProcAddress", &resolve, 12000, 0, NULL) || resolve("cuLibraryLoadData", &load, 12000, 0, NULL));
    MUST(resolve("cuLaunchKernel", &launch, 4000, 0, NULL) || resolve("cuLaunchKernel", &launch, 7000, 2, NULL));
    MUST(resolve("cuLibraryGetKernel", &get_kernel, 12000, 0, NULL) || resolve("cuKernelGetFunction", &get_function, 12000, 0, NULL));
    MUST(load(&module, &wrapper, NULL, NULL, 0, &preserved, NULL, 1) || get_kernel(&function, module, name));
    MUST(get_function(&function, function));
  } else {
    MUST(strcmp(way, "file") ? cuModuleLoadData(&module, image) : cuModuleLoad(&module, words[2]));
    MUST(cuModuleGetFunction(&function, module, name));
  }
  if (!strcmp(way, "dlsym")) launch = dlsym(driver, "cuLaunchKernel");
  if (!strcmp(way, "next")) MUST(dlsym(RTLD_NEXT, "dlsym") != (void *)dlsym); /* Next after us is the shim. */

  struct { void *function; unsigned n[7]; void **parameters, **extra; } node = {function, {4, 3, 2, 64, 2, 1, 128}, parameters};
  struct { unsigned n[7]; void *stream; } config = {{4, 3, 2, 64, 2, 1, 128}};
  void *graph = NULL;
  if (!strcmp(way, "graph")) MUST(cuGraphInstantiateWithFlags(&graph, &node, 0));
  if (!strcmp(way, "fork") && fork()) wait(NULL);

  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long at = 0; at < launches; at++) {
    if (graph) MUST(cuGraphLaunch(graph, NULL));
    else if (!strcmp(way, "configured")) MUST(cuLaunchKernelEx(&config, function, parameters, NULL));
    else MUST(launch(function, 4, 3, 2, 64, 2, 1, 128, NULL, parameters, NULL));
  }
  clock_gettime(CLOCK_MONOTONIC, &end);
  if (!strcmp(way, "crash")) abort();
  printf("%.0f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / launches);
  return cuModuleUnload(module);
}
