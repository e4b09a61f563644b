#include "Print.h"
#include "target/Intrinsics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <map>

#include "te/Print.h"

namespace irc::loop {
namespace {

std::string typeText(Type type) {
  return type.lanes == 1 ? std::string(dtypeName(type.dtype)) : fmt::format("{}x{}", type.dtype, type.lanes);
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), texts_(kernel.instrs.size()), uses_(kernel.instrs.size()) {
    count(kernel.body);
  }

  std::string run() {
    std::vector<std::string> params;
    for (const Kernel::Param& param : kernel_.params) params.push_back((param.written ? "out " : "") + param.name);
    out_ = fmt::format("kernel {}({}) tasks={} scratch={} {{\n", kernel_.name, fmt::join(params, ", "), kernel_.tasks,
                       kernel_.scratchBytes);
    block(kernel_.body, "  ");
    return out_ + "}\n";
  }

 private:
  struct Uses {
    int count = 0;
    const Block* home = nullptr;
    bool elsewhere = false;
  };

  void count(const Block& block) {
    for (const Id id : block) {
      const Instr& instr = kernel_.instrs[id];
      uses_[id].home = &block;
      for (const Id arg : instr.args) {
        ++uses_[arg].count;
        uses_[arg].elsewhere |= uses_[arg].home != &block;
      }
      count(instr.body);
      count(instr.otherwise);
    }
  }

  std::string fresh(const std::string& name) {
    const int earlier = taken_[name]++;
    return earlier == 0 && name != "acc" && name.size() > 1 ? name : fmt::format("{}{}", name, earlier);
  }

  std::string arg(const Instr& instr, size_t i) const { return texts_[instr.args[i]]; }

  std::string args(const Instr& instr, size_t first = 0) const {
    std::vector<std::string> all;
    for (size_t i = first; i < instr.args.size(); ++i) all.push_back(bare(arg(instr, i)));
    return fmt::format("{}", fmt::join(all, ", "));
  }

  static std::string bare(const std::string& text) {
    return text.starts_with('(') ? text.substr(1, text.size() - 2) : text;
  }

  /// Offsets are in bytes.
  std::string address(const Instr& instr) const {
    const std::string& name = instr.buffer == kScratch ? "scratch" : kernel_.params[instr.buffer].name;
    const std::string part = instr.active < instr.type.lanes ? fmt::format(", first {}", instr.active) : "";
    return fmt::format("{}[{}: {}{}]", name, bare(arg(instr, 0)), typeText(instr.type), part);
  }

  std::string applied(const Instr& instr) const {
    if (instr.op == te::Op::Cast) return fmt::format("{}({})", typeText(instr.type), args(instr));
    const std::string_view symbol = te::opSymbol(instr.op);
    const bool bitwise = (instr.op == te::Op::And || instr.op == te::Op::Or) && instr.type.dtype != DType::Bool;
    if (symbol.empty() || bitwise) return fmt::format("{}({})", te::opName(instr.op), args(instr));
    return instr.op == te::Op::Add && arg(instr, 1) == "0"
               ? arg(instr, 0)
               : fmt::format("({} {} {})", arg(instr, 0), symbol, arg(instr, 1));
  }

  std::string value(const Instr& instr) const {
    const DType dtype = instr.type.dtype;
    switch (instr.opcode) {
      case Opcode::Const:
        return te::literal(isFloat(dtype) ? te::constant(dtype, std::bit_cast<double>(instr.bits))
                                          : te::integer(dtype, instr.bits));
      case Opcode::Iota: return fmt::format("iota({})", instr.type.lanes);
      case Opcode::Apply: return applied(instr);
      case Opcode::Intrinsic: return fmt::format("{}({})", kIntrinsicNames[instr.bits], args(instr));
      case Opcode::Splat: return fmt::format("splat({})", args(instr));
      case Opcode::Shuffle: return fmt::format("shuffle({}, [{}])", args(instr), fmt::join(instr.pattern, " "));
      case Opcode::Bitcast: return fmt::format("bits_as_{}({})", typeText(instr.type), args(instr));
      case Opcode::Fold: return fmt::format("fold_{}({})", te::opName(instr.op), args(instr));
      case Opcode::Lookup: return fmt::format("lookup({})", args(instr));
      case Opcode::Load:
        return instr.args.size() == 1 ? address(instr) : fmt::format("masked({}, {})", address(instr), args(instr, 1));
      case Opcode::Gather: return fmt::format("gather({}, {})", address(instr), args(instr, 1));
      case Opcode::Read: return arg(instr, 0);
      case Opcode::TaskBegin: return "first_task";
      default: return "end_task";
    }
  }

  void line(const std::string& indent, const std::string& text) { out_ += indent + text + "\n"; }

  void block(const Block& ids, const std::string& indent) {
    for (const Id id : ids) statement(id, indent);
  }

  void statement(Id id, const std::string& indent) {
    const Instr& instr = kernel_.instrs[id];
    switch (instr.opcode) {
      case Opcode::Store:
        if (instr.args.size() > 2)
          return line(indent, fmt::format("masked({}, {}) = {}", address(instr), args(instr, 2), bare(arg(instr, 1))));
        return line(indent, fmt::format("{}{} = {}", instr.bits != 0 ? "stream " : "", address(instr), args(instr, 1)));
      case Opcode::Scatter: return line(indent, fmt::format("scatter({}, {})", address(instr), args(instr, 1)));
      case Opcode::Prefetch: return line(indent, fmt::format("prefetch({})", address(instr)));
      case Opcode::Write: return line(indent, fmt::format("{} = {}", arg(instr, 0), args(instr, 1)));
      case Opcode::Variable:
        texts_[id] = fresh(instr.name.empty() ? "acc" : instr.name);
        return line(indent, fmt::format("var {}: {} = {}", texts_[id], typeText(instr.type), args(instr)));
      case Opcode::For:
        texts_[id] = fresh(instr.name.empty() ? "i" : instr.name);
        line(indent, fmt::format("for {} in {}..{} {{", texts_[id], arg(instr, 0), arg(instr, 1)));
        break;
      case Opcode::If: line(indent, fmt::format("if {} {{", args(instr))); break;
      default: return define(id, indent);
    }
    block(instr.body, indent + "  ");
    if (!instr.otherwise.empty()) line(indent, "} else {");
    block(instr.otherwise, indent + "  ");
    line(indent, "}");
  }

  /// A short value that is used once, in its own block, is written in place.
  void define(Id id, const std::string& indent) {
    constexpr size_t kLongest = 70;
    const Instr& instr = kernel_.instrs[id];
    texts_[id] = value(instr);
    const bool trivial = instr.args.empty() || instr.opcode == Opcode::Read;
    if (trivial || (uses_[id].count == 1 && !uses_[id].elsewhere && texts_[id].size() <= kLongest)) return;
    const std::string name = fresh(instr.opcode == Opcode::Apply && !instr.name.empty() ? instr.name : "v");
    line(indent, fmt::format("let {} = {}", name, bare(texts_[id])));
    texts_[id] = name;
  }

  const Kernel& kernel_;
  std::vector<std::string> texts_;
  std::vector<Uses> uses_;
  std::map<std::string, int> taken_;
  std::string out_;
};

std::string launchesText(const char* title, const std::vector<Launch>& launches, const Program& program) {
  std::string text = fmt::format("{} {{\n", title);
  for (const Launch& launch : launches) {
    std::vector<std::string> buffers;
    for (const int buffer : launch.buffers) {
      const int64_t offset = launch.offsetOf(buffers.size());
      buffers.push_back(program.buffers[buffer].name + (offset != 0 ? fmt::format(" + {}", offset) : ""));
    }
    const std::string& name = launch.kernel < 0 ? launch.name : program.kernels[launch.kernel].name;
    text += fmt::format("  {}({})  // {}\n", name, fmt::join(buffers, ", "), launch.schedule);
  }
  return text + "}\n";
}

}  // namespace

std::string print(const Kernel& kernel) { return Printer(kernel).run(); }

std::string print(const Program& program) {
  std::string text;
  for (const Kernel& kernel : program.kernels) text += print(kernel) + "\n";
  if (!program.setup.empty()) text += launchesText("setup", program.setup, program) + "\n";
  return text + launchesText("run", program.launches, program);
}

}  // namespace irc::loop
