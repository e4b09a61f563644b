#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "Literals.h"
#include "ScalarCall.h"
#include "Spellings.h"
#include "StaticFunctions.h"
#include "support/Limits.h"
#include "te/ArgExtreme.h"
#include "te/AxisLists.h"
#include "te/Bounds.h"
#include "te/Intervals.h"
#include "te/OpenBounds.h"
#include "te/Recurrence.h"
#include "te/Walk.h"

namespace irc::text {
namespace {

/// The computes being read on this thread, outermost first.
thread_local std::vector<const OpSyntax*> openComputes;

class ComputeReader {
 public:
  ComputeReader(const Definition& definition, Statics& statics, std::span<const te::Tensor> inputs)
      : op_(*definition.syntax), scope_(*definition.scope), tree_(*definition.tree), statics_(statics) {
    if (std::find(openComputes.begin(), openComputes.end(), &op_) != openComputes.end()) {
      throw error(tree_.loc(op_.range), "{} expands to itself", op_.name);
    }
    if (openComputes.size() == kMaxNestedComputes) {
      throw error(tree_.loc(op_.range), "computes call each other more than {} levels deep", kMaxNestedComputes);
    }
    for (size_t i = 0; i < inputs.size(); ++i) tensors_[op_.operands[i]] = inputs[i];
    openComputes.push_back(&op_);
  }
  ComputeReader(const ComputeReader&) = delete;
  ~ComputeReader() { openComputes.pop_back(); }

  te::Expr read(te::Exprs& index, std::optional<DType> dtype) {
    if (dtype == DType::F64) real_ = DType::F64;
    const Syntax& body = op_.body[0];
    bindIndices(index, !dtype);
    if (op_.self != nullptr && dtype) tensors_[op_.self] = {std::string(op_.self->name), *dtype, te::sizes(index)};
    const Scalar result = evaluate(body);
    te::Expr element = located(body, [&] { return as(result, dtype.value_or(result.dtype(real_))); });
    if (op_.self != nullptr) checkOrder(element, index);
    checkReads(element);
    return element;
  }

 private:
  static constexpr size_t kMaxNestedComputes = 64;
  /// As many as the largest tensor has elements.
  static constexpr int64_t kMaxTerms = kMaxTensorBytes;

  using Read = std::pair<te::Expr, const Syntax*>;

  /// A scalar, or the indices that `b...` stands for.
  struct Named {
    Scalar scalar;
    std::optional<te::Exprs> group;
  };

  /// Gives the errors of tensor expressions, which have no place, that of `where`.
  template <typename Action>
  auto located(const Syntax& where, const Action& action) const -> decltype(action()) {
    try {
      return action();
    } catch (const Error& failure) {
      if (failure.diagnostic().loc) throw;
      Diagnostic diagnostic = failure.diagnostic();
      diagnostic.loc = tree_.loc(where);
      diagnostic.message = fmt::format("{}: {}", op_.name, diagnostic.message);
      throw Error(std::move(diagnostic));
    }
  }

  /// `Scalar::as`, but the call requires that an open extent fits an integer dtype, as a fixed one must.
  te::Expr as(const Scalar& scalar, DType dtype) const {
    if (!scalar.known || !scalar.known->is<Extent>() || !isInteger(dtype)) return scalar.as(dtype);
    const Extent value = scalar.known->extent();
    const te::Interval range = te::rangeOf(dtype);
    const std::string message = fmt::format("{} is not a value of {}", value, dtype);
    const bool fits = statics_.demand(Condition::atMost(isSigned(dtype) ? range.min : 0, value), op_.range, message) &&
                      statics_.demand(Condition::atMost(value, range.max), op_.range, message);
    if (!fits) throw error({}, "{}", message);
    return te::cast(dtype, value);
  }

  void checkOrder(const te::Expr& element, te::Exprs axes) const {
    te::Recurrence recurrence(tensors_.at(op_.self), axes, element);
    if (!recurrence.forwardRead.defined()) return;
    const auto read =
        std::ranges::find_if(reads_, [&](const Read& each) { return each.first.same(recurrence.forwardRead); });
    recurrence.forwardRead = te::substitute(recurrence.forwardRead, namedAxes_);
    for (te::Expr& axis : axes) axis = te::substitute(axis, namedAxes_);
    located(read != reads_.end() ? *read->second : op_.body, [&] { recurrence.requireOrder(axes); });
  }

  /// Finds which read is out of range: the first that makes the check fail when the later ones are left out.
  void checkReads(const te::Expr& element) const {
    const auto upTo = [&](const Read& last) {
      te::ExprSet kept;
      for (const Read& read : std::span(reads_.data(), &last + 1)) kept.insert(read.first);
      return te::transform(element, [&](const te::Expr& e) {
        const bool later = e.op() == te::Op::Load && !kept.contains(e) && e.tensor().rank() > 0;
        return later ? te::Tensor("", e.dtype(), {})({}) : e;
      });
    };
    const auto check = [&](const te::Expr& body) {
      for (const te::ReadCondition& needed : te::conditionsOfReads(body, statics_.required()))
        statics_.demand(needed.condition, op_.range, needed.message);
    };
    const auto passes = [&](const te::Expr& body) {
      try {
        check(body);
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    if (passes(element)) return;
    const auto guilty =
        std::partition_point(reads_.begin(), reads_.end(), [&](const Read& read) { return passes(upTo(read)); });
    if (guilty != reads_.end()) located(*guilty->second, [&] { check(te::substitute(upTo(*guilty), namedAxes_)); });
    check(element);
  }

  void define(std::string_view name, Scalar scalar, std::optional<te::Exprs> group = std::nullopt) {
    // A name with no value yet must still hide an extent of that name from attributes.
    const te::Expr& value = scalar.expr;
    const bool followsFromExtents = value.defined() && value.isOpen() && !value.hasLoad() && value.freeAxes().empty();
    const te::Exprs open = followsFromExtents ? te::collect(value, te::Op::Extent) : te::Exprs();
    if (open.empty()) {
      statics_.bind(name, scalar.known.value_or(Attr()));
    } else {
      statics_.bindPending(name, open.front().size());
    }
    names_.push(name, {std::move(scalar), std::move(group)});
  }

  void defineIndex(const Syntax& name, te::Exprs axes) {
    if (name.form == Form::Spread) return define(name.text, {}, std::move(axes));
    define(name.text, {axes.front()});
  }

  void forget(size_t namesToKeep) {
    statics_.truncate(statics_.size() - (names_.size() - namesToKeep));
    names_.truncate(namesToKeep);
  }

  static const Syntax& nameOf(const Syntax& index) { return index.form == Form::Infix ? index[0] : index; }

  /// The extents after the `<` of `k < K` or `b... < B`.
  Extents extentsOf(const Syntax& index) const {
    const Syntax& bound = index[1][0];
    Syntax item = bound;
    if (nameOf(index).form == Form::Spread && bound.form == Form::Name) item.form = Form::Spread;
    const bool isList = nameOf(index).form == Form::Spread && (bound.form == Form::List || bound.form == Form::Tuple);
    Extents extents;
    for (const Syntax& each : isList ? std::span(bound.items) : std::span(&std::as_const(item), 1)) {
      const Extents some = statics_.evaluateExtents(each);
      extents.insert(extents.end(), some.begin(), some.end());
    }
    if (nameOf(index).form == Form::Name && extents.size() != 1) {
      throw error(tree_.loc(index), "{}: one index takes one extent, not {}", op_.name, extents.str());
    }
    checkExtents(DType::Bool, extents, tree_.loc(index));
    return extents;
  }

  void bindIndices(te::Exprs& axes, bool fromExtents) {
    const std::span<const Syntax> indices = std::span(op_.body.items).subspan(1);
    std::vector<std::optional<Extents>> extents;
    Extents written;
    size_t counted = 0;
    size_t open = 0;
    for (const Syntax& index : indices) {
      extents.push_back(index.form == Form::Infix ? std::optional(extentsOf(index)) : std::nullopt);
      if (extents.back()) written.insert(written.end(), extents.back()->begin(), extents.back()->end());
      counted += extents.back() ? extents.back()->size() : index.form == Form::Name ? 1 : 0;
      open += index.form == Form::Spread ? 1 : 0;
    }
    if (fromExtents && axes.empty()) axes = te::axes("i", written);
    Extents shape;
    for (const te::Expr& axis : axes) shape.push_back(axis.size());
    if (open > 1) {
      throw error(tree_.loc(op_.body), "{}: nothing says how many indices each ... stands for", op_.name)
          .hint("give their shapes, as in [a... < A, k, b...]");
    }
    if (counted > axes.size() || (open == 0 && counted < axes.size())) {
      throw error(tree_.loc(op_.body), "{}: the compute names {} indices, but the result has the shape {}", op_.name,
                  counted, shape.str());
    }
    size_t next = 0;
    for (size_t i = 0; i < indices.size(); ++i) {
      const size_t width = extents[i] ? extents[i]->size() : indices[i].form == Form::Name ? 1 : axes.size() - counted;
      const Extents part(shape.begin() + next, shape.begin() + next + width);
      if (extents[i] && !statics_.demandEqual(*extents[i], part, indices[i].range)) {
        throw error(tree_.loc(indices[i]), "{}: this runs over {}, but the result has the shape {}", op_.name,
                    extents[i]->str(), shape.str());
      }
      if (const Syntax& name = nameOf(indices[i]); name.form == Form::Name) {
        namedAxes_[axes[next]] = te::axis(std::string(name.text), shape[next]);
      }
      defineIndex(nameOf(indices[i]), te::Exprs(axes.begin() + next, axes.begin() + next + width));
      next += width;
    }
  }

  Scalar evaluate(const Syntax& syntax) {
    const Descent deeper(tree_, syntax);
    return located(syntax, [&] { return evaluateUnlocated(syntax); });
  }

  Scalar evaluateUnlocated(const Syntax& syntax) {
    switch (syntax.form) {
      case Form::Name:
      case Form::Spread: return evaluateName(syntax);
      case Form::Local: return evaluateLocal(syntax);
      case Form::Subscript: return syntax[0].form == Form::Local ? Scalar{load(syntax)} : entryOfList(syntax);
      case Form::Prefix: return prefix(syntax, evaluate(syntax[0]));
      case Form::OpCall: return evaluateCall(syntax);
      case Form::If: return choose(syntax);
      case Form::Reduce: return reduce(syntax);
      case Form::Bind: return scalars_[syntax.binding] = evaluate(syntax.binding->value);
      case Form::Define: define(syntax.text, evaluate(syntax[0])); return {};
      case Form::Block: {
        const size_t outer = names_.size();
        Scalar last;
        for (const Syntax& item : syntax.items) last = evaluate(item);
        forget(outer);
        return last;
      }
      case Form::Infix: {
        Scalar result = evaluate(syntax[0]);
        for (const Syntax& step : std::span(syntax.items).subspan(1)) {
          if ((step.text == "&&" || step.text == "||") && result.known == Attr(step.text == "||")) continue;
          const Range soFar{syntax[0].range.offset, step[0].range.end() - syntax[0].range.offset};
          result = located(step, [&] { return infix(step.text, result, evaluate(step[0]), soFar); });
        }
        return result;
      }
      case Form::Tuple:
      case Form::Field: throw error({}, "a compute works on scalars, and only its result may be a tuple");
      default: break;
    }
    Scalar number{.known = statics_.evaluate(syntax)};
    return syntax.dtype ? Scalar{number.as(*syntax.dtype)} : number;
  }

  Scalar evaluateName(const Syntax& name) const {
    const Named* named = names_.find(name.text);
    if (name.form == Form::Spread) throw error({}, "{}... belongs in a subscript", name.text);
    if (named == nullptr) return {.known = statics_.evaluate(name)};
    if (!named->group) return named->scalar;
    throw error({}, "{} stands for {} indices", name.text, named->group->size())
        .hint(fmt::format("write {0}... for all of them, or {0}[0] for one", name.text));
  }

  Scalar evaluateLocal(const Syntax& local) const {
    if (const auto found = scalars_.find(local.binding); found != scalars_.end()) return found->second;
    const te::Tensor& tensor = tensorOf(local);
    if (tensor.rank() == 0) return {tensor({})};
    throw error({}, "%{} has the shape {}, but a compute works on scalars", local.binding->name, tensor.extents().str())
        .hint(fmt::format("read one element, as in %{}[i]", local.binding->name));
  }

  const te::Tensor& tensorOf(const Syntax& local) const {
    const auto found = tensors_.find(local.binding);
    if (found == tensors_.end()) throw error({}, "%{} is not a tensor here", local.binding->name);
    return found->second;
  }

  te::Expr subscript(const Syntax& item) {
    const bool outer = std::exchange(inSubscript_, true);
    const Scalar index = evaluate(item);
    inSubscript_ = outer;
    return located(item, [&] { return index.as(DType::I64); });
  }

  te::Expr load(const Syntax& syntax) {
    te::Exprs indices;
    for (const Syntax& item : std::span(syntax.items).subspan(1)) {
      if (item.form != Form::Spread) {
        indices.push_back(subscript(item));
        continue;
      }
      const Named* named = names_.find(item.text);
      if (named == nullptr || !named->group) {
        throw error(tree_.loc(item), "{0}: {1} was not declared as {1}...", op_.name, item.text);
      }
      indices.insert(indices.end(), named->group->begin(), named->group->end());
    }
    reads_.emplace_back(tensorOf(syntax[0])(std::move(indices)), &syntax);
    return reads_.back().first;
  }

  /// Whether the call can require that an open `index` stays below `size`.
  bool demandWithin(const te::Expr& index, int64_t size, const Syntax& where) const {
    const std::optional<Extent> largest = index.isOpen() ? te::upperBound(index) : std::nullopt;
    if (!largest || !te::isAtLeast(index, 0)) {
      if (index.isOpen()) throw te::needsFixedExtents(index);
      return false;
    }
    return statics_.demand(Condition::atMost(*largest + 1, size), where.range);
  }

  /// `strides[0]`, `taps[k]` or `b[0]`.
  Scalar entryOfList(const Syntax& syntax) {
    if (syntax.items.size() != 2) throw error({}, "a list takes one index");
    std::vector<Scalar> entries;
    if (const Named* named = syntax[0].form == Form::Name ? names_.find(syntax[0].text) : nullptr;
        named && named->group) {
      for (const te::Expr& axis : *named->group) entries.push_back({axis});
    } else if (const Scalar list = evaluate(syntax[0]); list.known && list.known->is<Attr::List>()) {
      for (const Attr& entry : list.known->list()) entries.push_back({.known = entry});
    } else {
      throw error({}, "{} is neither a tensor nor a list", tree_.text(syntax[0]));
    }
    const auto size = static_cast<int64_t>(entries.size());
    const te::Expr written = subscript(syntax[1]);
    if (!isInteger(written.dtype())) throw error({}, "an index is {}, not an integer", written.dtype());
    const te::Expr index = te::cast(DType::I64, written);
    const te::Interval range = index.bounds();
    if (range.min == range.max && range.min >= -size && range.min < size) return entries[(range.min + size) % size];
    if (size == 0 || (!index.hasLoad() && !range.within(0, size - 1) && !demandWithin(index, size, syntax))) {
      throw error({}, "{} has {} entries, but its index runs from {} to {}", tree_.text(syntax[0]), size, range.min,
                  range.max);
    }
    const DType dtype = commonDType(entries, DType::F64);
    te::Exprs values;
    for (const Scalar& entry : entries) values.push_back(as(entry, dtype));
    return {.expr = pick(values, index), .flexible = entries[0].isLoose() && dtype != DType::Bool};
  }

  /// The dtype that loose operands take: that of the others, or else `real` or int64.
  DType commonDType(std::span<const Scalar> operands, DType real) const {
    std::optional<DType> loose;
    for (const Scalar& operand : operands) {
      const DType dtype = operand.dtype(real);
      if (!operand.isLoose() && dtype != DType::Bool) return dtype;
      loose = std::max(loose.value_or(dtype), isInteger(dtype) ? DType::I64 : dtype);
    }
    return loose.value_or(real);
  }

  /// Indices are 64-bit, and so are the integers that meet them.
  static void widen(std::span<Scalar> operands, bool always) {
    const auto isIndex = [](const Scalar& operand) { return operand.isIndex(); };
    if (!always && std::none_of(operands.begin(), operands.end(), isIndex)) return;
    for (Scalar& operand : operands) {
      if (!operand.isLoose() && isInteger(operand.expr.dtype())) operand.expr = te::cast(DType::I64, operand.expr);
    }
  }

  /// Two operands in one dtype.
  std::pair<te::Expr, te::Expr> unify(const Scalar& a, const Scalar& b, std::string_view what, DType real) const {
    Scalar both[] = {a, b};
    widen(both, inSubscript_);
    const DType dtype = commonDType(both, real);
    const bool hasIndex = a.isIndex() || b.isIndex();
    const auto mismatch = [&] {
      return error({}, "the operands of {} are {} and {}", what, a.dtype(real_), b.dtype(real_))
          .hint(hasIndex ? "an index is int64; convert it with cast(i, dtype=T)" : "convert one with cast(v, dtype=T)");
    };
    for (const Scalar& side : both) {
      if (hasIndex && side.known && side.known->is<double>() && !representable(*side.known, dtype)) throw mismatch();
    }
    std::pair sides(as(both[0], dtype), as(both[1], dtype));
    if (sides.first.dtype() != sides.second.dtype()) throw mismatch();
    return sides;
  }

  Scalar prefix(const Syntax& syntax, const Scalar& operand) const {
    if (operand.known) {
      if (auto folded = statics_.fold(syntax.text, {&*operand.known, 1}, syntax.range))
        return {.known = std::move(folded)};
    }
    const te::Expr value = operand.as(commonDType({&operand, 1}, real_));
    if (syntax.text == "-") return {.expr = -value, .flexible = operand.isLoose()};
    if (value.dtype() != DType::Bool) throw error({}, "! takes a bool, not {}", value.dtype());
    return {!value};
  }

  Scalar infix(std::string_view symbol, const Scalar& left, const Scalar& right, Range where) const {
    if (left.known && right.known) {
      if (auto folded = statics_.fold(symbol, std::vector{*left.known, *right.known}, where))
        return {.known = std::move(folded)};
    }
    // With fixed extents this would have been folded, in float64.
    const bool isPending = left.isNumber() && right.isNumber() && (left.isOpen() || right.isOpen());
    const auto [a, b] = unify(left, right, symbol, isPending ? DType::F64 : real_);
    if (symbol == "&&" || symbol == "||") {
      if (a.dtype() != DType::Bool) throw error({}, "{} takes bools, not {}", symbol, a.dtype());
      // In `i > 0 && %x[i - 1] > 0f` the left side guards the read.
      const bool guards = !a.hasLoad() && b.hasLoad();
      const te::Expr decided = te::integer(DType::Bool, symbol == "||" ? 1 : 0);
      if (symbol == "&&") return {a && (guards ? te::select(a, b, decided) : b)};
      return {a || (guards ? te::select(a, decided, b) : b)};
    }
    const bool flexible = left.isLoose() && right.isLoose();
    if (symbol == "/" && !flexible && a.dtype() == DType::I64 && !a.hasLoad() && !b.hasLoad() &&
        !(a.freeAxes().empty() && b.freeAxes().empty())) {
      throw error({}, "/ on an index would hide how it rounds; use floor_divide")
          .hint("floor_divide(a, b) and floor_mod(a, b) round down");
    }
    static constexpr std::pair<std::string_view, te::Op> kOps[] = {
        {"+", te::Op::Add}, {"-", te::Op::Sub}, {"*", te::Op::Mul},        {"/", te::Op::Div},
        {"==", te::Op::Eq}, {"!=", te::Op::Ne}, {"<", te::Op::Lt},         {"<=", te::Op::Le},
        {">", te::Op::Lt},  {">=", te::Op::Le}, {"<<", te::Op::ShiftLeft}, {">>", te::Op::ShiftRight},
        {"&", te::Op::And}, {"|", te::Op::Or},  {"^", te::Op::Xor}};
    const te::Op op =
        std::find_if(std::begin(kOps), std::end(kOps), [&](auto& e) { return e.first == symbol; })->second;
    if (symbol == "^" && isFloat(a.dtype()))
      throw error({}, "^ takes integers, not {}", a.dtype()).hint(std::string(kPowerHint));
    return {.expr = symbol == ">" || symbol == ">=" ? te::apply(op, b, a) : te::apply(op, a, b),
            .flexible = flexible && op < te::Op::Eq && a.dtype() != DType::Bool};
  }

  /// `where(c, a, b)` or an `if`. With a known condition the other side is not even evaluated.
  Scalar choose(const Syntax& syntax) {
    const Scalar condition = evaluate(syntax[0]);
    if (condition.known && condition.known->is<bool>()) return evaluate(syntax[condition.known->flag() ? 1 : 2]);
    const Scalar then = evaluate(syntax[1]);
    const Scalar otherwise = evaluate(syntax[2]);
    const auto [a, b] = unify(then, otherwise, "where", DType::F64);
    const bool flexible = then.isLoose() && otherwise.isLoose() && a.dtype() != DType::Bool;
    return {.expr = te::select(condition.as(DType::Bool), a, b), .flexible = flexible};
  }

  Scalar evaluateCall(const Syntax& call) {
    const std::vector<OpRef> overloads = scope_.find(call.text);
    const bool builtin = overloads.empty() || overloads.front()->builtin;
    if (builtin && withoutBuiltinPrefix(call.text) == "where") return choose(call);
    if (call.text == "const") throw error({}, "const(...) is a tensor; bind it before the compute");

    std::vector<Scalar> operands;
    std::vector<Attr> known;
    for (const Syntax& item : call.items) {
      if (item.form == Form::Attribute) continue;
      operands.push_back(evaluate(item));
      if (operands.back().known) known.push_back(*operands.back().known);
    }
    if (builtin && known.size() == operands.size()) {
      if (auto folded = statics_.fold(call.text, known, call.range)) return {.known = std::move(folded)};
    }
    if (overloads.empty()) throw error({}, "{} takes {}", call.text, staticFunctionOperands(call.text).value_or(""));
    if (builtin) widen(operands, false);
    const DType common = builtin && !operands.empty() ? commonDType(operands, real_) : real_;
    for (Scalar& operand : operands) {
      if (operand.known && operand.known->is<Extent>()) {
        operand = {.expr = as(operand, isInteger(common) ? common : operand.dtype(real_)), .flexible = true};
      } else if (operand.flexible) {
        operand.expr = operand.as(operand.dtype(real_));
      }
    }
    return callOnScalars(scope_, overloads, operands, statics_.evaluateAttrs(call), real_, tree_.loc(call));
  }

  Scalar reduce(const Syntax& syntax) {
    const size_t outer = names_.size();
    te::Exprs axes;
    te::Exprs guards;
    for (const Syntax& index : std::span(syntax.items).subspan(1)) {
      const std::string name(nameOf(index).text);
      const te::Exprs more = nameOf(index).form == Form::Spread ? te::axes(name, extentsOf(index))
                                                                : te::Exprs(1, reducedAxis(name, index[1][0], guards));
      axes.insert(axes.end(), more.begin(), more.end());
      defineIndex(nameOf(index), more);
    }
    double terms = 1;
    for (const te::Expr& axis : axes) terms *= static_cast<double>(std::max<int64_t>(axis.size().min(), 1));
    if (terms > kMaxTerms) throw error({}, "this reduction has {:g} terms, past the limit of {}", terms, kMaxTerms);
    const bool wasInSubscript = std::exchange(inSubscript_, false);
    const Scalar term = evaluate(syntax[0]);
    inSubscript_ = wasInSubscript;
    forget(outer);

    using te::Op;
    if (syntax.text.starts_with("arg")) {
      const Op extreme = syntax.text == "argmax" ? Op::Max : Op::Min;
      return {te::argExtreme(extreme, axes, term.as(term.dtype(real_)), guards)};
    }
    const Op combiner = syntax.text == "sum"    ? Op::Add
                        : syntax.text == "prod" ? Op::Mul
                        : syntax.text == "max"  ? Op::Max
                                                : Op::Min;
    te::Expr body = term.as(term.dtype(real_));
    if (body.dtype() == DType::Bool && combiner <= Op::Mul) {
      throw error({}, "{} is not defined on bool", syntax.text).hint("to count, use where(c, 1, 0) or a cast");
    }
    for (const te::Expr& guard : guards) body = te::select(guard, body, te::identity(combiner, body.dtype()));
    return {.expr = te::reduce(combiner, axes, body), .flexible = term.isLoose() && body.dtype() != DType::Bool};
  }

  /// An extent that depends on other indices, as in `k < i + 1`, becomes its largest value and a guard.
  te::Expr reducedAxis(const std::string& name, const Syntax& bound, te::Exprs& guards) {
    const te::Expr written = subscript(bound);
    if (!isInteger(written.dtype())) throw error({}, "the extent of {} is {}, not an integer", name, written.dtype());
    const te::Expr extent = te::cast(DType::I64, written);
    const te::Interval range = extent.bounds();
    if (const std::optional<Extent> whole = extent.isOpen() ? te::asExtent(extent) : std::nullopt)
      return te::axis(name, maximum(*whole, 0));
    if (const std::optional<Extent> largest = extent.isOpen() ? te::upperBound(extent) : std::nullopt;
        largest && (largest->isOpen() || largest->value() < INT32_MAX)) {
      te::Expr axis = te::axis(name, maximum(*largest, 0));
      guards.push_back(axis < extent);
      return axis;
    }
    if (extent.isOpen() && range.max >= INT32_MAX) throw te::needsFixedExtents(extent);
    if (range.max >= INT32_MAX && extent.hasLoad()) {
      throw error({}, "the extent of {} depends on data and has no bound", name).hint("write minimum(n, N)");
    }
    te::Expr axis = te::axis(name, std::max<int64_t>(range.max, 0));
    if (range.min != range.max) guards.push_back(axis < extent);
    return axis;
  }

  const OpSyntax& op_;
  const OpScope& scope_;
  const SyntaxTree& tree_;
  Statics& statics_;
  DType real_ = DType::F32;
  bool inSubscript_ = false;
  std::unordered_map<const Binding*, te::Tensor> tensors_;
  std::unordered_map<const Binding*, Scalar> scalars_;
  NameStack<Named> names_;
  /// The result's axes under the names that the text gives them, for messages.
  te::ExprMap<te::Expr> namedAxes_;
  std::vector<Read> reads_;
};

}  // namespace

te::Expr readCompute(const Definition& definition, Statics& statics, std::span<const te::Tensor> inputs,
                     te::Exprs& index, std::optional<DType> dtype) {
  const OpenDefinition open(definition.tree->loc(definition.syntax->range));
  return ComputeReader(definition, statics, inputs).read(index, dtype);
}

}  // namespace irc::text
