#include <algorithm>
#include <cctype>
#include <map>

#include "Families.h"
#include "Support.h"

namespace irc::ops {
namespace {

/// A letter, or for an axis of the ellipsis its negative distance from the last one, less one.
using Label = int;
using Labels = std::vector<Label>;

/// An equation, matched with the shapes of its operands.
class Equation {
 public:
  explicit Equation(const Call& call) : call_(call), text_(call.attr("equation").text()) {
    std::erase(text_, ' ');
    const size_t arrow = text_.find("->");
    const std::vector<Type>& types = call.type(0).fields();
    std::string_view rest = std::string_view(text_).substr(0, arrow);
    if (std::ranges::count(rest, ',') + 1 != std::ssize(types)) {
      throw call.error("\"{}\" does not have {} operands", text_, types.size());
    }
    for (const Type& type : types) {
      if (!type.isTensor() || type.dtype() != types[0].dtype() || type.dtype() == DType::Bool) {
        throw call.error("the operands must be tensors of one numeric dtype, but are {}", call.type(0));
      }
      const std::string_view term = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(term.size() + 1, rest.size()));
      addOperand(term, type);
    }
    if (arrow == std::string::npos) {
      for (const auto& entry : extents_) {
        if (entry.first < 0 || uses_[entry.first] == 1) result_.push_back(entry.first);
      }
    } else {
      setResult(std::string_view(text_).substr(arrow + 2));
    }
  }

  Type resultType() const {
    Extents shape;
    for (const Label label : result_) shape.push_back(extents_.at(label));
    return {call_.type(0).fields()[0].dtype(), shape};
  }

  Expr element(const Exprs& index) const {
    std::map<Label, Expr> positions;
    for (size_t i = 0; i < result_.size(); ++i) positions[result_[i]] = index[i];
    Exprs summed;
    for (const auto& [label, extent] : extents_) {
      if (positions.contains(label)) continue;
      summed.push_back(positions[label] = te::axis(std::string(1, label < 0 ? 'k' : static_cast<char>(label)), extent));
    }
    Expr product;
    for (size_t k = 0; k < operands_.size(); ++k) {
      const te::Tensor& operand = call_.inputs(0)[k];
      Exprs at;
      for (const Label label : operands_[k]) at.push_back(operand.extents()[at.size()] == 1 ? 0 : positions[label]);
      const Expr factor = widened(operand(at));
      product = k == 0 ? factor : product * factor;
    }
    return te::cast(call_.result().dtype(), summed.empty() ? product : te::sum(summed, product));
  }

 private:
  Labels labelsOf(std::string_view term, int ellipsisRank) const {
    Labels labels;
    const size_t ellipsis = term.find("...");
    for (size_t i = 0; i < term.size(); ++i) {
      if (i == ellipsis) {
        for (Label label = -ellipsisRank; label < 0; ++label) labels.push_back(label);
        i += 2;
      } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
        labels.push_back(term[i]);
      } else {
        throw call_.error("\"{}\" is not letters with at most one \"...\"", term);
      }
    }
    return labels;
  }

  void addOperand(std::string_view term, const Type& type) {
    const Labels labels = labelsOf(term, type.rank() - static_cast<int>(labelsOf(term, 0).size()));
    if (std::ssize(labels) != type.rank()) throw call_.error("\"{}\" does not fit {}", term, type);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Label label = labels[axis];
      Extent& extent = extents_.emplace(label, 1).first->second;
      const Extent own = type.extent(axis);
      if (extent == 1) extent = own;
      if (own != 1) {
        call_.require(Condition::equal(own, extent), "in \"{}\" on {}, axis {} of {} should have the extent {}", text_,
                      call_.type(0), axis, type, extent);
        extent = simpler(extent, own);
      }
      ++uses_[label];
    }
    operands_.push_back(labels);
  }

  void setResult(std::string_view term) {
    result_ = labelsOf(term, extents_.empty() ? 0 : std::max(-extents_.begin()->first, 0));
    for (const Label label : result_) {
      if (!extents_.contains(label) || std::ranges::count(result_, label) > 1) {
        throw call_.error("the result of \"{}\" repeats '{}' or has it from no operand", text_,
                          static_cast<char>(label));
      }
    }
  }

  const Call& call_;
  std::string text_;
  std::vector<Labels> operands_;
  Labels result_;
  std::map<Label, Extent> extents_;
  std::map<Label, int> uses_;
};

}  // namespace

void defineEinsum(Registry& ops) {
  define(ops,
         {.name = "einsum",
          .summary = "A sum of products in NumPy's notation, such as \"...mk,...kn->...mn\". Extents of 1 broadcast. "
                     "Compiled code contracts the operands two at a time, in the cheapest order that it finds.",
          .inputs = {"data..."},
          .attrs = {{"equation", Kind::String}},
          .infer = [](const Call& call) { return Equation(call).resultType(); },
          .compute = [](const Call& call, const Exprs& index) { return Equation(call).element(index); }});
}

}  // namespace irc::ops
