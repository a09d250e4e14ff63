/* A libcuda.so.1 for machines with no card. It needs no CUDA header.
 *
 * It has cards only while CUDA_STAND_IN names a folder. There it keeps each image that is loaded,
 * as PID-N.image, and a line of JSON in `log` for each load and launch; an empty name records
 * nothing. CUDA_STAND_IN_SM is the cards' chip, 90 by default. Device memory is the host's, and a
 * launch runs nothing, unless `standInOnLaunch` is set.
 *
 * To add a call, define it under the symbol that NVIDIA exports, and list it in `procedures`.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
  SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101,
  INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, NOT_FOUND = 500,
};
enum { CARDS = 2, MOST_PARAMETERS = 256, SHARED_DEFAULT = 48 << 10, SHARED_MOST = 227 << 10 };
#define MEMORY ((size_t)1 << 32)
#define FATBIN_MAGIC 0xBA55ED50u
#define WRAPPER_MAGIC 0x466243B1u

typedef struct { int device; } Context;
typedef struct { char *image, *file; size_t size; Context *context; } Module;
typedef struct {
  Module *module;
  char *name;
  int count, most_threads, dynamic_shared;
  unsigned offsets[MOST_PARAMETERS], sizes[MOST_PARAMETERS];
} Function;

/* What a test in the same process can set and read. */
int standInStatus;      /* Once it is not 0, each wait fails with it, as after a fault. */
int standInWaits;       /* How often a stream has been waited for. */
int standInCapturing;   /* Whether streams say that a graph is capturing them. */
int standInAllocations; /* How many are live. */
int (*standInOnLaunch)(const char *image, size_t size, const char *name, const unsigned *shape,
                       void **parameters); /* `shape` is the grid, the block and shared bytes. */

static Context contexts[CARDS] = {{0}, {1}};
static __thread Context *current;

static const char *folder(void) { return getenv("CUDA_STAND_IN"); }
static int chip(void) { return getenv("CUDA_STAND_IN_SM") ? atoi(getenv("CUDA_STAND_IN_SM")) : 90; }

static FILE *record(const char *name, const char *mode) {
  char path[4096];
  if (!folder() || !*folder()) return NULL;
  snprintf(path, sizeof path, "%s/%s", folder(), name);
  return fopen(path, mode);
}

/* Devices and contexts */

int cuInit(unsigned flags) { return folder() ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = CARDS; return SUCCESS; }
int cuDeviceGet(int *device, int index) { *device = index; return index < CARDS ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return SUCCESS; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = MEMORY; return SUCCESS; }

int cuDeviceGetAttribute(int *value, int which, int device) {
  switch (which) {
  case 16: *value = 132; return SUCCESS;         /* MULTIPROCESSOR_COUNT */
  case 75: *value = chip() / 10; return SUCCESS; /* COMPUTE_CAPABILITY_MAJOR */
  case 76: *value = chip() % 10; return SUCCESS; /* COMPUTE_CAPABILITY_MINOR */
  case 97: *value = SHARED_MOST; return SUCCESS; /* MAX_SHARED_MEMORY_PER_BLOCK_OPTIN */
  }
  return INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) { *context = &contexts[device]; return SUCCESS; }
int cuCtxGetCurrent(Context **context) { *context = current; return SUCCESS; }
int cuCtxSetCurrent(Context *context) { current = context; return SUCCESS; }
int cuCtxGetDevice(int *device) { return current ? *device = current->device, SUCCESS : INVALID_CONTEXT; }
int cuCtxSynchronize(void) { return current ? standInStatus : INVALID_CONTEXT; }
int cuStreamSynchronize(void *stream) { return ++standInWaits, cuCtxSynchronize(); }
int cuStreamIsCapturing(void *stream, int *status) { *status = standInCapturing; return SUCCESS; }

/* Memory */

int cuMemAlloc_v2(void **address, size_t size) {
  if (!current) return INVALID_CONTEXT;
  if (!size) return INVALID_VALUE;
  if (size > MEMORY || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
  memset(*address, 0xCD, size);
  __atomic_add_fetch(&standInAllocations, 1, __ATOMIC_RELAXED);
  return SUCCESS;
}

int cuMemFree_v2(void *address) {
  free(address);
  __atomic_sub_fetch(&standInAllocations, 1, __ATOMIC_RELAXED);
  return standInStatus;
}

static int copy(void *target, const void *source, size_t size) {
  if (!cuCtxSynchronize()) memcpy(target, source, size);
  return cuCtxSynchronize();
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) { return copy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) { return copy(to, from, size); }
int cuMemsetD8Async(void *to, unsigned char byte, size_t size, void *stream) { memset(to, byte, size); return SUCCESS; }

/* Images. The driver is given no size, and takes it from the headers. */

static const Elf64_Ehdr *elf_of(const char *image) { return memcmp(image, ELFMAG, SELFMAG) ? NULL : (const void *)image; }

static size_t image_size(const char *image) {
  const Elf64_Ehdr *elf = elf_of(image);
  if (!elf) return *(uint32_t *)image == FATBIN_MAGIC ? *(uint16_t *)(image + 6) + *(uint64_t *)(image + 8) : 0;
  const Elf64_Shdr *sections = (const void *)(image + elf->e_shoff);
  size_t size = elf->e_shoff + elf->e_shnum * sizeof *sections, end = elf->e_phoff + elf->e_phnum * sizeof(Elf64_Phdr);
  for (int at = 0; at < elf->e_shnum; at++)
    if (sections[at].sh_type != SHT_NOBITS && sections[at].sh_offset + sections[at].sh_size > end)
      end = sections[at].sh_offset + sections[at].sh_size;
  return size > end ? size : end;
}

static const Elf64_Shdr *section_of(const char *image, const char *prefix, const char *name) {
  const Elf64_Ehdr *elf = elf_of(image);
  const Elf64_Shdr *sections = (const void *)(image + elf->e_shoff);
  for (int at = 0; at < elf->e_shnum; at++) {
    const char *found = image + sections[elf->e_shstrndx].sh_offset + sections[at].sh_name;
    if (!strncmp(found, prefix, strlen(prefix)) && !strcmp(found + strlen(prefix), name)) return &sections[at];
  }
  return NULL;
}

/* Takes a kernel's parameters and its limit on threads from the records of its .nv.info. */
static void read_info(Function *function, const unsigned char *at, size_t size) {
  for (const unsigned char *end = at + size; at < end; at += 4 + (at[0] == 4 ? *(uint16_t *)(at + 2) : 0)) {
    const uint32_t *words = (const void *)(at + 4);
    if (at[1] == 0x17 || at[1] == 0x45) { /* KPARAM_INFO, and its form for large parameters */
      int ordinal = words[1] & 0xFFFF;
      function->offsets[ordinal] = words[1] >> 16;
      function->sizes[ordinal] = at[1] == 0x17 ? words[2] >> 18 : words[2] & 0xFFFF;
      function->count++;
    } else if (at[1] == 0x05 || at[1] == 0x10) { /* MAX_THREADS, REQNTID */
      function->most_threads = words[0] * words[1] * words[2];
    }
  }
}

/* Modules and functions */

int cuModuleLoadData(Module **loaded, const char *image) {
  static int serial;
  if (*(uint32_t *)image == WRAPPER_MAGIC) image = *(const char **)(image + 8);
  if (getenv("CUDA_STAND_IN_REFUSES_FIRST") && !serial++) return INVALID_IMAGE;
  const Elf64_Ehdr *elf = elf_of(image);
  size_t size = image_size(image);
  if (!current) return INVALID_CONTEXT;
  if (!size) return INVALID_IMAGE;
  if (elf) {
    int built = (elf->e_ident[EI_ABIVERSION] >= 8 ? elf->e_flags >> 8 : elf->e_flags) & 0xFF;
    if (built / 10 != chip() / 10 || built > chip()) return NO_BINARY_FOR_GPU;
  }
  Module *module = *loaded = malloc(sizeof *module);
  *module = (Module){memcpy(malloc(size), image, size), NULL, size, current};
  if (asprintf(&module->file, "%d-%d.image", getpid(), __atomic_fetch_add(&serial, 1, __ATOMIC_RELAXED)) < 0) return OUT_OF_MEMORY;
  FILE *file = record(module->file, "wb"), *log = record("log", "a");
  if (file) fwrite(image, 1, size, file), fclose(file);
  if (log) fprintf(log, "{\"call\": \"load\", \"image\": \"%s\"}\n", module->file), fclose(log);
  return SUCCESS;
}

int cuModuleLoad(Module **loaded, const char *path) {
  static char image[1 << 20];
  FILE *file = fopen(path, "rb");
  if (!file) return NOT_FOUND;
  size_t size = fread(image, 1, sizeof image, file);
  fclose(file);
  return size ? cuModuleLoadData(loaded, image) : INVALID_IMAGE;
}

int cuModuleUnload(Module *module) { return SUCCESS; }

/* A fatbin is not opened, so it has every kernel, and none has parameters. */
int cuModuleGetFunction(Function **found, Module *module, const char *name) {
  const char *image = module->image;
  if (elf_of(image) && !section_of(image, ".text.", name)) return NOT_FOUND;
  Function *function = *found = malloc(sizeof *function);
  *function = (Function){module, strdup(name), 0, 1024, SHARED_DEFAULT};
  const Elf64_Shdr *info = elf_of(image) ? section_of(image, ".nv.info.", name) : NULL;
  if (info) read_info(function, (const unsigned char *)image + info->sh_offset, info->sh_size);
  return SUCCESS;
}

int cuFuncGetName(const char **name, Function *function) { *name = function->name; return SUCCESS; }

/* A library is a module, and its kernels are functions. The options come last, on the stack. */
int cuLibraryLoadData(Module **loaded, const char *image, void *jit, void *jit_values, unsigned jit_count,
                      const int *options, void *values, unsigned count) {
  return count > 1 || (count && options[0] != 1) ? INVALID_VALUE : cuModuleLoadData(loaded, image);
}

int cuLibraryUnload(Module *library) { return SUCCESS; }
int cuLibraryGetKernel(Function **found, Module *library, const char *name) { return cuModuleGetFunction(found, library, name); }
int cuKernelGetFunction(Function **found, Function *kernel) { return cuModuleGetFunction(found, kernel->module, kernel->name); }

int cuFuncGetParamInfo(Function *function, size_t at, size_t *offset, size_t *size) {
  if (at >= (size_t)function->count) return INVALID_VALUE;
  *offset = function->offsets[at], *size = function->sizes[at];
  return SUCCESS;
}

int cuFuncGetAttribute(int *value, int which, Function *function) {
  *value = which == 0 ? function->most_threads : which == 8 ? function->dynamic_shared : 0;
  return SUCCESS;
}

int cuFuncSetAttribute(Function *function, int which, int value) {
  if (which != 8 || value > SHARED_MOST) return INVALID_VALUE;
  function->dynamic_shared = value;
  return SUCCESS;
}

/* Launches */

static void record_launch(Function *function, const unsigned *shape, void *stream, void **parameters) {
  FILE *log = record("log", "a");
  if (!log) return;
  fprintf(log, "{\"call\": \"launch\", \"image\": \"%s\", \"name\": \"%s\", \"card\": %d, \"stream\": %zu, ",
          function->module->file, function->name, current->device, (size_t)stream);
  fprintf(log, "\"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared\": %u, \"parameters\": [",
          shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6]);
  for (int at = 0; at < function->count; at++) {
    fputs(at ? ", \"" : "\"", log);
    for (unsigned byte = 0; byte < function->sizes[at]; byte++) fprintf(log, "%02x", ((unsigned char **)parameters)[at][byte]);
    fputc('"', log);
  }
  fputs("]}\n", log);
  fclose(log);
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                   unsigned depth, unsigned shared, void *stream, void **parameters, void **extra) {
  Module *module = function->module;
  unsigned shape[] = {x, y, z, width, height, depth, shared};
  uint64_t threads = (uint64_t)width * height * depth;
  if (current != module->context) return INVALID_CONTEXT;
  if (!x || !y || !z || x >> 31 || y >> 16 || z >> 16 || depth > 64 || !threads ||
      threads > (unsigned)function->most_threads || shared > (unsigned)function->dynamic_shared ||
      extra || (function->count && !parameters))
    return INVALID_VALUE;
  if (standInStatus) return standInStatus;
  record_launch(function, shape, stream, parameters);
  if (standInOnLaunch) standInStatus = standInOnLaunch(module->image, module->size, function->name, shape, parameters);
  return SUCCESS;
}

typedef struct { unsigned n[7]; void *stream; } Config;

int cuLaunchKernelEx(const Config *c, Function *function, void **parameters, void **extra) {
  return cuLaunchKernel(function, c->n[0], c->n[1], c->n[2], c->n[3], c->n[4], c->n[5], c->n[6], c->stream, parameters, extra);
}

int cuLaunchKernel_ptsz(Function *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, void *stream, void **parameters, void **extra) {
  return cuLaunchKernel(function, x, y, z, width, height, depth, shared, stream ? stream : (void *)2, parameters, extra);
}

/* Graphs. One is the parameters of its single kernel node, and so are the node and the executable. */

typedef struct { Function *function; unsigned n[7]; void **parameters, **extra; } Node;

int cuGraphGetNodes(Node *graph, Node **nodes, size_t *count) { *count = 1; if (nodes) *nodes = graph; return SUCCESS; }
int cuGraphNodeGetType(Node *node, int *type) { *type = 0; return SUCCESS; }
int cuGraphKernelNodeGetParams_v2(Node *node, Node *found) { *found = *node; return SUCCESS; }
int cuGraphInstantiateWithFlags(Node **executable, Node *graph, uint64_t flags) { *executable = graph; return SUCCESS; }

int cuGraphLaunch(Node *g, void *stream) {
  return cuLaunchKernel(g->function, g->n[0], g->n[1], g->n[2], g->n[3], g->n[4], g->n[5], g->n[6], stream, g->parameters, NULL);
}

/* Events */

int cuEventCreate(struct timespec **event, unsigned flags) { *event = calloc(1, sizeof **event); return SUCCESS; }
int cuEventDestroy_v2(struct timespec *event) { free(event); return SUCCESS; }
int cuEventRecord(struct timespec *event, void *stream) { return clock_gettime(CLOCK_MONOTONIC, event); }
int cuEventSynchronize(struct timespec *event) { return standInStatus; }

int cuEventElapsedTime_v2(float *milliseconds, struct timespec *start, struct timespec *end) {
  *milliseconds = (end->tv_sec - start->tv_sec) * 1e3 + (end->tv_nsec - start->tv_nsec) / 1e6;
  return SUCCESS;
}

/* Entry points by name. As in NVIDIA's, the name that is asked for has no version. */

int cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags, int *status);

#define PLAIN(name) {#name, name}
#define SECOND(name) {#name, name##_v2}
static const struct { const char *name; void *address; } procedures[] = {
    PLAIN(cuInit), PLAIN(cuDriverGetVersion), SECOND(cuGetProcAddress),
    PLAIN(cuDeviceGetCount), PLAIN(cuDeviceGet), PLAIN(cuDeviceGetName), SECOND(cuDeviceTotalMem),
    PLAIN(cuDeviceGetAttribute), PLAIN(cuDevicePrimaryCtxRetain),
    PLAIN(cuCtxGetCurrent), PLAIN(cuCtxSetCurrent), PLAIN(cuCtxGetDevice), PLAIN(cuCtxSynchronize),
    PLAIN(cuStreamSynchronize), PLAIN(cuStreamIsCapturing), SECOND(cuMemcpyDtoHAsync), PLAIN(cuMemsetD8Async),
    SECOND(cuMemAlloc), SECOND(cuMemFree), SECOND(cuMemcpyHtoD), SECOND(cuMemcpyHtoDAsync), SECOND(cuMemcpyDtoH),
    PLAIN(cuModuleLoadData), PLAIN(cuModuleUnload), PLAIN(cuModuleGetFunction),
    PLAIN(cuFuncGetParamInfo), PLAIN(cuFuncGetAttribute), PLAIN(cuFuncSetAttribute), PLAIN(cuLaunchKernel),
    PLAIN(cuModuleLoad), PLAIN(cuFuncGetName), PLAIN(cuLaunchKernelEx), PLAIN(cuLibraryLoadData),
    PLAIN(cuLibraryUnload), PLAIN(cuLibraryGetKernel), PLAIN(cuKernelGetFunction),
    PLAIN(cuEventCreate), SECOND(cuEventDestroy), PLAIN(cuEventRecord), PLAIN(cuEventSynchronize),
    SECOND(cuEventElapsedTime),
};

int cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags, int *status) {
  *address = NULL;
  for (size_t at = 0; at < sizeof procedures / sizeof *procedures; at++)
    if (!strcmp(name, procedures[at].name)) *address = procedures[at].address;
  if (flags & 2 && *address == cuLaunchKernel) *address = cuLaunchKernel_ptsz;
  if (status) *status = !*address;
  return SUCCESS;
}
