#include "Formulas.h"

#include <utility>

namespace irc::program {
namespace {

using runtime::isNumber;
using Op = Formulas::Op;

Op opOf(Extent::Kind kind) {
  switch (kind) {
    case Extent::Kind::Sum: return Op::Add;
    case Extent::Kind::Product: return Op::Multiply;
    case Extent::Kind::Quotient: return Op::Divide;
    case Extent::Kind::Minimum: return Op::Minimum;
    default: return Op::Maximum;
  }
}

}  // namespace

Quantity Formulas::given(int64_t typical) { return append(Op::Given, 0, 0, typical, {}); }

Quantity Formulas::late(int64_t initial, int64_t typical) {
  return append(Op::Constant, initial, 0, typical, {~std::ssize(table_)});
}

void Formulas::define(const std::string& name, Quantity value) { names_.emplace(name, value); }

Quantity Formulas::of(const Extent& extent) {
  if (!extent.isOpen()) return number(extent.value());
  if (extent.kind() == Extent::Kind::Named) {
    const auto found = names_.find(extent.name());
    if (found == names_.end()) throw OpenExtent(extent);
    return found->second;
  }
  std::string text = extent.str();
  if (const auto found = byText_.find(text); found != byText_.end()) return found->second;
  const auto [first, second] = extent.operands();
  const Quantity a = of(first);
  const Quantity b = of(second);
  return byText_[std::move(text)] = apply(opOf(extent.kind()), a, b);
}

Quantity Formulas::apply(Op op, Quantity a, Quantity b) {
  bool overflows = false;
  const int64_t value = runtime::calculate(op, typical(a), typical(b), overflows);
  if (isNumber(a) && isNumber(b)) return number(value);
  if (op == Op::Subtract && a == b) return 0;
  if ((op == Op::Add && a == 0) || (op == Op::Multiply && a == 1)) return b;
  if (((op == Op::Add || op == Op::Subtract) && b == 0) || ((op == Op::Multiply || op == Op::Divide) && b == 1))
    return a;
  if ((op == Op::Minimum || op == Op::Maximum) && a == b) return a;

  const auto [entry, isNew] = byOperands_.try_emplace({op, a, b});
  if (isNew) {
    LateSources sources = lateSources(a);
    sources.insert(lateSources(b).begin(), lateSources(b).end());
    entry->second = append(op, a, b, value, std::move(sources));
  }
  return entry->second;
}

Quantity Formulas::stored(Quantity quantity) { return isNumber(quantity) ? constant(quantity) : quantity; }

const Formulas::LateSources& Formulas::lateSources(Quantity quantity) const {
  static const LateSources none;
  return isNumber(quantity) ? none : lateSources_[~quantity];
}

Quantity Formulas::constant(int64_t value) {
  const auto [entry, isNew] = byOperands_.try_emplace({Op::Constant, value, 0});
  if (isNew) entry->second = append(Op::Constant, value, 0, value, {});
  return entry->second;
}

Quantity Formulas::append(Op op, Quantity a, Quantity b, int64_t typical, LateSources sources) {
  table_.push_back({op, a, b, !sources.empty()});
  typical_.push_back(typical);
  lateSources_.push_back(std::move(sources));
  return ~(std::ssize(table_) - 1);
}

}  // namespace irc::program
