#include <algorithm>
#include <bit>
#include <stdexcept>

#include "Access.h"
#include "Values.h"
#include "stage/Accesses.h"
#include "te/OpenBounds.h"

namespace irc::loop {
namespace {

using te::Expr;
using te::Exprs;
using te::Linear;
using te::Op;

Extent lastElement(const te::Tensor& tensor) { return tensor.extents().product() - 1; }

Linear shifted(Linear offset, int64_t by) {
  offset.constant += by;
  return offset;
}

/// The terms that are the same in every lane, with the constant, and the others.
std::pair<Linear, Linear> splitByLane(const Linear& offset, const Lanes& lanes) {
  Linear uniform{{}, offset.constant};
  Linear varying;
  for (const auto& term : offset.terms) (term.atom.dependsOn(lanes.axis) ? varying : uniform).terms.push_back(term);
  return {uniform, varying};
}

/// How far apart the lanes are; 0 if that varies.
Extent laneStride(const Linear& offset, const Lanes& lanes) {
  const te::OpenLinear varying = te::OpenLinear::of(splitByLane(offset, lanes).second);
  return varying.terms.size() == 1 && varying.terms[0].atom.same(lanes.axis) ? varying.terms[0].coefficient : 0;
}

/// Clamps the indices that may leave the tensor, but not those that move with `spared`.
Expr clamped(const Expr& load, const Expr& spared) {
  Exprs indices = load.args();
  for (size_t d = 0; d < indices.size(); ++d) {
    if (!spared.defined() || !indices[d].dependsOn(spared))
      indices[d] = te::clamp(indices[d], 0, load.tensor().extents()[d] - 1);
  }
  return te::simplify(load.with(std::move(indices)));
}

}  // namespace

Instr Values::access(Opcode opcode, const te::Tensor& tensor, const Linear& offset, Type type, int active) {
  const Place place = sources_.locate(tensor, opcode == Opcode::Store || opcode == Opcode::Scatter);
  Linear bytes = Linear::of(place.offset);
  bytes.add(offset, byteSize(tensor.dtype()));
  return {.opcode = opcode,
          .type = type,
          .args = {emit(bytes.expr())},
          .buffer = place.buffer,
          .active = active,
          .name = tensor.name()};
}

bool Values::isSafe(const Expr& access, const Linear& offset) const {
  const te::Tensor& tensor = access.tensor();
  if (!tensor.isOpen() && offset.bounds().within(0, lastElement(tensor).value())) return true;
  return access.isOpen() && (sources_.locate(tensor, false).isProved || plan::isInside(access));
}

bool Values::mayRead(const te::Tensor& tensor, const Linear& offset, int count) const {
  if (!tensor.isOpen()) return offset.bounds().max <= lastElement(tensor).value() - (count - 1);
  return int64_t{count} * byteSize(tensor.dtype()) <= kSpareBytes && sources_.locate(tensor, false).hasSpareBytes;
}

Id Values::read(Instr instr, const te::Tensor& tensor) {
  return ir_.pure(std::move(instr), std::max(sources_.locate(tensor, false).depth, ir_.guardDepth()));
}

Id Values::withFirstLaneWhereMasked(Id vector, const Lanes& lanes) {
  if (!lanes.mask) return vector;
  const Id first = ir_.shuffle({vector}, lanes.count, [](int) { return 0; });
  return ir_.apply(Op::Select, ir_.type(vector).dtype, {*lanes.mask, vector, first});
}

Id Values::loadRow(const te::Tensor& tensor, const Linear& offset, Type type, int active, std::optional<Id> mask) {
  // Lanes that do not count are loaded too where that is safe, since a whole vector is the cheapest.
  if (active < type.lanes && !mask && mayRead(tensor, offset, type.lanes)) active = type.lanes;
  Instr instr = access(Opcode::Load, tensor, offset, type, active);
  if (mask) instr.args.push_back(*mask);
  return read(std::move(instr), tensor);
}

/// A select reads only the side that it picks, but vector code computes both. So a load that the extents alone do not
/// prove safe is kept inside its tensor here; the select then drops whatever it gave.
Id Values::load(const Expr& e, DType dtype) {
  const te::Tensor& tensor = e.tensor();
  const Lanes lanes = lanesOf(e);
  Linear offset = plan::offsetOf(e);
  bool safe = isSafe(e, offset);
  const bool contiguous = lanes.count > 1 && offset.stride(lanes.axis) == 1;
  if (!safe) {
    const Expr inside = clamped(e, contiguous ? lanes.axis : Expr());
    offset = plan::offsetOf(inside);
    safe = isSafe(inside, offset);
  }
  // An empty tensor has no element to clamp to, but its first address may be read.
  if (!safe && !contiguous && tensor.isOpen())
    offset = Linear::of(te::simplify(te::clamp(offset.expr(), 0, lastElement(tensor))));

  const std::optional<int64_t> stride = lanes.count > 1 ? offset.stride(lanes.axis) : 0;
  if (stride == 0) return ir_.splat(loadRow(tensor, offset, {dtype, 1}, 1), lanes.count);
  if (dtype != e.dtype()) throw std::logic_error("a word load cannot be vectorised");
  const Linear first = splitByLane(offset, lanes).first;
  if (contiguous && !safe) {
    Id inside = emit(te::simplify(offset.expr() >= 0 && offset.expr() <= lastElement(tensor)));
    if (lanes.mask) inside = ir_.apply(Op::And, DType::Bool, {inside, *lanes.mask});
    return loadRow(tensor, first, {dtype, lanes.count}, lanes.active(), ir_.splat(inside, lanes.count));
  }
  if (stride == 1) {
    const bool masks = lanes.mask && !mayRead(tensor, first, lanes.count);
    return loadRow(tensor, first, {dtype, lanes.count}, lanes.active(), masks ? lanes.mask : std::nullopt);
  }
  if (stride && std::abs(*stride) <= kWidestStride && !lanes.mask) return loadStrided(tensor, first, lanes, *stride);
  return loadScattered(tensor, offset, lanes);
}

/// Loads the whole stretch that the lanes span, and picks from it.
Id Values::loadStrided(const te::Tensor& tensor, Linear offset, const Lanes& lanes, int64_t stride) {
  const int step = static_cast<int>(stride);
  const int span = (lanes.active() - 1) * std::abs(step) + 1;
  // Neighbours that start within the same stride then share one load.
  int first = step < 0 ? span - 1 : static_cast<int>((offset.constant % step + step) % step);
  if (offset.bounds().min < first && step > 0) first = 0;
  const int width = static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes.count * std::abs(step))));
  const int needed = span + (step < 0 ? 0 : first);
  offset.constant -= first;
  const int whole = lanes.count * std::abs(step);
  const int active = mayRead(tensor, offset, whole) ? whole : needed;
  Instr instr = access(Opcode::Load, tensor, offset, {tensor.dtype(), active == whole ? whole : width}, active);
  const Id stretch = read(std::move(instr), tensor);
  return ir_.shuffle({stretch}, lanes.count, [&](int i) { return i < lanes.active() ? first + i * step : -1; });
}

Id Values::laneIndices(const Expr& indices, const Lanes& lanes) {
  const bool isNarrow = indices.bounds().within(INT32_MIN + 1, INT32_MAX);
  return withFirstLaneWhereMasked(isNarrow ? narrow(indices) : emit(indices), lanes);
}

Id Values::loadScattered(const te::Tensor& tensor, const Linear& offset, const Lanes& lanes) {
  auto [uniform, varying] = splitByLane(offset, lanes);
  const Type type{tensor.dtype(), lanes.count};
  const te::Interval range = varying.bounds();
  const bool inside = range.within(INT32_MIN, INT32_MAX) && offset.bounds().within(0, lastElement(tensor).min());
  const int64_t entries = inside ? range.max - range.min + 1 : INT64_MAX;
  // A table that moves is loaded for every vector, so it must be short.
  if (entries <= lookupEntries(target_, tensor.dtype()) &&
      (uniform.terms.empty() || entries <= 2 * int64_t{lanes.count})) {
    const int size = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(entries, 2))));
    const Id table = loadRow(tensor, shifted(uniform, range.min), {tensor.dtype(), size}, static_cast<int>(entries));
    const Expr index = shifted(varying, -range.min).expr();
    const Id picks = byteSize(tensor.dtype()) == 1 ? emit(te::simplify(te::cast(DType::U8, index))) : narrow(index);
    return ir_.pure({.opcode = Opcode::Lookup, .type = type, .args = {table, ir_.splat(picks, lanes.count)}});
  }
  Instr gather = access(Opcode::Gather, tensor, uniform, type, lanes.active());
  gather.args.push_back(laneIndices(varying.expr(), lanes));
  return read(std::move(gather), tensor);
}

Linear Values::Run::offsetOf(int lane) const {
  Linear moved = offset;
  moved.add(Linear::of(stride), lane);
  return moved;
}

std::vector<Values::Run> Values::findRuns(const Exprs& accesses) const {
  std::map<std::pair<uint64_t, te::Fingerprint>, std::map<int64_t, size_t>> families;
  std::vector<Linear> offsets;
  for (const Expr& e : accesses) {
    const Lanes lanes = lanesOf(e);
    const Linear& offset = offsets.emplace_back(lanes.count > 1 ? plan::offsetOf(e) : Linear());
    const Extent stride = lanes.count == 1 || lanes.mask ? 0 : laneStride(offset, lanes);
    if (stride.min() > -2 && stride.max() < 2) continue;
    families[{e.tensor().id(), Linear{offset.terms}.expr().fingerprint()}].emplace(offset.constant, offsets.size() - 1);
  }
  std::vector<Run> runs;
  for (const auto& family : families) {
    const size_t familyStart = runs.size();
    for (const auto& [constant, member] : family.second) {
      const Lanes lanes = lanesOf(accesses[member]);
      const bool continues = runs.size() > familyStart && std::ssize(runs.back().members) < lanes.count &&
                             runs.back().offset.constant + std::ssize(runs.back().members) == constant;
      if (!continues)
        runs.push_back({{}, splitByLane(offsets[member], lanes).first, laneStride(offsets[member], lanes)});
      runs.back().members.push_back(member);
    }
  }
  // The order of the families depends on hashes; the code should not.
  std::sort(runs.begin(), runs.end(), [](const Run& a, const Run& b) { return a.members[0] < b.members[0]; });
  return runs;
}

void Values::loadBlocks(const Exprs& roots) {
  Exprs loads;
  te::ExprSet seen;
  const std::function<void(const Expr&)> find = [&](const Expr& e) {
    if (!e.hasLoad() || has(e) || !seen.insert(e).second) return;
    if (e.op() != Op::Load) return std::for_each(e.args().begin(), e.args().end(), find), void();
    if (plan::isInside(e) || (e.isOpen() && sources_.locate(e.tensor(), false).isProved)) loads.push_back(e);
  };
  std::for_each(roots.begin(), roots.end(), find);

  for (const Run& run : findRuns(loads)) {
    const Expr& first = loads[run.members[0]];
    const Lanes lanes = lanesOf(first);
    const int width = static_cast<int>(run.members.size());
    if (run.isNarrow() || !transposes(lanes.count, width)) continue;
    std::vector<Id> rows;
    for (int lane = 0; lane < lanes.count; ++lane) {
      const Linear offset = run.offsetOf(std::min(lane, lanes.active() - 1));
      rows.push_back(loadRow(first.tensor(), offset, {first.dtype(), lanes.count}, width));
    }
    const std::vector<Id> columns = ir_.transpose(std::move(rows));
    for (int i = 0; i < width; ++i) bind(loads[run.members[i]], columns[i]);
  }
}

void Values::storeRow(const te::Tensor& tensor, const Linear& offset, Id value, int active, bool streams,
                      std::optional<Id> mask) {
  Instr instr = access(Opcode::Store, tensor, offset, ir_.type(value), active);
  instr.args.push_back(value);
  if (mask) instr.args.push_back(*mask);
  instr.bits = streams && !mask && active == instr.type.lanes ? 1 : 0;
  ir_.append(std::move(instr));
}

void Values::storeOne(const Expr& target, Id value, bool streams) {
  const Lanes lanes = lanesOf(target);
  const Linear offset = plan::offsetOf(target);
  if (lanes.count == 1) return storeRow(target.tensor(), offset, value, 1);
  const auto [uniform, varying] = splitByLane(offset, lanes);
  value = ir_.splat(value, lanes.count);
  if (offset.stride(lanes.axis) == 1)
    return storeRow(target.tensor(), uniform, value, lanes.active(), streams, lanes.mask);
  Instr scatter = access(Opcode::Scatter, target.tensor(), uniform, ir_.type(value), lanes.active());
  scatter.args.insert(scatter.args.end(), {laneIndices(varying.expr(), lanes), withFirstLaneWhereMasked(value, lanes)});
  ir_.append(std::move(scatter));
}

void Values::storeRun(const te::Tensor& tensor, const Run& run, std::vector<Id> columns, const Lanes& lanes) {
  const int width = static_cast<int>(columns.size());
  if (run.stride != width || width > kWidestStride) {
    columns.resize(lanes.count, columns[0]);
    const std::vector<Id> rows = ir_.transpose(std::move(columns));
    for (int lane = 0; lane < lanes.active(); ++lane) storeRow(tensor, run.offsetOf(lane), rows[lane], width);
    return;
  }
  // The columns fill one stretch between them, so they are interleaved and stored at once.
  if (width > 2) {
    columns.resize(4, columns[0]);
    const auto join = [&](size_t i) {
      return ir_.shuffle({columns[i], columns[i + 1]}, 2 * lanes.count, [](int lane) { return lane; });
    };
    columns = {join(0), join(2)};
  }
  const Id stretch =
      ir_.shuffle(columns, width * lanes.count, [&](int i) { return i % width * lanes.count + i / width; });
  storeRow(tensor, run.offset, stretch, width * lanes.active());
}

void Values::store(const std::vector<Assignment>& assignments, size_t perElement, bool streams) {
  // Each strand needs about three registers.
  const size_t strands = std::min<size_t>(target_.vectorRegisters / 4, assignments.size() / perElement);
  const size_t perGroup = strands > 1 ? strands * perElement : 1;
  Exprs targets;
  for (const Assignment& each : assignments) targets.push_back(each.target);
  std::vector<bool> done(assignments.size());
  const bool guarded =
      std::any_of(assignments.begin(), assignments.end(), [](const Assignment& a) { return a.guard.defined(); });
  for (const Run& run : guarded ? std::vector<Run>() : findRuns(targets)) {
    const Lanes lanes = lanesOf(targets[run.members[0]]);
    const int width = static_cast<int>(run.members.size());
    if (!(run.stride == width && width <= kWidestStride) && !transposes(lanes.count, width)) continue;
    std::vector<Id> columns;
    for (const size_t member : run.members) {
      columns.push_back(ir_.splat(emit(assignments[member].value), lanes.count));
      done[member] = true;
    }
    storeRun(targets[run.members[0]].tensor(), run, std::move(columns), lanes);
  }
  for (size_t first = 0; first < assignments.size(); first += perGroup) {
    const size_t end = std::min(first + perGroup, assignments.size());
    for (size_t i = first; i < end; ++i) {
      ir_.setStrand(perGroup > perElement ? static_cast<int>(i / perElement) + 1 : 0);
      emit(assignments[i].value);
    }
    ir_.setStrand(0);
    for (size_t i = first; i < end; ++i) {
      if (done[i]) continue;
      const Id guard = emit(assignments[i].guard.defined() ? assignments[i].guard : te::integer(DType::Bool, 1));
      ir_.branch(guard, [&] { storeOne(targets[i], emit(assignments[i].value), streams); });
    }
  }
}

void Values::prefetch(const Expr& load) {
  Instr instr = access(Opcode::Prefetch, load.tensor(), plan::offsetOf(load), {load.dtype(), 1}, 1);
  instr.bits = 2;
  ir_.append(std::move(instr));
}

}  // namespace irc::loop
