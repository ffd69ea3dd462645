// The functions that must do something. The build lists all the others in others.h.
#include <driver_types.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Appending is atomic, so the lines of several libraries and threads stay whole and in order.
static int log_file(void) {
  static int file = -1;
  const char* path = getenv("STAND_IN_LOG");
  if (file < 0 && path) file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
  return file;
}

#define LOG(format, ...) dprintf(log_file(), "%s " format "\n", __func__, ##__VA_ARGS__)
#define SUCCEEDS(name) int name(void) { LOG(""); return 0; }
#define CREATES(name) int name(void** made) { LOG(""); *made = calloc(1, 64); return 0; }
#define DESCRIBES(name) const char* name(void) { return "a stand-in's error"; }
#define REGISTERS(name) void* name(void) { static void* handle; return &handle; }
#include "others.h"

// Two GPUs, whose memory is the host's.

static __thread int current_gpu;

int cudaGetDeviceCount(int* count) { *count = 2; return 0; }
int cudaGetDevice(int* gpu) { *gpu = current_gpu; return 0; }
int cudaSetDevice(int gpu) { current_gpu = gpu; return gpu < 2 ? 0 : cudaErrorInvalidDevice; }
int cudaDriverGetVersion(int* version) { *version = 13000; return 0; }
int cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cudaMemGetInfo(size_t* unused, size_t* all) { *unused = *all = (size_t)8 << 30; return 0; }

int cudaGetDeviceProperties(struct cudaDeviceProp* gpu, int index) {
  *gpu = (struct cudaDeviceProp){
      .major = 8, .minor = 6, .warpSize = 32, .multiProcessorCount = 28,
      .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 1536, .sharedMemPerBlock = 49152,
      .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {INT32_MAX, 65535, 65535}};
  return 0;
}

int cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr asked, int index) {
  *value = asked == cudaDevAttrComputeCapabilityMajor   ? 8
           : asked == cudaDevAttrComputeCapabilityMinor ? 6
                                                        : 1024;
  return 0;
}

int cudaMallocHost(void** memory, size_t bytes) {
  const int status = posix_memalign(memory, 256, bytes);
  if (!status) memset(*memory, 0, bytes);
  return status;
}

int cudaHostAlloc(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }

int cudaMalloc(void** memory, size_t bytes) {
  LOG("gpu=%d", current_gpu);
  return cudaMallocHost(memory, bytes);
}

int cudaDeviceSynchronize(void) { LOG("gpu=%d", current_gpu); return 0; }
int __cudaLaunchKernel(void) { LOG("gpu=%d", current_gpu); return 0; }

static const char* direction(enum cudaMemcpyKind kind) {
  return kind == cudaMemcpyHostToDevice ? "in" : kind == cudaMemcpyDeviceToHost ? "out" : "within";
}

int cudaMemcpy(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind) {
  LOG("%s bytes=%zu", direction(kind), bytes);
  memmove(to, from, bytes);
  return 0;
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind,
                    uintptr_t stream) {
  LOG("%s bytes=%zu stream=%zu", direction(kind), bytes, stream);
  memmove(to, from, bytes);
  return 0;
}

int cudaStreamSynchronize(uintptr_t stream) { LOG("stream=%zu", stream); return 0; }
int cudaStreamIsCapturing(void* stream, int* status) { *status = 0; return 0; }
int cudaStreamEndCapture(void* stream, void** graph) { LOG(""); *graph = calloc(1, 64); return 0; }

// cuDNN offers one engine for each convolution. The numbers are those of cudnn_graph.h.

enum { HEURISTIC = 4, INT64 = 3, INT32 = 23, TENSOR_CORE = 0 };
enum { KNOB_CHOICES = 302, KNOB_INFO = 1302, NUMERICAL_NOTE = 1303, BEHAVIOUR_NOTE = 1305 };

size_t cudnnGetVersion(void) { return 92400; }
size_t cudnnGetCudartVersion(void) { return 13000; }
void cudnnGetLastErrorString(char* text) { *text = 0; }

int cudnnBackendCreateDescriptor(int kind, void** made) {
  if (kind == HEURISTIC) LOG("plans");
  *made = calloc(1, 64);
  return 0;
}

int cudnnBackendGetAttribute(void* of, int asked, int type, int64_t room, int64_t* count,
                             void* values) {
  int64_t found = asked != KNOB_CHOICES && asked != KNOB_INFO && asked != BEHAVIOUR_NOTE;
  if (asked == NUMERICAL_NOTE) found = getenv("STAND_IN_ONLY_TENSOR_CORES") != NULL;
  if (count) *count = found;
  if (!found || !values || !room) return 0;
  if (asked == NUMERICAL_NOTE) *(int*)values = TENSOR_CORE;
  if (type == INT32) *(int32_t*)values = 0;
  if (type == INT64) *(int64_t*)values = 0;
  return 0;
}

// A TensorRT whose parser supports no node. Its C++ objects are a table of methods, then a pointer
// to their implementation. Each method of the builder gives the builder, and the parser's give 0.

enum { METHODS = 256 };
struct Object { void** methods; struct Object* implementation; };

static void* itself(void* object) { return object; }
static void* nothing(void* object) { return NULL; }

static struct Object* object_of(void* method) {
  struct Object* made = malloc(sizeof *made);
  *made = (struct Object){malloc(METHODS * sizeof method), made};
  for (int at = 0; at < METHODS; ++at) made->methods[at] = method;
  return made;
}

int getInferLibVersion(void) { return 101600; }
void* getPluginRegistry(void) { return object_of(nothing); }
void* createInferBuilder_INTERNAL(void) { return object_of(itself); }
void* createInferRuntime_INTERNAL(void) { return object_of(itself); }
void* createNvOnnxParser_INTERNAL(void) { return object_of(nothing); }
