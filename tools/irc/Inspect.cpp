// The commands that print: check, opt, grad, emit, explain, view and ops.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "Workbench.h"
#include "codegen/Target.h"
#include "driver/Timed.h"
#include "inspect/Text.h"
#include "irc/grad/Gradient.h"
#include "irc/inspect/View.h"
#include "irc/text/Printer.h"
#include "ops/Reference.h"
#include "schedule/RunSteps.h"
#include "support/Files.h"

namespace irc::cli {
namespace {

void output(const Settings& settings, const std::string& text) {
  if (settings.output.empty()) return print(takesColour(stdout) ? inspect::highlight(text) : text);
  writeFile(settings.output, text);
}

void outputModule(const Settings& settings, const Module& module) {
  const bool terminal = settings.output.empty() && isatty(STDOUT_FILENO) != 0;
  output(settings, printRelay(module, {.types = settings.types, .summarise = settings.summarise || terminal}));
}

std::string reference(const OpDef& op) {
  std::string text = signatureOf(op) + '\n';
  if (!op.summary.empty()) text += fmt::format("  {}\n", op.summary);
  const std::string_view body = op.compute  ? "a tensor expression"
                                : op.expand ? "an expansion into other operators"
                                            : "external code";
  text += fmt::format("  {} {}.\n",
                      op.builtin ? "Built in, as"
                      : op.loc   ? "Defined at " + op.loc.str() + " as"
                                 : "Defined in a plug-in, as",
                      body);
  return op.text.empty() ? text : fmt::format("{}\n{}\n", text, op.text);
}

/// A line for each operator with `part` in its name.
std::string operatorList(const Registry& registry, const std::string& part) {
  std::vector<std::string> names = registry.names();
  std::erase_if(names, [&](const std::string& name) { return name.find(part) == std::string::npos; });
  if (names.empty()) throw registry.unknown(part, {});
  size_t width = 0;
  for (const std::string& name : names) width = std::max(width, name.size());
  std::string text;
  for (const std::string& name : names) {
    const std::string& summary = registry.find(name).front()->summary;
    text += fmt::format("{:{}}  {}\n", name, width, summary.substr(0, summary.find('\n')));
  }
  return text;
}

/// An explanation in JSON, with the reasons why the model is compiled for each value of some extents.
std::string withReasons(const std::string& explanation, const std::vector<Note>& reasons) {
  using Json = nlohmann::ordered_json;
  Json all = Json::parse(explanation);
  Json& list = all["specialises"] = Json::array();
  for (const auto& [loc, message] : reasons) {
    list.push_back({{"source", loc ? loc.source->name : ""}, {"line", loc.line()}, {"message", message}});
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string pictureOf(const Settings& settings, const Workbench& workbench, const Inputs& inputs,
                      const Module& module) {
  constexpr double kProfiledSeconds = 0.2;
  const Observer& observer = workbench.compiler().observer();
  const inspect::Compilation compilation(workbench.compiler(), module);
  const Machine& target = compilation.target();
  if (!compilation.isLowered()) printNote({{}, "only the graph is shown: the data of some constants is missing"});

  const bool isPage = settings.output.ends_with(".html");
  inspect::Profile profile;
  if (compilation.isLowered() && settings.profile.value_or(isPage && codegen::hostRuns(target))) {
    const std::vector<Tensor> arguments = workbench.arguments(module, inputs, true);
    const Executable model = timed(observer, "codegen", [&] {
      return Executable::compile(compilation.program(), Signature::of(compilation.finalGraph()), target)
          .specialise(arguments);
    });
    profile =
        timed(observer, "profile", [&] { return inspect::profileKernels(model, target, arguments, kProfiledSeconds); });
  }
  return timed(observer, "draw", [&] {
    if (isPage) return inspect::viewHtml(compilation, settings.file, profile);
    return settings.output.ends_with(".svg") ? inspect::viewSvg(compilation, profile)
                                             : inspect::viewDot(compilation, profile);
  });
}

}  // namespace

int check(const Settings& settings) {
  const Workbench workbench(settings);
  const Inputs inputs = workbench.readInputs();
  const Module module = workbench.load(inputs);
  if (module.functions.empty() && module.rules.empty() && module.registry->userOps().empty()) {
    throw error({}, "the file defines nothing");
  }
  if (!inputs.tensors().empty()) inputs.checkTypes(*workbench.compiler().entry(module));
  // Rewrites that never end show only when they are applied.
  const std::string rewrite[] = {"rewrite"};
  if (!module.rules.empty()) workbench.compiler().runPasses(module, rewrite);
  return kSuccess;
}

int opt(const Settings& settings) {
  const Workbench workbench(settings);
  const Compiler& compiler = workbench.compiler();
  if (hasExtension(settings.file, ".stages")) {
    output(settings, schedule::runSteps(readSource(settings.file), settings.passes, compiler.lowerOptions()));
  } else {
    outputModule(settings, compiler.runPasses(workbench.load(workbench.readInputs()), settings.passes));
  }
  return kSuccess;
}

int grad(const Settings& settings) {
  const Workbench workbench(settings);
  const Compiler& compiler = workbench.compiler();
  Module module = workbench.load(workbench.readInputs());
  // Rewrites are part of what a model means.
  const std::string rewrite[] = {"rewrite"};
  if (!module.rules.empty()) module = compiler.runPasses(std::move(module), rewrite);
  std::vector<Note> notes;
  try {
    outputModule(settings, gradient(module, settings.wrt, {settings.compiler.entry, &notes}));
  } catch (const OpenExtent& open) {
    throw NeedsFixedExtent(open);
  }
  std::ranges::for_each(notes, printNote);
  return kSuccess;
}

int emit(const Settings& settings) {
  const std::map<std::string, Stage> stages = {
      {"te", Stage::Te}, {"loops", Stage::Loops}, {"llvm", Stage::Llvm}, {"asm", Stage::Asm}};
  const Workbench workbench(settings);
  Module module = workbench.load(workbench.readInputs());
  if (settings.stage == "graph") {
    outputModule(settings, workbench.compiler().optimise(std::move(module)));
  } else {
    output(settings, workbench.compiler().emit(std::move(module), stages.at(settings.stage)));
  }
  return kSuccess;
}

int explain(const Settings& settings) {
  const Workbench workbench(settings);
  const Compiler& compiler = workbench.compiler();
  std::vector<Note> reasons;
  const auto explainModule = [&](Module module) {
    const inspect::Compilation compilation(compiler, compiler.settleExtents(std::move(module)));
    if (settings.json) {
      print(withReasons(inspect::explanationJson(compilation), reasons));
      return kSuccess;
    }
    for (const Note& reason : reasons) print(reason.render(takesColour(stdout)) + "\n");
    print(inspect::explanation(compilation, takesColour(stdout)));
    return kSuccess;
  };
  return workbench.specialising(workbench.readInputs(), explainModule,
                                [&](const Note& why) { reasons.push_back(why); });
}

int view(const Settings& settings) {
  const Workbench workbench(settings);
  const Inputs inputs = workbench.readInputs();
  return workbench.specialising(inputs, [&](Module module) {
    output(settings, pictureOf(settings, workbench, inputs, workbench.compiler().settleExtents(std::move(module))));
    return kSuccess;
  });
}

int ops(const Settings& settings) {
  const Workbench workbench(settings);
  const Registry& registry = *workbench.compiler().registry();
  std::vector<std::string> pages;
  for (const OpRef& op : registry.find(settings.opName)) {
    pages.push_back(settings.markdown ? operatorReference(*op) : reference(*op));
  }
  if (settings.markdown && settings.opName.empty()) pages.push_back(operatorReference(registry));
  print(pages.empty() ? operatorList(registry, settings.opName) : fmt::format("{}", fmt::join(pages, "\n")));
  return kSuccess;
}

}  // namespace irc::cli
