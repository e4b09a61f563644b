#include "irc/te/Expr.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <iterator>

#include "Intervals.h"
#include "OpenBounds.h"
#include "Print.h"
#include "irc/support/Diagnostic.h"
#include "support/Polynomial.h"

namespace irc::te {

struct Expr::Node {
  Op op = Op::Const;
  DType dtype = DType::I64;
  Exprs args;
  /// A constant's value (a float's as a double), an axis's id, a reduction's combiner or an intrinsic's number.
  int64_t bits = 0;
  Extent size;
  std::string name;
  Tensor tensor;

  Interval bounds;
  Exprs freeAxes;
  bool hasLoad = false;
  bool hasReduce = false;
  bool isOpen = false;
  int depth = 1;
  Fingerprint fingerprint;
};

namespace {

using Node = Expr::Node;

/// Walks over expressions recurse, so this keeps them within a thread's stack.
constexpr int kMaxDepth = 2000;

uint64_t freshId() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 31)) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 29)) * 0xd6e8feb86659fd93;
  return x ^ (x >> 32);
}

void absorb(Fingerprint& print, uint64_t low, uint64_t high) {
  print.low = scramble(print.low + low + 1) ^ std::rotl(print.high, 23);
  print.high = scramble(print.high ^ (high + 0x632be59bd9b4e019)) + print.low;
  // Hash tables look at `low` alone, and a constant's value arrives in `high`.
  print.low ^= scramble(print.high);
}

Interval reductionBounds(const Node& node) {
  const Interval each = node.args[0].bounds();
  Interval count{1, 1};
  for (size_t i = 1; i < node.args.size(); ++i) {
    // A walk that rebuilds the reduction may have put a constant for an axis of one step.
    const Extent steps = node.args[i].op() == Op::Axis ? node.args[i].size() : 1;
    count = combine(Op::Mul, count, {std::max<int64_t>(steps.min(), 0), steps.max()});
  }
  const auto combiner = static_cast<Op>(node.bits);
  if (combiner == Op::Add) return combine(Op::Mul, each, count);
  return (combiner == Op::Min || combiner == Op::Max) && count.min > 0 ? each : Interval{};
}

Interval unwrappedBounds(const Node& node) {
  const auto of = [&](size_t i) { return node.args[i].bounds(); };
  switch (node.op) {
    case Op::Const: return {node.bits, node.bits};
    case Op::Axis: return {0, std::max<int64_t>(node.size.max(), 1) - 1};
    case Op::Extent: return {node.size.min(), node.size.max()};
    case Op::Reduce: return reductionBounds(node);
    case Op::Select: return {std::min(of(1).min, of(2).min), std::max(of(1).max, of(2).max)};
    case Op::Cast: return of(0);
    case Op::Neg: return combine(Op::Sub, {0, 0}, of(0));
    case Op::Abs:
      if (!isBounded(of(0))) return {};
      return {std::max<int64_t>({0, of(0).min, -of(0).max}), std::max(-of(0).min, of(0).max)};
    default: break;
  }
  if (node.op < Op::Add || node.op > Op::Xor) return {};
  if (node.dtype == DType::U64 && (of(0).min < 0 || of(1).min < 0)) return {};
  if (node.op == Op::ShiftRight && of(1).max >= 8 * byteSize(node.dtype)) return {};
  return combine(node.op, of(0), of(1));
}

Interval boundsOf(const Node& node) {
  if (isFloat(node.dtype)) return {};
  const Interval range = rangeOf(node.dtype);
  const Interval exact = unwrappedBounds(node);
  return exact.within(node.dtype == DType::U64 ? 0 : range.min, range.max) ? exact : range;
}

void addFreeAxes(Exprs& into, std::span<const Expr> more) {
  const auto earlier = [](const Expr& a, const Expr& b) { return a.id() < b.id(); };
  if (std::includes(into.begin(), into.end(), more.begin(), more.end(), earlier)) return;
  Exprs merged;
  merged.reserve(into.size() + more.size());
  std::set_union(into.begin(), into.end(), more.begin(), more.end(), std::back_inserter(merged), earlier);
  into = std::move(merged);
}

Expr finish(Node node) {
  absorb(node.fingerprint, static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.dtype),
         node.tensor ? node.tensor.id() : static_cast<uint64_t>(node.bits));
  node.hasLoad = node.op == Op::Load;
  node.hasReduce = node.op == Op::Reduce;
  node.isOpen = node.size.isOpen() || (node.tensor && node.tensor.isOpen());
  if (node.op == Op::Extent) {
    const std::string& text = Polynomial::keyOf(node.size);
    for (size_t at = 0; at < text.size(); at += 2 * sizeof(uint64_t)) {
      uint64_t words[2] = {};
      std::memcpy(words, text.data() + at, std::min(sizeof words, text.size() - at));
      absorb(node.fingerprint, words[0], words[1]);
    }
  }
  for (const Expr& arg : node.args) {
    absorb(node.fingerprint, arg.fingerprint().low, arg.fingerprint().high);
    addFreeAxes(node.freeAxes, arg.freeAxes());
    node.hasLoad |= arg.hasLoad();
    node.hasReduce |= arg.hasReduce();
    node.isOpen |= arg.isOpen();
    node.depth = std::max(node.depth, arg.depth() + 1);
  }
  if (node.depth > kMaxDepth) throw error({}, "a tensor expression is more than {} operations deep", kMaxDepth);
  if (node.op == Op::Reduce) {
    for (size_t i = 1; i < node.args.size(); ++i) {
      std::erase_if(node.freeAxes, [&](const Expr& free) { return free.same(node.args[i]); });
    }
  }
  node.bounds = boundsOf(node);
  return Expr(std::make_shared<const Node>(std::move(node)));
}

Expr make(Op op, DType dtype, Exprs args, int64_t bits = 0) {
  return finish({.op = op, .dtype = dtype, .args = std::move(args), .bits = bits});
}

double roundTo(DType dtype, double value) {
  if (dtype == DType::F64) return value;
  return dtype == DType::F32 ? static_cast<float>(value) : halfValue(dtype, halfBits(dtype, value));
}

void requireDType(bool accepted, Op op, DType dtype) {
  if (!accepted) throw error({}, "{} is not defined on {}", opName(op), dtype);
}

}  // namespace

Tensor::Tensor(std::string name, DType dtype, Extents extents) {
  const bool isOpen = extents.isOpen();
  Shape shape = isOpen ? Shape() : extents.values();
  info_ = std::make_shared<const Info>(
      Info{std::move(name), dtype, std::move(extents), isOpen, std::move(shape), freshId()});
}

const Shape& Tensor::shape() const {
  if (isOpen()) extents().values();
  return info_->shape;
}

Expr Tensor::operator()(Exprs indices) const {
  if (indices.size() != extents().size())
    throw error({}, "%{} has shape {} and takes {} indices, not {}", name(), extents().str(), rank(), indices.size());
  for (Expr& index : indices) {
    if (!isInteger(index.dtype())) throw error({}, "an index of %{} is {}, not an integer", name(), index.dtype());
    index = cast(DType::I64, index);
  }
  return finish({.op = Op::Load, .dtype = dtype(), .args = std::move(indices), .tensor = *this});
}

Expr::Expr(const Extent& value)
    : Expr(value.isOpen() ? finish({.op = Op::Extent, .size = value}) : index(value.value())) {}

Expr Expr::index(int64_t value) { return make(Op::Const, DType::I64, {}, value); }
Op Expr::op() const { return node_->op; }
DType Expr::dtype() const { return node_->dtype; }
const Exprs& Expr::args() const { return node_->args; }
int64_t Expr::integer() const { return node_->bits; }
const std::string& Expr::name() const { return node_->name; }
const Extent& Expr::size() const { return node_->size; }
uint64_t Expr::id() const { return node_->bits; }
const Tensor& Expr::tensor() const { return node_->tensor; }
Op Expr::combiner() const { return static_cast<Op>(node_->bits); }
Interval Expr::bounds() const { return node_->bounds; }
bool Expr::hasLoad() const { return node_->hasLoad; }
bool Expr::hasReduce() const { return node_->hasReduce; }
bool Expr::isOpen() const { return node_->isOpen; }
int Expr::depth() const { return node_->depth; }
const Fingerprint& Expr::fingerprint() const { return node_->fingerprint; }

std::span<const Expr> Expr::freeAxes() const {
  // An axis cannot be in its own list: it would own itself.
  return op() == Op::Axis ? std::span(this, 1) : std::span(node_->freeAxes);
}

double Expr::real() const {
  if (isFloat(dtype())) return std::bit_cast<double>(node_->bits);
  return dtype() == DType::U64 ? static_cast<double>(static_cast<uint64_t>(integer())) : static_cast<double>(integer());
}

bool Expr::dependsOn(const Expr& axis) const {
  const auto free = freeAxes();
  return std::any_of(free.begin(), free.end(), [&](const Expr& each) { return each.id() == axis.id(); });
}

Expr Expr::with(Exprs args) const {
  if (std::equal(args.begin(), args.end(), node_->args.begin(), node_->args.end(), ExprSame())) return *this;
  return finish({.op = op(), .dtype = dtype(), .args = std::move(args), .bits = node_->bits, .tensor = tensor()});
}

Expr constant(DType dtype, double value) {
  if (isFloat(dtype)) return make(Op::Const, dtype, {}, std::bit_cast<int64_t>(roundTo(dtype, value)));
  if (dtype == DType::Bool) return integer(dtype, value != 0 ? 1 : 0);
  if (std::isnan(value)) return integer(dtype, 0);
  if (value <= lowest(dtype).real()) return lowest(dtype);
  if (value >= highest(dtype).real()) return highest(dtype);
  return integer(dtype, value < 0 ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value)));
}

Expr integer(DType dtype, int64_t value) {
  if (dtype == DType::F32) return constant(dtype, static_cast<float>(value));
  if (isFloat(dtype)) return constant(dtype, static_cast<double>(value));
  if (dtype == DType::Bool) return make(Op::Const, dtype, {}, value != 0 ? 1 : 0);
  const int spare = 64 - 8 * byteSize(dtype);
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return make(Op::Const, dtype, {},
              isSigned(dtype) ? static_cast<int64_t>(top) >> spare : static_cast<int64_t>(top >> spare));
}

Expr highest(DType dtype) {
  switch (dtype) {
    case DType::F16: return constant(dtype, halfValue(dtype, 0x7bff));
    case DType::BF16: return constant(dtype, halfValue(dtype, 0x7f7f));
    case DType::F32: return constant(dtype, FLT_MAX);
    case DType::F64: return constant(dtype, DBL_MAX);
    case DType::U64: return integer(dtype, -1);
    default: return integer(dtype, rangeOf(dtype).max);
  }
}

Expr lowest(DType dtype) {
  if (isFloat(dtype)) return constant(dtype, -highest(dtype).real());
  return integer(dtype, isSigned(dtype) ? rangeOf(dtype).min : 0);
}

Expr axis(std::string name, Extent extent) {
  return finish(
      {.op = Op::Axis, .bits = static_cast<int64_t>(freshId()), .size = std::move(extent), .name = std::move(name)});
}

Exprs axes(const std::string& prefix, const Extents& shape) {
  Exprs result;
  for (const Extent& extent : shape) result.push_back(axis(prefix + std::to_string(result.size()), extent));
  return result;
}

Expr apply(Op op, Expr a) {
  const DType dtype = a.dtype();
  if (op < Op::Neg || op > Op::RoundEven) throw error({}, "{} does not take one operand", opName(op));
  requireDType(op == Op::Not ? !isFloat(dtype) : op <= Op::Abs ? dtype != DType::Bool : isFloat(dtype), op, dtype);
  return make(op, dtype, {std::move(a)});
}

Expr apply(Op op, Expr a, Expr b) {
  const DType dtype = a.dtype();
  if (op < Op::Add || op > Op::Le) throw error({}, "{} does not take two operands", opName(op));
  if (dtype != b.dtype()) throw error({}, "{}: the operands are {} and {}", opName(op), dtype, b.dtype());
  if (op <= Op::FloorMod) requireDType(dtype != DType::Bool, op, dtype);
  if (op == Op::Pow) requireDType(isFloat(dtype), op, dtype);
  if (op == Op::ShiftLeft || op == Op::ShiftRight) requireDType(isInteger(dtype), op, dtype);
  if (op >= Op::And && op <= Op::Xor) requireDType(!isFloat(dtype), op, dtype);
  return make(op, op >= Op::Eq ? DType::Bool : dtype, {std::move(a), std::move(b)});
}

Expr select(Expr condition, Expr then, Expr otherwise) {
  const DType dtype = then.dtype();
  if (condition.dtype() != DType::Bool) throw error({}, "where: the condition is {}, not bool", condition.dtype());
  if (dtype != otherwise.dtype()) throw error({}, "where: the two sides are {} and {}", dtype, otherwise.dtype());
  return make(Op::Select, dtype, {std::move(condition), std::move(then), std::move(otherwise)});
}

Expr cast(DType dtype, Expr value) {
  if (value.dtype() == dtype) return value;
  return make(Op::Cast, dtype, {std::move(value)});
}

Expr reinterpret(DType dtype, Expr value) {
  if (value.dtype() == dtype) return value;
  if (byteSize(dtype) != byteSize(value.dtype()) || dtype == DType::Bool) {
    throw error({}, "reinterpret: {} cannot stand for the bits of {}", dtype, value.dtype());
  }
  if (value.dtype() == DType::Bool) return cast(dtype, std::move(value));
  return make(Op::Reinterpret, dtype, {std::move(value)});
}

Expr intrinsic(int code, DType dtype, Exprs args) { return make(Op::Intrinsic, dtype, std::move(args), code); }

Expr identity(Op combiner, DType dtype) {
  switch (combiner) {
    case Op::Add:
    case Op::Or: return integer(dtype, 0);
    case Op::Mul: return integer(dtype, 1);
    case Op::And: return integer(dtype, -1);
    case Op::Min: return constant(dtype, INFINITY);
    case Op::Max: return dtype == DType::Bool ? integer(dtype, 0) : constant(dtype, -INFINITY);
    default: throw error({}, "{} cannot combine a reduction", opName(combiner));
  }
}

Expr reduce(Op combiner, const Exprs& axes, Expr body) {
  const DType dtype = body.dtype();
  apply(combiner, identity(combiner, dtype), body);  // Throws if the combiner does not suit the dtype.
  if (axes.empty()) return body;
  if (isHalf(dtype)) return cast(dtype, reduce(combiner, axes, cast(DType::F32, std::move(body))));
  Exprs args{std::move(body)};
  for (const Expr& each : axes) {
    if (each.op() != Op::Axis) throw error({}, "a reduction runs over axes, not over {}", print(each));
    args.push_back(each);
  }
  return make(Op::Reduce, dtype, std::move(args), static_cast<int64_t>(combiner));
}

Expr padded(const Tensor& tensor, const Exprs& indices, Expr fill) {
  const Expr load = tensor(indices);
  Expr inside;
  const auto require = [&](const Expr& condition) { inside = inside.defined() ? inside && condition : condition; };
  for (size_t d = 0; d < indices.size(); ++d) {
    const Expr& index = load.arg(d);
    if (!isAtLeast(index, 0)) require(index >= 0);
    if (!isBelow(index, tensor.extents()[d])) require(index < tensor.extents()[d]);
  }
  return inside.defined() ? select(inside, load, std::move(fill)) : load;
}

Expr flatten(const Exprs& indices, const Extents& shape) {
  Expr position = 0;
  for (size_t d = 0; d < indices.size(); ++d) position = d == 0 ? indices[d] : position * shape[d] + indices[d];
  return position;
}

Exprs unflatten(const Expr& position, const Extents& shape) {
  Exprs indices(shape.size());
  Extent stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    const Extent extent = maximum(shape[d], 1);
    indices[d] = floorMod(floorDiv(position, stride), extent);
    stride *= extent;
  }
  return indices;
}

}  // namespace irc::te
