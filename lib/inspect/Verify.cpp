#include "irc/inspect/Verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "Course.h"
#include "Graphs.h"
#include "Trace.h"
#include "codegen/Target.h"
#include "driver/Timed.h"
#include "ir/SetExtents.h"
#include "irc/inspect/Compilation.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Rule.h"

namespace irc::inspect {
namespace {

/// A reproducer that needs a longer chain of nodes than this is the whole model.
constexpr int kDeepestExcerpt = 16;

/// `fn` with all calls inlined, or all but those of fused functions, composites and regions.
FunctionRef inlined(const FunctionRef& fn, bool all) {
  const auto inlineCall = [all](Builder& builder, const Node& node, Value) -> std::optional<Value> {
    if (node.kind != NodeKind::Call || (!all && !node.callee->attrs().empty())) return std::nullopt;
    return builder.inlineCall(*node.callee, node.operands);
  };
  const auto inlineCalls = [&](const FunctionRef& each) { return rewrite(*each, inlineCall); };
  return mapFunctions({fn->registry(), {fn}}, inlineCalls).functions.front();
}

/// `fn`, returning a tuple of its result and `values`.
FunctionRef returning(const Function& fn, Values values) {
  Builder builder(fn.registry(), fn.name(), fn.attrs(), fn.loc());
  for (const Node& node : fn.nodes()) builder.append(node);
  values.insert(values.begin(), fn.result());
  builder.setLoc(fn.loc());
  return builder.finish(builder.tuple(std::move(values)));
}

Module moduleLike(const Module& model, const Compiler& compiler, const FunctionRef& entry) {
  return {model.registry, compiler.moduleOf(entry).functions, model.rules};
}

bool sameParameters(const Function& a, const Function& b) {
  return std::equal(a.params().begin(), a.params().end(), b.params().begin(), b.params().end(),
                    [&](Value x, Value y) { return a[x].type == b[y].type; });
}

bool computes(const Node& node) { return node.callee || !operatorName(node).empty(); }

/// Whether `node` calls a function that a back end may have taken.
bool isRegion(const Node& node) { return node.kind == NodeKind::Call && !node.callee->attrs().find("Primitive"); }

std::string valueName(const Node& node) {
  const std::string what = node.op ? "the " + node.op->name : "the value";
  return node.name.empty() ? what : fmt::format("{} %{}", what, node.name);
}

struct NanCount {
  int64_t nans = 0;
  int64_t values = 0;

  bool isAll() const { return nans > 0 && nans == values; }
};

NanCount countNans(const Tensors& tensors) {
  NanCount count;
  for (const Tensor& tensor : tensors) {
    count.values += tensor.size();
    if (!isFloat(tensor.dtype())) continue;
    for (int64_t i = 0, size = tensor.size(); i < size; ++i) count.nans += std::isnan(tensor.real(i)) ? 1 : 0;
  }
  return count;
}

/// Follows the NaN in `value` back to a node that has none among its operands.
Note originOfNan(const Trace& trace, Value value) {
  const auto hasNan = [&](Value each) { return countNans(trace.values[each.id]).nans > 0; };
  while (true) {
    const Node& node = (*trace.fn)[value];
    const auto operand = std::ranges::find_if(node.operands, hasNan);
    if (operand == node.operands.end()) return {node.loc, "the NaN starts at " + valueName(node)};
    value = *operand;
  }
}

std::vector<Note> blindSpotsOf(const Trace& trace) {
  const Function& fn = *trace.fn;
  if (const NanCount count = countNans(trace.result()); count.nans > 0) {
    return {{fn.loc(), fmt::format("{} of the {} output values are NaN", count.nans, count.values)},
            originOfNan(trace, fn.result())};
  }
  // An argmax or a quantizer may have made ordinary numbers of it.
  for (Value value{0}; value.id < trace.values.size(); ++value.id) {
    if (!computes(fn[value]) || !countNans(trace.values[value.id]).isAll()) continue;
    return {{fn[value].loc, fmt::format("{} is all NaN, so what follows it is hardly checked", valueName(fn[value]))},
            originOfNan(trace, value)};
  }
  return {};
}

struct Scope {
  /// Whether to go on to the compiled model after the passes.
  bool code = true;
  bool shrinks = true;
};

class Verifier {
 public:
  Verifier(const Compiler& compiler, std::shared_ptr<CachingInterpreter> interpreter, Scope scope)
      : compiler_(compiler), options_(compiler.lowerOptions()), interpreter_(std::move(interpreter)), scope_(scope) {}

  Verdict run(Module module, std::span<const Tensor> inputs) {
    inputs_.assign(inputs.begin(), inputs.end());
    history_ = History::record(compiler_, std::move(module));
    const std::vector<History::Step>& steps = history_.steps;
    const Observer& observer = compiler_.observer();
    Trace trace =
        timed(observer, "interpret", [&] { return traceOf(forThisCall(steps[0].entry), inputs_, *interpreter_); });
    if (scope_.code) {
      verdict_.blindSpots = blindSpotsOf(trace);
      verdict_.inconclusive = countNans(trace.result()).isAll();
    }
    for (size_t i = 1; i < steps.size(); ++i, ++verdict_.passes) {
      if (steps[i].entry == steps[i - 1].entry) continue;
      verdict_.fault =
          timed(observer, "verify " + steps[i].name, [&] { return checkPass(trace, steps[i - 1], steps[i]); });
      if (verdict_.fault) return std::move(verdict_);
    }
    if (!scope_.code) return std::move(verdict_);
    const Tensors interpreted = std::exchange(trace, {}).result();
    verdict_.fault = timed(observer, "verify kernels", [&] { return checkCode(steps.back(), interpreted); });
    if (verdict_.fault) verdict_.outputs.clear();
    return std::move(verdict_);
  }

 private:
  FunctionRef forThisCall(const FunctionRef& fn) const { return settled(inlined(fn, true), inputs_); }

  std::optional<Fault> checkPass(Trace& trace, const History::Step& before, const History::Step& after) {
    if (!sameParameters(*before.entry, *after.entry)) {
      return faultIn(before, error(before.entry->loc(), "the pass '{}' changes the model's inputs", after.name));
    }
    const Latitude latitude{.anyRounding = true, .integerSteps = after.name == "fake-quant-to-integer" ? 1 : 0};
    const std::vector<Divergence> suspects = followChange(trace, forThisCall(after.entry), latitude, interpreter_);
    if (suspects.empty()) return std::nullopt;

    const auto concerns = [&](const Remark& remark, const Divergence& suspect) {
      return remark.topic == after.name && keyOf(remark.loc) == keyOf((*trace.fn)[suspect.value].loc);
    };
    const auto wasTouched = [&](const Divergence& suspect) {
      return std::any_of(history_.remarks.begin(), history_.remarks.end(),
                         [&](const Remark& remark) { return concerns(remark, suspect); });
    };
    auto lost = std::find_if(suspects.begin(), suspects.end(), wasTouched);
    if (lost == suspects.end()) lost = suspects.begin();
    const Node& node = (*trace.fn)[lost->value];
    std::string culprit = fmt::format("the pass '{}'", after.name);
    std::vector<Note> notes;
    for (const Remark& remark : history_.remarks) {
      if (!concerns(remark, *lost)) continue;
      const auto rule = std::find_if(before.module.rules.begin(), before.module.rules.end(), [&](const RuleRef& each) {
        return remark.message == "applied rewrite " + each->name;
      });
      if (rule == before.module.rules.end()) {
        notes.push_back({{}, remark.message});
        continue;
      }
      if (!culprit.starts_with("the rewrite")) culprit = fmt::format("the rewrite {}, in {},", (*rule)->name, culprit);
      notes.push_back({(*rule)->loc, fmt::format("the rewrite {} was applied there", (*rule)->name)});
    }
    const Error failure(
        {node.loc, fmt::format("{} changes {}: {}", culprit, valueName(node), lost->difference), {}, notes});
    return shrunk(faultIn(before, failure), trace, lost->value);
  }

  Latitude latitudeOfCode(bool external) const {
    return {.anyRounding = external, .bfloat16 = options_.bfloat16 && options_.target.dotBfloats};
  }

  /// Kernels are checked where they stand, since their layouts and integer arithmetic depend on their neighbours: the
  /// model is compiled to return every value too, and each is judged by the values that its kernel really got.
  std::optional<Fault> checkCode(const History::Step& step, const Tensors& interpreted) {
    const Executable model = Executable::compile(*step.entry, options_);
    verdict_.outputs = model.run(inputs_);

    const Trace trace = compiledTrace(inlined(step.entry, false));
    for (Value value{0}; value.id < trace.values.size(); ++value.id) {
      const Node& node = (*trace.fn)[value];
      const auto hasRun = [&](Value each) {
        return trace.values[each.id].size() == (*trace.fn)[each].type.leaves().size();
      };
      if (!computes(node) || !hasRun(value) || !std::ranges::all_of(node.operands, hasRun)) continue;
      Excerpt kernel = trace.excerpt(value, [](Value, int) { return true; });
      Oracle oracle(*kernel.fn, std::move(kernel.inputs), latitudeOfCode(isRegion(node)), interpreter_);
      if (const std::optional<std::string> difference = oracle.judge(trace.values[value.id])) {
        const std::vector<LaunchProfile> launches = model.profile(inputs_, verdict_.outputs);
        const Error failure = error(node.loc, "{} is wrong: {}", codeName(node, launches), *difference);
        return shrunk(faultIn(step, failure), trace, value);
      }
      ++verdict_.kernels;
    }

    if (!plainDifference(verdict_.outputs, trace.result()) || !plainDifference(verdict_.outputs, interpreted)) {
      return std::nullopt;
    }
    const std::optional<std::string> difference =
        Oracle(*step.entry, inputs_, latitudeOfCode(true), interpreter_).judge(verdict_.outputs);
    if (!difference) return std::nullopt;
    return faultIn(step, error(step.entry->loc(), "the compiled model is wrong: {}", *difference)
                             .note({}, "each kernel is right once the model also returns the values between them"));
  }

  Trace compiledTrace(const FunctionRef& fn) const {
    const Course course(*fn, inputs_);
    Values computed;
    for (Value value{0}; value.id < fn->nodes().size(); ++value.id) {
      if (computes((*fn)[value]) && course.runs[value.id]) computed.push_back(value);
    }
    const schedule::LowerOptions quiet{options_.target, options_.bfloat16, options_.external};
    const Tensors outputs = Executable::compile(*returning(*fn, computed), quiet).run(inputs_);
    auto next = outputs.begin() + std::ssize(fn->resultType().leaves());
    ExtentValues extents = extentsOfInputs(*fn, inputs_);
    const auto step = [&](Value value, const Tensors& operands) {
      const Node& node = (*fn)[value];
      if (!course.runs[value.id]) return Tensors();
      if (!computes(node)) return interpreter_->evaluate(*fn, value, operands);
      // Rounding may give the compiled model another count than the interpreter's.
      if (!extentsSetBy(node).empty()) evaluate(node, fn->nodes(), fn->registry(), operands, extents);
      const auto first = std::exchange(next, next + std::ssize(node.type.leaves()));
      return Tensors(first, next);
    };
    std::vector<Tensors> values = valuesOf(*fn, inputs_, step);
    return {fn, std::move(values), std::vector<double>(fn->nodes().size()), std::move(extents)};
  }

  /// Such as "the kernel conv2d_relu (nn.conv2d, nn.relu)".
  static std::string codeName(const Node& node, const std::vector<LaunchProfile>& launches) {
    std::set<PlaceKey> places{keyOf(node.loc)};
    std::vector<std::string> operators;
    const auto add = [&](const Node& each) {
      if (operatorName(each).empty()) return;
      places.insert(keyOf(each.loc));
      addOnce(operators, operatorName(each));
    };
    add(node);
    if (node.callee) forEachNode(*node.callee, add);
    std::vector<std::string> kernels;
    bool external = false;
    for (const LaunchProfile& launch : launches) {
      const auto isHere = [&](const loop::Origin& origin) { return places.contains(keyOf(origin.loc)); };
      if (std::none_of(launch.origins.begin(), launch.origins.end(), isHere)) continue;
      addOnce(kernels, launch.name);
      external = external || launch.schedule == "external";
    }
    const std::string what = external && isRegion(node) ? "the back end's code for @" + node.callee->name()
                             : kernels.empty()          ? "the code"
                                                        : fmt::format("the kernel {}", fmt::join(kernels, " or "));
    return fmt::format("{} ({})", what, fmt::join(operators, ", "));
  }

  static NamedTensors byName(const Function& fn, const Tensors& inputs) {
    NamedTensors named;
    auto input = inputs.begin();
    for (const TensorSpec& spec : Signature::of(fn).inputs) named.emplace(spec.name, *input++);
    return named;
  }

  Fault faultIn(const History::Step& step, const Error& failure) const {
    return {failure.diagnostic(), moduleLike(step.module, compiler_, step.entry), byName(*step.entry, inputs_)};
  }

  /// Takes in ever more of what `root` is computed from, until that much fails on its own.
  Fault shrunk(Fault fault, const Trace& trace, Value root) const {
    Compiler quiet = compiler_;
    quiet.observer() = {};
    for (int most = 1; scope_.shrinks && most <= kDeepestExcerpt; most *= 2) {
      // The side of an `if` that was not taken has no values.
      const auto endsAt = [&](Value value, int depth) {
        return depth >= most || (*trace.fn)[value].kind == NodeKind::If;
      };
      const Excerpt part = trace.excerpt(root, endsAt);
      Module module = moduleLike(fault.module, compiler_, part.fn);
      try {
        if (!Verifier(quiet, interpreter_, {.code = scope_.code, .shrinks = false}).run(module, part.inputs).fault)
          continue;
      } catch (const Error&) {
        continue;  // A user's pass may need more of the model than this.
      }
      return {std::move(fault.diagnostic), std::move(module), byName(*part.fn, part.inputs)};
    }
    return fault;
  }

  const Compiler& compiler_;
  schedule::LowerOptions options_;
  std::shared_ptr<CachingInterpreter> interpreter_;
  Scope scope_;
  Tensors inputs_;
  History history_;
  Verdict verdict_;
};

/// Of two values with one name, the later one.
std::map<std::string, Value> namedValues(const Function& fn) {
  std::map<std::string, Value> named;
  for (Value value{0}; value.id < fn.nodes().size(); ++value.id) {
    if (!fn[value].name.empty()) named[fn[value].name] = value;
  }
  return named;
}

Verdict verifyWithin(Scope scope, const Compiler& compiler, Module module, std::span<const Tensor> inputs) {
  const FunctionRef entry = compiler.entry(module);
  const std::vector<TensorSpec> specs = Signature::of(*entry).inputs;
  const ExtentValues extents = extentsOfInputs(*entry, inputs);
  const auto fits = [&](const TensorSpec& spec, const Tensor& input) {
    return spec.type.with(extents) == Type::of(input);
  };
  if (!std::equal(specs.begin(), specs.end(), inputs.begin(), inputs.end(), fits)) {
    throw error(entry->loc(), "the {} tensors given are not of the types of the model's {} inputs", inputs.size(),
                specs.size());
  }
  const Machine target = compiler.lowerOptions().target;
  if (scope.code) codegen::requireHostRuns(target);
  return Verifier(compiler, std::make_shared<CachingInterpreter>(target.threads), scope).run(std::move(module), inputs);
}

}  // namespace

Verdict verifyModel(const Compiler& compiler, Module module, std::span<const Tensor> inputs) {
  return verifyWithin({}, compiler, std::move(module), inputs);
}

std::optional<Fault> verifyPasses(const Compiler& compiler, Module module, std::span<const Tensor> inputs) {
  return verifyWithin({.code = false}, compiler, std::move(module), inputs).fault;
}

Module withTaps(const Compiler& compiler, const Module& module, std::span<const std::string> names) {
  FunctionRef fn = compiler.entry(module);
  std::map<std::string, Value> named = namedValues(*fn);
  if (!std::all_of(names.begin(), names.end(), [&](const std::string& name) { return named.contains(name); })) {
    fn = inlined(fn, true);
    named = namedValues(*fn);
  }
  Values taps;
  for (const std::string& name : names) {
    if (const auto found = named.find(name); found != named.end()) {
      taps.push_back(found->second);
      continue;
    }
    std::vector<std::string> known;
    for (const auto& entry : named) known.push_back(entry.first);
    const std::optional<std::string> nearest = nearestName(name, known);
    throw error({}, "no value that the model's results depend on is named '{}'", name)
        .hint(nearest ? fmt::format("did you mean '{}'?", *nearest) : "name it as in the file, or as its ONNX tensor");
  }
  return moduleLike(module, compiler, returning(*fn, std::move(taps)));
}

}  // namespace irc::inspect
