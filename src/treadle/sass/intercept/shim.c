/* The library that `sass2mlir intercept` preloads. It needs no CUDA header.
 *
 * It decides nothing. Each image goes to the parent over the socket in SASS2MLIR_FOLDER, which may
 * answer with another. Handles and launches go as lines of text into a ring in a shared file, so
 * that a launch makes no system call and a crash loses nothing; events.py lists the lines. If the
 * parent is gone, every call does just what the driver's would.
 *
 * Every hooked call takes only integers and pointers, at most eleven. On x86-64 and AArch64 it is
 * harmless to pass more than a function takes, so one signature serves them all.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

typedef uintptr_t Word;
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
#define PASSED a, b, c, d, e, f, g, h, i, j, k
typedef int Call(WORDS);
typedef struct Hook Hook;
typedef int Handler(const Hook *hook, Word *words);
struct Hook { Handler *handler; Call *real; int per_thread; };

enum { SUCCESS, NOT_INITIALIZED = 3, PER_THREAD_FLAG = 2, PER_THREAD_STREAM = 2, KERNEL_NODE = 0, CHILD_NODE = 4 };
enum { RING = 1 << 22, LONGEST_NAME = 1 << 16, LONGEST_LINE = LONGEST_NAME + 256, KNOWN = 1 << 16, MOST_CARDS = 64 };
#define FATBIN_MAGIC 0xBA55ED50u
#define WRAPPER_MAGIC 0x466243B1u

typedef struct { uint32_t magic, version; const char *data; void *more; } Wrapper;
typedef struct Kept { struct Kept *next; Word owner; Wrapper wrapper; size_t size; } Kept;
typedef struct { uint64_t written, read; char text[RING]; } Ring;
typedef struct { unsigned sizes[7]; Word stream; } Shape; /* How a CUlaunchConfig starts. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t started = PTHREAD_ONCE_INIT;
static char folder[sizeof ((struct sockaddr_un *)0)->sun_path - sizeof "/socket"];
static Ring *ring;
static int orphaned;
static Kept *kept;        /* The driver may read an image until it is unloaded. */
static Word known[KNOWN]; /* Handles that the parent has a name for. Forgetting one is harmless. */
static __thread int inside;

static void *(*real_dlsym(void))(void *, const char *) {
  static void *found;
  static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
  for (int at = 0; !found && at < 3; at++) found = dlvsym(RTLD_NEXT, "dlsym", versions[at]);
  return found;
}

static void *driver_symbol(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver ? real_dlsym()(driver, name) : NULL;
}

/* A call of our own to the driver. */
#define ASK(name, a, b, c) ({ \
  static int (*found)(Word, Word, Word); \
  if (!found) found = driver_symbol(#name); \
  found ? found((Word)(a), (Word)(b), (Word)(c)) : NOT_INITIALIZED; })

static int forward(const Hook *hook, const Word *w) {
  return hook->real(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10]);
}

/* Talking to the parent */

static int connected(void) {
  struct sockaddr_un address = {AF_UNIX};
  int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
  if (line < 0 || !TEMP_FAILURE_RETRY(connect(line, (void *)&address, sizeof address))) return line;
  close(line);
  return -1;
}

static int sent(int line, const void *data, size_t size) {
  for (ssize_t done; size; data = (const char *)data + done, size -= done)
    if ((done = TEMP_FAILURE_RETRY(send(line, data, size, MSG_NOSIGNAL))) < 0) return 0;
  return 1;
}

static void open_ring(void) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%d.XXXXXX.ring", folder, getpid());
  int file = mkostemps(path, strlen(".ring"), O_CLOEXEC);
  /* The mapping keeps the lock, which tells the parent that this process lives. */
  if (file >= 0 && !TEMP_FAILURE_RETRY(flock(file, LOCK_SH)) && !posix_fallocate(file, 0, sizeof *ring))
    ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (ring == MAP_FAILED) ring = NULL;
  if (file >= 0 && !ring) fputs("sass2mlir: warning: there is no room to record launches\n", stderr);
  if (file >= 0) close(file);
  orphaned = !ring;
}

/* In `format`, X stands for a Word in hex, D for an unsigned in decimal and S for a string.
 * vsnprintf would take longer than all else that a launch does here. */
static size_t spelt(char line[LONGEST_LINE], const char *format, va_list values) {
  char *end = line, digits[16];
  for (; *format; format++) {
    int count = 0;
    if (*format == 'X') for (Word n = va_arg(values, Word); n || !count; n /= 16) digits[count++] = "0123456789abcdef"[n % 16];
    else if (*format == 'D') for (unsigned n = va_arg(values, unsigned); n || !count; n /= 10) digits[count++] = '0' + n % 10;
    else if (*format == 'S') {
      const char *text = va_arg(values, const char *);
      end = mempcpy(end, text, strnlen(text, LONGEST_NAME));
    } else *end++ = *format;
    while (count) *end++ = digits[--count];
  }
  *end++ = 0;
  return end - line;
}

static void tell(const char *format, ...) {
  static char line[LONGEST_LINE];
  va_list values;
  pthread_mutex_lock(&lock);
  if (!ring && !orphaned) open_ring();
  va_start(values, format);
  size_t size = spelt(line, format, values);
  va_end(values);
  while (!orphaned && ring->written + size - __atomic_load_n(&ring->read, __ATOMIC_ACQUIRE) > RING) {
    int probe = connected();
    if (!(orphaned = probe < 0)) close(probe), usleep(10000);
  }
  if (!orphaned) {
    size_t at = ring->written % RING, first = size < RING - at ? size : RING - at;
    memcpy(ring->text + at, line, first);
    memcpy(ring->text, line + first, size - first);
    __atomic_store_n(&ring->written, ring->written + size, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&lock);
}

/* Images. The driver is given no size, and takes it from the headers. */

static size_t larger(size_t one, size_t other) { return one > other ? one : other; }
static int starts(const char *image, uint32_t magic) { return !strncmp(image, (const char *)&magic, 4); }

static size_t image_size(const char *image) {
  if (starts(image, FATBIN_MAGIC)) return *(const uint16_t *)(image + 6) + *(const uint64_t *)(image + 8);
  const Elf64_Ehdr *elf = (const void *)image;
  if (strncmp(image, ELFMAG, SELFMAG) || image[EI_CLASS] != ELFCLASS64 || elf->e_machine != 190) return 0;
  const Elf64_Shdr *sections = (const void *)(image + elf->e_shoff);
  size_t count = elf->e_shnum || !elf->e_shoff ? elf->e_shnum : sections->sh_size;
  size_t size = larger(elf->e_shoff + count * sizeof *sections, elf->e_phoff + elf->e_phnum * sizeof(Elf64_Phdr));
  /* Several of NVIDIA's own kinds of section take no room, and compilers put the tables last. */
  for (size_t at = 1; at < count; at++)
    if (sections[at].sh_type != SHT_NOBITS && sections[at].sh_type < SHT_LOPROC)
      size = larger(size, sections[at].sh_offset + sections[at].sh_size);
  return size;
}

static const char *mapped(const char *path, size_t *size) {
  struct stat facts;
  void *data = MAP_FAILED;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file >= 0 && !fstat(file, &facts)) data = mmap(NULL, *size = facts.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  if (file >= 0) close(file);
  return data == MAP_FAILED ? NULL : data;
}

/* The parent's number for an image, or 0. `path` gets the file that has its replacement, if any. */
static uint64_t offer(const char *image, size_t size, char *path) {
  struct { uint64_t size; uint32_t chips[MOST_CARDS]; } request = {size};
  uint64_t number = 0;
  int cards = 0, line = size ? connected() : -1;
  if (line < 0) return *path = 0;
  ASK(cuDeviceGetCount, &cards, 0, 0);
  for (int at = 0, card, major, minor; at < cards && at < MOST_CARDS; at++)
    if (!ASK(cuDeviceGet, &card, at, 0) && !ASK(cuDeviceGetAttribute, &major, 75, card) && !ASK(cuDeviceGetAttribute, &minor, 76, card))
      request.chips[at] = 10 * major + minor;
  if (sent(line, &request, sizeof request) && sent(line, image, size))
    TEMP_FAILURE_RETRY(recv(line, &number, sizeof number, MSG_WAITALL));
  close(line);
  snprintf(path, PATH_MAX, "%s/%lu.image", folder, number);
  if (access(path, R_OK)) *path = 0;
  return number;
}

/* Loads `instead` if there is one and the driver takes it, and else what the program gave. */
static int load(const Hook *hook, Word *words, uint64_t number, const void *instead, int *replaced) {
  Word given = words[1];
  int status = SUCCESS;
  if (instead) words[1] = (Word)instead, status = forward(hook, words), words[1] = given;
  int refusal = status;
  if (!(*replaced = instead && !refusal)) status = forward(hook, words);
  if (!status && refusal) tell("refused D D", (unsigned)number, refusal);
  if (!status) tell("load X D", *(Word *)words[0], (unsigned)number);
  return status;
}

static void keep(Kept *copy) {
  pthread_mutex_lock(&lock);
  copy->next = kept, kept = copy;
  pthread_mutex_unlock(&lock);
}

static void discard(Kept *copy) {
  if (copy->wrapper.data) munmap((void *)copy->wrapper.data, copy->size);
  free(copy);
}

static int load_data(const Hook *hook, Word *words) {
  const char *given = (const char *)words[1];
  const Wrapper *wrapper = given && starts(given, WRAPPER_MAGIC) ? (const void *)given : NULL;
  const char *image = wrapper ? wrapper->data : given;
  char path[PATH_MAX];
  uint64_t number = offer(image, image ? image_size(image) : 0, path);
  Kept *copy = *path ? calloc(1, sizeof *copy) : NULL;
  const char *data = copy ? mapped(path, &copy->size) : NULL;
  if (data && wrapper) copy->wrapper = *wrapper;
  if (data) copy->wrapper.data = data;
  int replaced, status = load(hook, words, number, data && wrapper ? (const void *)&copy->wrapper : data, &replaced);
  if (replaced) copy->owner = *(Word *)words[0], keep(copy);
  else if (copy) discard(copy);
  return status;
}

static int load_file(const Hook *hook, Word *words) {
  char path[PATH_MAX];
  size_t size = 0;
  const char *image = words[1] ? mapped((const char *)words[1], &size) : NULL;
  int replaced, is_code = image && (starts(image, FATBIN_MAGIC) || !strncmp(image, ELFMAG, SELFMAG));
  uint64_t number = offer(image, is_code ? size : 0, path);
  if (image) munmap((void *)image, size);
  return load(hook, words, number, *path ? path : NULL, &replaced);
}

/* The copy is taken first, since another thread may get the same handle next. The lock is not held
 * in the driver, which may wait for a kernel that waits for another thread's launch. */
static int unload(const Hook *hook, Word *words) {
  Kept *copy, **link = &kept;
  pthread_mutex_lock(&lock);
  while (*link && (*link)->owner != words[0]) link = &(*link)->next;
  if ((copy = *link)) *link = copy->next;
  pthread_mutex_unlock(&lock);
  int status = forward(hook, words);
  if (copy) (status ? keep : discard)(copy);
  if (!status) memset(known, 0, sizeof known);
  return status;
}

/* Handles */

static Word *place_of(Word handle) { return &known[handle * 0x9E3779B97F4A7C15u >> 48]; }

static int get_named(const Hook *hook, Word *words) {
  int status = forward(hook, words);
  if (!status) tell("get X X S", *(Word *)words[0], words[1], (const char *)words[2]);
  if (!status) *place_of(*(Word *)words[0]) = *(Word *)words[0];
  return status;
}

static int get_alias(const Hook *hook, Word *words) {
  int status = forward(hook, words);
  if (!status) tell("alias X X", *(Word *)words[0], words[1]);
  return status;
}

static int enumerate(const Hook *hook, Word *words) {
  int status = forward(hook, words);
  const Word *handles = (const Word *)words[0];
  for (unsigned at = 0; !status && at < (unsigned)words[1]; at++)
    tell("alias X X", handles[at], words[2]), *place_of(handles[at]) = 0;
  return status;
}

/* Launches. The handle is a function's or a library kernel's. */

static void tell_launch(const char *verb, Word handle, const unsigned *n, Word more) {
  const char *name;
  if (*place_of(handle) != handle) {
    if (!ASK(cuFuncGetName, &name, handle, 0) || !ASK(cuKernelGetName, &name, handle, 0)) tell("name X S", handle, name);
    *place_of(handle) = handle;
  }
  tell("S X X D,D,D,D,D,D,D", verb, handle, more, n[0], n[1], n[2], n[3], n[4], n[5], n[6]);
}

/* Whether work on a stream runs, rather than being captured into a graph. */
static int runs(const Hook *hook, Word stream) {
  int capturing = 0;
  if (stream || hook->per_thread) ASK(cuStreamIsCapturing, stream ? stream : PER_THREAD_STREAM, &capturing, 0);
  return !capturing;
}

static int launch(const Hook *hook, Word *w) {
  int status = forward(hook, w);
  if (!status && runs(hook, w[8])) tell_launch("launch", w[0], (unsigned[]){w[1], w[2], w[3], w[4], w[5], w[6], w[7]}, w[8]);
  return status;
}

static int launch_configured(const Hook *hook, Word *words) {
  const Shape *shape = (const void *)words[0];
  int status = forward(hook, words);
  if (!status && runs(hook, shape->stream)) tell_launch("launch", words[1], shape->sizes, shape->stream);
  return status;
}

static void tell_nodes(Word executable, Word graph) {
  size_t count = 0;
  Word child, *nodes = ASK(cuGraphGetNodes, graph, NULL, &count) ? NULL : calloc(count, sizeof *nodes);
  if (nodes && ASK(cuGraphGetNodes, graph, nodes, &count)) count = 0;
  for (size_t at = 0; nodes && at < count; at++) {
    struct { Word function; unsigned sizes[7]; Word parameters, extra, kernel, context; } node = {0};
    int type = -1;
    ASK(cuGraphNodeGetType, nodes[at], &type, 0);
    if (type == CHILD_NODE && !ASK(cuGraphChildGraphNodeGetGraph, nodes[at], &child, 0)) tell_nodes(executable, child);
    if (type == KERNEL_NODE && (!ASK(cuGraphKernelNodeGetParams_v2, nodes[at], &node, 0) || !ASK(cuGraphKernelNodeGetParams, nodes[at], &node, 0)))
      tell_launch("node", node.function ? node.function : node.kernel, node.sizes, executable);
  }
  free(nodes);
}

static int instantiate(const Hook *hook, Word *words) {
  int status = forward(hook, words);
  if (!status) tell("graph X", *(Word *)words[0]), tell_nodes(*(Word *)words[0], words[1]);
  return status;
}

static int launch_graph(const Hook *hook, Word *words) {
  int status = forward(hook, words);
  if (!status && runs(hook, words[1])) tell("replay X X", words[0], words[1]);
  return status;
}

/* The three ways to a call: a linked symbol, dlsym, and cuGetProcAddress. */

static void *hooked(const char *name, void *real, int per_thread);
static void start(void);

static int resolve(const Hook *hook, Word *words) {
  void **found = (void **)words[1];
  int status = forward(hook, words);
  if (!status && *found) *found = hooked((const char *)words[0], *found, words[3] & PER_THREAD_FLAG);
  return status;
}

#define WITH_TWIN(X, name, handler) X(name, handler) X(name##_ptsz, handler)
#define CALLS(X) \
  X(cuGetProcAddress, resolve) X(cuGetProcAddress_v2, resolve) \
  X(cuModuleLoad, load_file) X(cuModuleLoadData, load_data) X(cuModuleLoadDataEx, load_data) \
  X(cuModuleLoadFatBinary, load_data) X(cuLibraryLoadFromFile, load_file) X(cuLibraryLoadData, load_data) \
  X(cuModuleUnload, unload) X(cuLibraryUnload, unload) X(cuModuleGetFunction, get_named) \
  X(cuLibraryGetKernel, get_named) X(cuKernelGetFunction, get_alias) X(cuLibraryGetModule, get_alias) \
  X(cuModuleEnumerateFunctions, enumerate) X(cuLibraryEnumerateKernels, enumerate) \
  WITH_TWIN(X, cuLaunchKernel, launch) WITH_TWIN(X, cuLaunchCooperativeKernel, launch) \
  WITH_TWIN(X, cuLaunchKernelEx, launch_configured) WITH_TWIN(X, cuGraphLaunch, launch_graph) \
  X(cuGraphInstantiate, instantiate) X(cuGraphInstantiate_v2, instantiate) \
  X(cuGraphInstantiateWithFlags, instantiate) WITH_TWIN(X, cuGraphInstantiateWithParams, instantiate)

static int enter(const Hook *hook, WORDS) {
  Word words[] = {PASSED};
  if (!hook->real) return NOT_INITIALIZED;
  pthread_once(&started, start); /* The constructors of the program's libraries run before ours. */
  if (inside || !*folder) return forward(hook, words); /* The driver may call itself. */
  inside = 1;
  int saved = errno, status = hook->handler(hook, words);
  inside = 0, errno = saved;
  return status;
}

#define EXPORT(name, handler) int name(WORDS) { \
  static Hook hook = {handler}; \
  if (!hook.real) hook.per_thread = !!strstr(#name, "_ptsz"), hook.real = driver_symbol(#name); \
  return enter(&hook, PASSED); }
CALLS(EXPORT)

/* One name has a different function for each version and flag, so each gets its own way in. */
#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SLOTS(X) SIXTEEN(X, 0) SIXTEEN(X, 1) SIXTEEN(X, 2) SIXTEEN(X, 3) SIXTEEN(X, 4) SIXTEEN(X, 5)
#define WAY(n) static Hook hook##n; static int way##n(WORDS) { return enter(&hook##n, PASSED); }
#define SLOT(n) {&hook##n, way##n},
#define ROW(name, handler) {#name, handler},
SLOTS(WAY)

static Handler *handler_of(const char *name) {
  static const struct { const char *name; Handler *handler; } rows[] = {CALLS(ROW)};
  for (size_t at = 0; name[0] == 'c' && name[1] == 'u' && at < sizeof rows / sizeof *rows; at++)
    if (!strcmp(name, rows[at].name)) return rows[at].handler;
  return NULL;
}

static void *hooked(const char *name, void *real, int per_thread) {
  static const struct { Hook *hook; Call *way; } slots[] = {SLOTS(SLOT)};
  Handler *handler = handler_of(name);
  size_t at = 0, count = sizeof slots / sizeof *slots;
  if (!handler || !real) return real;
  pthread_mutex_lock(&lock);
  while (at < count && slots[at].hook->real && slots[at].hook->real != real) at++;
  if (at < count && !slots[at].hook->real) *slots[at].hook = (Hook){handler, real, per_thread || strstr(name, "_ptsz")};
  pthread_mutex_unlock(&lock);
  return at < count ? slots[at].way : real;
}

/* The two pseudo-handles search from the caller, so the real dlsym must be reached by a jump. */
void *dlsym(void *library, const char *name) {
  /* A program may ask whether there is a driver, or how new it is. Ours must not be the answer. */
  if (library == RTLD_DEFAULT && handler_of(name) && !driver_symbol(name)) return real_dlsym()(RTLD_NEXT, name);
  if (library == RTLD_NEXT || library == RTLD_DEFAULT || inside || !handler_of(name)) return real_dlsym()(library, name);
  return hooked(name, real_dlsym()(library, name), 0);
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

static void start_child(void) {
  if (ring) munmap(ring, sizeof *ring), ring = NULL, memset(known, 0, sizeof known);
  drop_lock();
}

static void start(void) {
  const char *given = getenv("SASS2MLIR_FOLDER");
  if (given && strlen(given) < sizeof folder) strcpy(folder, given);
  pthread_atfork(take_lock, drop_lock, start_child);
}

__attribute__((constructor)) static void start_early(void) { pthread_once(&started, start); }
