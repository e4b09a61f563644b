#include "FusionRoles.h"

#include <algorithm>

#include "Common.h"

namespace irc::passes {
namespace {

/// Bounds on what each reader repeats: the operators in a chain of copies, and the pieces of a split.
constexpr int kMaxCopiedOperators = 8;
constexpr size_t kMaxCopiedFields = 16;
/// Enough for a subtraction, a cast, a multiplication and a clamp.
constexpr double kMaxConversionCost = 6;

bool isOperator(const Node& node) {
  return node.kind == NodeKind::Op && !isFusionBarrier(node) && !node.op->setsExtent;
}

/// The fields in use of a tuple; none if it is used whole.
std::vector<int> fieldsInUse(const Function& fn, const Values& users) {
  std::vector<int> fields;
  for (const Value user : users) {
    if (fn[user].kind != NodeKind::Field) return {};
    fields.push_back(fn[user].field);
  }
  std::sort(fields.begin(), fields.end());
  fields.erase(std::unique(fields.begin(), fields.end()), fields.end());
  return fields;
}

/// Whether `node` cheaply turns one tensor into a wider one, or constant integers into floats.
bool widens(const Function& fn, const Node& node, const Structure& structure) {
  if (structure.kind != OpClass::Elementwise || structure.cost > kMaxConversionCost) return false;
  if (node.operands.empty() || !node.type.isTensor()) return false;
  const Node& data = fn[node.operands[0]];
  if (!data.type.isTensor() || data.type.count() != node.type.count()) return false;
  const bool othersAreSmall = std::all_of(node.operands.begin() + 1, node.operands.end(), [&](Value v) {
    return fn[v].kind == NodeKind::Constant || elementsOf(fn[v].type) <= std::max(1.0, elementsOf(data.type) / 2);
  });
  const bool dequantizesConstant =
      data.kind == NodeKind::Constant && isInteger(data.type.dtype()) && isFloat(node.type.dtype());
  return othersAreSmall && (byteSize(data.type.dtype()) < byteSize(node.type.dtype()) || dequantizesConstant);
}

void markNeeded(const Function& fn, std::vector<Placement>& places) {
  places[fn.result().id].needed = true;
  for (size_t id = places.size(); id-- > 0;) {
    const Node& node = fn.nodes()[id];
    const bool fieldOfOperator = node.kind == NodeKind::Field && isOperator(fn[node.operands[0]]);
    if (isOperator(node) || fieldOfOperator || (node.kind == NodeKind::Tuple && !places[id].needed)) continue;
    for (const Value operand : node.operands) places[operand.id].needed = true;
  }
}

class Placer {
 public:
  Placer(const Function& fn, const std::vector<Values>& users, StructureCache& structures)
      : fn_(fn), users_(users), structures_(structures), places_(fn.nodes().size()) {}

  std::vector<Placement> run() {
    markNeeded(fn_, places_);
    for (uint32_t id = 0; id < places_.size(); ++id) {
      const Node& node = fn_.nodes()[id];
      if (isOperator(node)) {
        placeOperator({id});
      } else if (node.kind == NodeKind::Tuple || (dataOf(node) != nullptr && node.type.rank() == 0)) {
        places_[id].role = Role::Copied;
        places_[id].weight = copiesIn(node.operands);
      } else if (node.kind == NodeKind::Field && isOperator(fn_[node.operands[0]])) {
        places_[id].role = places_[node.operands[0].id].role == Role::Copied ? Role::Copied : Role::Field;
        places_[id].weight = copiesIn(node.operands);
      }
    }
    return std::move(places_);
  }

 private:
  int copiesIn(const Values& operands) const {
    int copies = 0;
    for (const Value operand : operands) {
      if (places_[operand.id].role == Role::Copied) copies += places_[operand.id].weight;
      copies = std::min(copies, kMaxGroupSize);
    }
    return copies;
  }

  void placeOperator(Value value) {
    const Node& node = fn_[value];
    const Values& users = users_[value.id];
    Placement& place = places_[value.id];
    const std::vector<int> fields = place.needed ? std::vector<int>() : fieldsInUse(fn_, users);
    place.structure = &structures_.of(node, fn_.nodes(), fields);
    place.weight = 1 + copiesIn(node.operands);
    if (place.weight > kMaxGroupSize) {
      for (const Value operand : node.operands) store(operand);
      place.weight = 1;
    }
    const bool isStored =
        place.needed || (!node.type.isTensor() &&
                         (fields.empty() || node.type.fields().size() > kMaxCopiedFields ||
                          std::any_of(users.begin(), users.end(), [&](Value v) { return places_[v.id].needed; })));
    const bool isFree = place.structure->kind == OpClass::View || widens(fn_, node, *place.structure);
    place.role = isFree && !isStored && place.weight <= kMaxCopiedOperators ? Role::Copied : Role::Member;
  }

  /// Takes back the copying of `value`, for a reader with more operands than a group can hold.
  void store(Value value) {
    const Node& node = fn_[value];
    if (places_[value.id].role != Role::Copied || node.kind == NodeKind::Constant) return;
    if (node.kind != NodeKind::Op) {
      for (const Value operand : node.operands) store(operand);
      return;
    }
    places_[value.id].role = Role::Member;
    for (const Value user : users_[value.id]) {
      if (fn_[user].kind == NodeKind::Field) places_[user.id].role = Role::Field;
    }
  }

  const Function& fn_;
  const std::vector<Values>& users_;
  StructureCache& structures_;
  std::vector<Placement> places_;
};

}  // namespace

std::vector<Placement> placeNodes(const Function& fn, const std::vector<Values>& users, StructureCache& structures) {
  return Placer(fn, users, structures).run();
}

}  // namespace irc::passes
