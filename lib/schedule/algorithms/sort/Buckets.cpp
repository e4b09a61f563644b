#include "Entries.h"
#include "Kernels.h"

namespace irc::schedule::sorting {
namespace {

using loop::Task;
using loop::Variable;

constexpr int64_t kBuckets = 1 << kMostDigitBits;
constexpr int64_t kBlock = 256;
/// Buckets differ in size, so the threads need many shares of them to come out even.
constexpr int64_t kSharesPerPart = 16;

/// The tasks of the first three kernels are the parts of the rows.
class BucketSort {
 public:
  BucketSort(plan::Graph& graph, const Problem& problem)
      : problem_(problem),
        key_(keyDType(problem.data.dtype())),
        parts_(graph.target.threads),
        room_(problem.rows * problem.length + kSpareEntries),
        sorter_(graph, problem.length.max(), problem.length.typical() / kBuckets) {
    const plan::TensorInfo shared{.role = graph[problem.positions].role};
    ranges_ = graph.add("ranges", key_, {problem.rows, parts_, 2}, shared);
    counts_ = graph.add("counts", DType::I32, {problem.rows, parts_, kBuckets}, shared);
    starts_ = graph.add("starts", DType::I32, {problem.rows, kBuckets + 1}, shared);
    entries_ = graph.add("entries", key_, {2, room_, 2}, shared);
    cursors_ = graph.add("cursors", DType::I32, {2, kBuckets}, {.role = plan::Role::Scratch});
    block_ = graph.add("block", key_, {kBlock, 2}, {.role = plan::Role::Scratch});
  }

  std::vector<Launch> launches() const {
    const auto routine = [this](const char* description, int64_t perRow, void (BucketSort::*write)(const Task&) const) {
      return loop::Routine{description, problem_.rows * perRow, std::bind_front(write, *this)};
    };
    const te::Tensor& data = problem_.data;
    return {
        {{{}, {data}, {ranges_}}, routine("find the keys' range", parts_, &BucketSort::findRange)},
        {{{}, {data, ranges_}, {counts_}}, routine("count the buckets", parts_, &BucketSort::count)},
        {{{}, {data, ranges_, counts_}, {starts_, entries_}}, routine("fill the buckets", parts_, &BucketSort::fill)},
        {{{}, {starts_, entries_}, {problem_.positions}},
         routine("sort the buckets", parts_ * kSharesPerPart, &BucketSort::sort)}};
  }

 private:
  struct Part {
    Reg row;
    Reg number;
    Reg begin;
    Reg end;
  };

  Part partOf(const Task& task, int64_t parts) const {
    const Reg row = task.number / parts;
    const Reg number = task.number - row * parts;
    const Reg length = task.valueOf(problem_.length);
    return {row, number, number * length / parts, (number + 1) * length / parts};
  }

  Keys keysOf(const Task& task, const Part& part) const {
    return {task.reads(problem_.data) + part.row * task.valueOf(problem_.length), problem_.ascending};
  }

  Digit leadingDigit(const Task& task, const Part& part) const {
    const Array ranges = task.reads(ranges_) + part.row * (2 * parts_);
    const Reg zero = part.row.like(0);
    const KeyRange range =
        KeyRange::of(zero, zero + 2 * parts_, key_, [&](Reg i, int n) { return (ranges + i).load(n); });
    return {range.least, maximum(range.bits() - kMostDigitBits, 0), zero.like(kBuckets - 1)};
  }

  void findRange(const Task& task) const {
    const Part part = partOf(task, parts_);
    const Keys keys = keysOf(task, part);
    const KeyRange range = KeyRange::of(part.begin, part.end, key_, [&](Reg i, int n) { return keys.load(i, n); });
    const Array result = task.writes(ranges_) + task.number * 2;
    result.store(range.least);
    (result + 1).store(range.most);
  }

  /// Works out the entries of a block and their buckets in vectors, and then has `each` use them.
  void forEachBlock(const Task& task, const Part& part,
                    const std::function<void(Reg count, const std::function<Reg(Reg)>& bucketOf)>& each) const {
    const Keys keys = keysOf(task, part);
    const Digit digit = leadingDigit(task, part);
    const Entries block{task.writes(block_)};
    const Array buckets = task.writes(cursors_) + kBuckets;
    const Reg zero = part.row.like(0);
    forRange("block", zero, (part.end - part.begin + (kBlock - 1)) / kBlock, [&](Reg number) {
      const Reg first = part.begin + number * kBlock;
      const Reg count = minimum(part.end - first, kBlock);
      forVectors("enter", zero, count, {kLanes}, [&](Reg i, int lanes) {
        const Reg loaded = keys.load(first + i, lanes);
        block.store(i, loaded, first + i);
        (buckets + i).store(digit.of(loaded));
      });
      each(count, [&](Reg i) { return buckets[i].as(DType::I64); });
    });
  }

  void count(const Task& task) const {
    const Array counts = task.writes(counts_) + task.number * kBuckets;
    const Reg zero = task.number.like(0);
    forVectors("clear", zero, zero + kBuckets, {kLanes}, [&](Reg i, int n) { (counts + i).store(zero.splat(n)); });
    forEachBlock(task, partOf(task, parts_),
                 [&](Reg size, const auto& bucketOf) { countBuckets(size, bucketOf, counts); });
  }

  /// Within a bucket the parts follow each other, which keeps the sort stable.
  void fill(const Task& task) const {
    const Part part = partOf(task, parts_);
    const Array counts = task.reads(counts_) + part.row * (parts_ * kBuckets);
    const Array cursors = task.writes(cursors_);
    const Array sizes = cursors + kBuckets;
    const Reg zero = part.row.like(0);
    forVectors("buckets", zero, zero + kBuckets, {kLanes}, [&](Reg i, int lanes) {
      const Variable size("size", zero.as(DType::I32).splat(lanes));
      forRange("part", zero, zero + parts_, [&](Reg other) {
        when(eq(other, part.number), [&] { (cursors + i).store(*size); });
        size.set(*size + (counts + (other * kBuckets + i)).load(lanes));
      });
      (sizes + i).store(*size);
    });
    const Array starts = task.writes(starts_) + part.row * (kBuckets + 1);
    const Variable total("total", zero.as(DType::I32));
    const auto noteStart = [&](const Reg& i) { when(eq(part.number, 0), [&] { (starts + i).store(*total); }); };
    forRange("start", zero, zero + kBuckets, [&](Reg i) {
      noteStart(i);
      (cursors + i).store(cursors[i] + *total);
      total.set(*total + sizes[i]);
    });
    noteStart(zero + kBuckets);

    const Entries entries = Entries{task.writes(entries_)} + part.row * task.valueOf(problem_.length);
    forEachBlock(task, part, [&](Reg size, const auto& bucketOf) {
      fillBuckets(size, bucketOf, cursors, {task.writes(block_)}, entries);
    });
  }

  /// A task takes the buckets that start in its share of the row.
  void sort(const Task& task) const {
    const Part share = partOf(task, parts_ * kSharesPerPart);
    const Array starts = task.reads(starts_) + share.row * (kBuckets + 1);
    const Entries entries = Entries{task.writes(entries_)} + share.row * task.valueOf(problem_.length);
    const Reg wanted = task.valueOf(problem_.wanted);
    const Array result = task.writes(problem_.positions) + share.row * wanted;
    forRange("bucket", wanted.like(0), wanted.like(kBuckets), [&](Reg bucket) {
      const Reg start = starts[bucket].as(DType::I64);
      const Reg count = starts[bucket + 1].as(DType::I64) - start;
      when((share.begin <= start) & (start < minimum(share.end, wanted)) & ne(count, 0), [&] {
        sorter_.write(task, entries + start, entries + (task.valueOf(room_) + start), count, result + start,
                      minimum(count, wanted - start));
      });
    });
  }

  Problem problem_;
  DType key_;
  int64_t parts_;
  /// The entries in each half of `entries_`.
  Extent room_;
  EntrySorter sorter_;
  te::Tensor ranges_;
  te::Tensor counts_;
  te::Tensor starts_;
  te::Tensor entries_;
  /// Scratch memory: where each bucket's next entry goes, and as much again for passing values.
  te::Tensor cursors_;
  te::Tensor block_;
};

}  // namespace

std::vector<Launch> sortInBuckets(plan::Graph& graph, const Problem& problem) {
  return BucketSort(graph, problem).launches();
}

}  // namespace irc::schedule::sorting
