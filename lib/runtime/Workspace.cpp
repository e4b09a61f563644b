#include "Workspace.h"

#include "Pages.h"

namespace irc::runtime {
namespace {

/// Where the arrays of a workspace start. Workers read the values and the addresses, so nothing that every call writes
/// shares their cache lines.
struct WorkspaceLayout {
  explicit WorkspaceLayout(const Model& model)
      : values(after(blocks, model.regionBlock(model.regions.size) * sizeof(Block))),
        addresses(after(values, model.formulas.size * sizeof(int64_t))),
        nothing(after(addresses, model.arguments.size * sizeof(void*))),
        regions(after(nothing, kLeastBlockBytes)) {}

  static int64_t after(int64_t start, int64_t bytes) { return roundUp(start + bytes, kPartAlignment); }

  int64_t blocks = sizeof(Workspace);
  int64_t values;
  int64_t addresses;
  int64_t nothing;
  int64_t regions;
};

/// No system has so much, and sums of such sizes do not overflow.
constexpr int64_t kMostRegionBytes = int64_t{1} << 54;

int64_t cappedBytes(int64_t bytes) { return bytes < kMostRegionBytes ? bytes : kMostRegionBytes; }

int64_t regionBytes(const Region& region, int64_t bytes, int threads) {
  return cappedBytes(roundUp(cappedBytes(bytes), kPartAlignment) * (region.use == Region::PerThread ? threads : 1));
}

Workspace* setUp(const Model& model, char* start, char* end, bool isCached) {
  const WorkspaceLayout layout(model);
  auto* workspace = reinterpret_cast<Workspace*>(start);
  *workspace = {.values = reinterpret_cast<int64_t*>(start + layout.values),
                .blocks = reinterpret_cast<Block*>(start + layout.blocks),
                .addresses = reinterpret_cast<void**>(start + layout.addresses),
                .nothing = start + layout.nothing,
                .spare = start + layout.regions,
                .end = end,
                .isCached = isCached,
                .isMeasured = false,
                .placedThreads = 0,
                .failure = {}};
  workspace->blocks[ValuesBlock].start = start + layout.values;
  for (int64_t i = 0; i < model.regions.size; ++i) workspace->blocks[model.regionBlock(i)] = {workspace->nothing, 0};
  return workspace;
}

void releaseOwnPages(const Workspace& workspace, const Block& block) {
  const auto start = reinterpret_cast<uintptr_t>(block.start);
  if (start < reinterpret_cast<uintptr_t>(&workspace) || start >= reinterpret_cast<uintptr_t>(workspace.end))
    releasePages(block.start, block.bytes);
}

void releaseWorkspace(const Model& model, Workspace* workspace) {
  for (int64_t i = 0; i < model.regions.size; ++i) releaseOwnPages(*workspace, workspace->blocks[model.regionBlock(i)]);
  releasePages(workspace, workspace->end - reinterpret_cast<char*>(workspace));
}

Workspace* takeIdle(WorkspaceCache& cache) {
  for (void*& slot : cache.idle) {
    if (!__atomic_load_n(&slot, __ATOMIC_RELAXED)) continue;
    if (void* taken = __atomic_exchange_n(&slot, nullptr, __ATOMIC_ACQUIRE)) return static_cast<Workspace*>(taken);
  }
  return nullptr;
}

/// Its start is null if there is no memory.
Block takeBlock(Workspace& workspace, int64_t bytes) {
  if (bytes > workspace.end - workspace.spare)
    return {workspace.isCached ? static_cast<char*>(allocatePages(bytes)) : nullptr, bytes};
  workspace.spare += bytes;
  return {workspace.spare - bytes, bytes};
}

}  // namespace

WorkspaceLease::WorkspaceLease(const Model& model, WorkspaceCache& cache, int threads)
    : model_(model), cache_(cache), workspace_(takeIdle(cache)) {
  if (workspace_) return;
  const int64_t bytes = workspaceBytes(model, threads);
  if (auto* pages = static_cast<char*>(allocatePages(bytes))) workspace_ = setUp(model, pages, pages + bytes, true);
}

WorkspaceLease::~WorkspaceLease() {
  if (!workspace_) return;
  for (void*& slot : cache_.idle) {
    void* empty = nullptr;
    if (__atomic_compare_exchange_n(&slot, &empty, workspace_, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
  }
  releaseWorkspace(model_, workspace_);
}

void releaseWorkspaces(const Model& model, WorkspaceCache& cache) {
  while (Workspace* workspace = takeIdle(cache)) releaseWorkspace(model, workspace);
}

int64_t workspaceBytes(const Model& model, int threads, const Workspace* measured) {
  // One more part pays for aligning the caller's memory.
  int64_t total = WorkspaceLayout(model).regions + kPartAlignment;
  for (const Region& region : model.regions) {
    if (!measured && !isNumber(region.bytes)) continue;
    total = cappedBytes(total + regionBytes(region, measured ? (*measured)[region.bytes] : region.bytes, threads));
  }
  return total;
}

Workspace* workspaceIn(const Model& model, int threads, void* memory, int64_t bytes) {
  if (!memory || bytes < workspaceBytes(model, threads)) return nullptr;
  return setUp(model, alignUp(memory, kPartAlignment), static_cast<char*>(memory) + cappedBytes(bytes), false);
}

Status placeRegion(const Model& model, Workspace& workspace, int64_t region, int threads) {
  const Region& wanted = model.regions[region];
  Block& block = workspace.blocks[model.regionBlock(region)];
  const int64_t bytes = regionBytes(wanted, workspace[wanted.bytes], threads);
  if (bytes <= block.bytes) return Success;

  // Doubling costs no memory until a call touches it.
  Block larger = bytes < 2 * block.bytes ? takeBlock(workspace, 2 * block.bytes) : Block{};
  if (!larger.start) larger = takeBlock(workspace, bytes);
  if (!larger.start) {
    workspace.failure.value = bytes;
    return workspace.isCached ? OutOfMemory : SmallWorkspace;
  }
  if (wanted.use == Region::Kept) __builtin_memcpy(larger.start, block.start, block.bytes);
  releaseOwnPages(workspace, block);
  block = larger;
  return Success;
}

}  // namespace irc::runtime
