/* runner LIBRARY.so NAME: runs a built model on the inputs' bytes from stdin, and writes the outputs' to stdout. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostTensors = 256 };

typedef struct {
  const char* name;
  const char* dtype;
  const int64_t* shape;
  int64_t rank;
  int64_t bytes;
} TensorInfo;

static void* library;
static const char* prefix;

static void* find(const char* suffix) {
  char name[256];
  snprintf(name, sizeof name, "%s_%s", prefix, suffix);
  return dlsym(library, name);
}

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 3) return fail("usage: runner LIBRARY.so NAME");
  library = dlopen(argv[1], RTLD_NOW);
  prefix = argv[2];
  if (!library) return fail(dlerror());
  const TensorInfo* (*input)(int) = find("input");
  const TensorInfo* (*output)(int) = find("output");
  int (*run)(void**, void**) = find("run");
  const char* (*statusText)(int) = find("status_text");

  void* inputs[kMostTensors];
  void* outputs[kMostTensors];
  for (int i = 0; input(i); ++i) {
    inputs[i] = malloc(input(i)->bytes);
    if (fread(inputs[i], 1, input(i)->bytes, stdin) != (size_t)input(i)->bytes) return fail("an input is cut short");
  }
  for (int i = 0; output(i); ++i) outputs[i] = malloc(output(i)->bytes);
  const int status = run(inputs, outputs);
  if (status != 0) return fail(statusText(status));
  for (int i = 0; output(i); ++i) fwrite(outputs[i], 1, output(i)->bytes, stdout);
  return dlclose(library);
}
