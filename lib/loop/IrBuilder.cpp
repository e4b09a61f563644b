#include "IrBuilder.h"

#include <algorithm>
#include <utility>

namespace irc::loop {

bool IrBuilder::isVisible(Id id) const {
  const Home home = homes_[id];
  return home.depth <= depth() && open_[home.depth].serial == home.serial;
}

Id IrBuilder::create(Instr instr, int depth) {
  kernel_.instrs.push_back(std::move(instr));
  homes_.push_back({depth, open_[depth].serial});
  return static_cast<Id>(homes_.size()) - 1;
}

Id IrBuilder::pure(Instr instr, int outermost) {
  const auto [entry, isNew] =
      numbered_.try_emplace(Key(instr.opcode, instr.type.dtype, instr.type.lanes, instr.args, instr.op, instr.bits,
                                instr.buffer, instr.active, instr.pattern));
  if (!isNew && isVisible(entry->second)) return entry->second;
  for (const Id arg : instr.args) outermost = std::max(outermost, depthOf(arg));
  // Leaving a branch pays only if it also leaves a loop, and a vector then only if it leaves them all.
  for (int level = depth(); level > outermost && outermost > 0 && instr.type.lanes > 1; --level) {
    if (!open_[level].isLoop) outermost = level;
  }
  while (outermost < depth() && !open_[outermost + 1].isLoop && instr.opcode != Opcode::Const) ++outermost;
  instr.strand = outermost == depth() ? strand_ : 0;
  entry->second = create(std::move(instr), outermost);
  open_[outermost].block.push_back(entry->second);
  return entry->second;
}

Id IrBuilder::append(Instr instr) { return open_.back().block.emplace_back(create(std::move(instr), depth())); }

Id IrBuilder::constant(const te::Expr& value, int lanes) {
  return pure({.opcode = Opcode::Const, .type = {value.dtype(), lanes}, .bits = value.integer()});
}

Id IrBuilder::apply(te::Op op, DType dtype, std::vector<Id> args) {
  int lanes = 1;
  for (const Id arg : args) lanes = std::max(lanes, type(arg).lanes);
  for (size_t i = op == te::Op::Select ? 1 : 0; i < args.size(); ++i) args[i] = splat(args[i], lanes);
  return pure({.opcode = Opcode::Apply, .type = {dtype, lanes}, .args = std::move(args), .op = op});
}

Id IrBuilder::convert(Id value, DType dtype) {
  return type(value).dtype == dtype ? value : apply(te::Op::Cast, dtype, {value});
}

Id IrBuilder::splat(Id value, int lanes) {
  const Instr& scalar = (*this)[value];
  if (scalar.type.lanes == lanes) return value;
  const Type wide{scalar.type.dtype, lanes};
  if (scalar.opcode == Opcode::Const) return pure({.opcode = Opcode::Const, .type = wide, .bits = scalar.bits});
  return pure({.opcode = Opcode::Splat, .type = wide, .args = {value}});
}

Id IrBuilder::shuffle(std::vector<Id> sources, int lanes, const std::function<int(int)>& pick) {
  std::vector<int> pattern(lanes);
  for (int lane = 0; lane < lanes; ++lane) pattern[lane] = pick(lane);
  const Type result{type(sources[0]).dtype, lanes};
  return pure({.opcode = Opcode::Shuffle, .type = result, .args = std::move(sources), .pattern = std::move(pattern)});
}

std::vector<Id> IrBuilder::transpose(std::vector<Id> rows) {
  const int side = static_cast<int>(rows.size());
  // Within 128 bits the rounds interleave, and above that they swap blocks: each is one instruction on x86 and Arm.
  const int inner = std::min(side, 16 / byteSize(type(rows[0]).dtype));
  for (int block = inner; block < side; block *= 2) {
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      const std::vector<Id> pair{rows[row], rows[row + block]};
      rows[row] = shuffle(pair, side, [&](int i) { return (i & block) == 0 ? i : side + i - block; });
      rows[row + block] = shuffle(pair, side, [&](int i) { return (i & block) == 0 ? i + block : side + i; });
    }
  }
  for (int round = 1; round < inner; round *= 2) {
    std::vector<Id> next(side);
    for (int row = 0; row < side; ++row) {
      const int first = row / inner * inner + row % inner / 2;
      next[row] = shuffle({rows[first], rows[first + inner / 2]}, side, [&](int i) {
        return i % 2 * side + i / inner * inner + row % 2 * (inner / 2) + i % inner / 2;
      });
    }
    rows = std::move(next);
  }
  return rows;
}

Block IrBuilder::nested(bool isLoop, const std::function<void()>& fill) {
  open_.push_back({{}, ++scopes_, isLoop});
  if (fill) fill();
  Block block = std::move(open_.back().block);
  open_.pop_back();
  return block;
}

void IrBuilder::loop(const std::string& name, Id begin, Id end, const std::function<void(Id)>& body) {
  Id index = 0;
  Block block = nested(true, [&] {
    index = create({.opcode = Opcode::For, .args = {begin, end}, .name = name}, depth());
    body(index);
  });
  kernel_.instrs[index].body = std::move(block);
  // Only now, so that it follows what its body has hoisted.
  open_.back().block.push_back(index);
}

void IrBuilder::branch(Id condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  if ((*this)[condition].opcode == Opcode::Const) {
    const std::function<void()>& taken = (*this)[condition].bits != 0 ? then : otherwise;
    return taken ? taken() : void();
  }
  Block first = nested(false, then);
  Block second = nested(false, otherwise);
  append({.opcode = Opcode::If, .args = {condition}, .body = std::move(first), .otherwise = std::move(second)});
}

void IrBuilder::guard(Id condition, const std::function<void()>& then) {
  const bool branches = (*this)[condition].opcode != Opcode::Const;
  branch(condition, [&] {
    const int outer = std::exchange(guardDepth_, branches ? depth() : guardDepth_);
    then();
    guardDepth_ = outer;
  });
}

void IrBuilder::finish() {
  std::vector<bool> used(kernel_.instrs.size());
  for (size_t id = used.size(); id-- > 0;) {
    const Instr& instr = kernel_.instrs[id];
    constexpr Opcode kEffects[] = {Opcode::Store, Opcode::Scatter, Opcode::Prefetch,
                                   Opcode::Write, Opcode::For,     Opcode::If};
    if (!used[id] && std::find(std::begin(kEffects), std::end(kEffects), instr.opcode) == std::end(kEffects)) continue;
    used[id] = true;
    for (const Id arg : instr.args) used[arg] = true;
  }
  kernel_.body = std::move(open_[0].block);
  const auto prune = [&](Block& block) { std::erase_if(block, [&](Id id) { return !used[id]; }); };
  prune(kernel_.body);
  for (Instr& instr : kernel_.instrs) {
    prune(instr.body);
    prune(instr.otherwise);
  }
  kernel_.instrs.shrink_to_fit();
}

}  // namespace irc::loop
