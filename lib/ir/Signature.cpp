#include "Signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/Limits.h"

namespace irc {
namespace {

constexpr const char* kTupleHint = "put the tensors in parentheses: (%a, %b), or (%a,) for one";

std::string_view describe(AttrKind kind) {
  switch (kind) {
    case AttrKind::Bool: return "True or False";
    case AttrKind::Int: return "an integer";
    case AttrKind::Real: return "a number";
    case AttrKind::String: return "a string";
    case AttrKind::DType: return "a dtype, such as \"float32\"";
    case AttrKind::Ints: return "a list of integers";
    case AttrKind::Reals: return "a list of numbers";
    default: return "a value";
  }
}

std::optional<Attr> normalisedList(AttrKind itemKind, const Attr& value) {
  if (!value.is<Attr::List>()) return normalisedList(itemKind, Attr(Attr::List(1, value)));
  Attr::List items;
  items.reserve(value.list().size());
  for (const Attr& item : value.list()) {
    std::optional<Attr> normal = normalisedAttr(itemKind, item);
    if (!normal) return std::nullopt;
    items.push_back(std::move(*normal));
  }
  return Attr(std::move(items));
}

Error unknownAttr(const OpDef& op, const std::string& name, const SourceLoc& loc) {
  std::vector<std::string> names;
  for (const AttrDef& attr : op.attrs) names.push_back(attr.name);
  std::string hint = names.empty() ? "it has no attributes" : fmt::format("it has {}", fmt::join(names, ", "));
  if (const auto nearest = nearestName(name, names)) hint = fmt::format("did you mean '{}'?", *nearest);
  return error(loc, "{}: unknown attribute '{}'", op.name, name).hint(hint);
}

void checkType(const Type& type, const SourceLoc& loc, int depth, int64_t& fields) {
  if (type.isTensor()) return checkExtents(type.dtype(), type.extents(), loc);
  if (depth >= kMaxTupleDepth) throw error(loc, "tuples nest deeper than the limit of {}", kMaxTupleDepth);
  fields += static_cast<int64_t>(type.fields().size());
  if (fields > kMaxTupleFields) throw error(loc, "a tuple has more than the limit of {} fields", kMaxTupleFields);
  for (const Type& field : type.fields()) checkType(field, loc, depth + 1, fields);
}

bool samePlace(const SourceLoc& a, const SourceLoc& b) { return a.source == b.source && a.offset == b.offset; }

}  // namespace

std::optional<Attr> normalisedAttr(AttrKind kind, const Attr& value) {
  const auto keepIf = [&](bool fits) { return fits ? std::optional(value) : std::nullopt; };
  switch (kind) {
    case AttrKind::Bool:
      if (value == Attr(0) || value == Attr(1)) return Attr(value.flag());
      return keepIf(value.is<bool>());
    case AttrKind::Int: return keepIf(value.is<int64_t>() || value.is<Extent>());
    case AttrKind::Real:
      return value.is<int64_t>() || value.is<Extent>() ? Attr(value.real()) : keepIf(value.is<double>());
    case AttrKind::String: return keepIf(value.is<std::string>());
    case AttrKind::DType:
      // TVM prints a dtype that is not set as "" or as "void", depending on its version.
      if (value == Attr("void")) return Attr("");
      return keepIf(value.is<std::string>() && (value.text().empty() || parseDType(value.text())));
    case AttrKind::Ints: return normalisedList(AttrKind::Int, value);
    case AttrKind::Reals: return normalisedList(AttrKind::Real, value);
    default: return value;
  }
}

Attrs completeAttrs(const OpDef& op, const Attrs& given, const SourceLoc& loc) {
  for (const Attrs::Entry& entry : given) {
    const auto named = [&](const AttrDef& attr) { return attr.name == entry.first; };
    if (std::none_of(op.attrs.begin(), op.attrs.end(), named)) throw unknownAttr(op, entry.first, loc);
    if (given.find(entry.first) != &entry.second) {
      throw error(loc, "{}: the attribute '{}' is given twice", op.name, entry.first);
    }
  }
  Attrs attrs;
  for (const AttrDef& attr : op.attrs) {
    const Attr* value = given.find(attr.name);
    if (attr.fallback && (!value || *value == *attr.fallback)) {
      attrs.set(attr.name, *attr.fallback);
    } else if (!value) {
      throw error(loc, "{}: the attribute '{}' is missing; it takes {}", op.name, attr.name, describe(attr.kind));
    } else if (std::optional<Attr> normal = normalisedAttr(attr.kind, *value)) {
      attrs.set(attr.name, std::move(*normal));
    } else {
      throw error(loc, "{}: the attribute '{}' takes {}, not {}", op.name, attr.name, describe(attr.kind),
                  value->str());
    }
  }
  return attrs;
}

void checkOperandKinds(const Call& call) {
  for (size_t i = 0; i < call.size(); ++i) {
    const std::string& name = call.op().inputs[i];
    const bool takesTuple = name.ends_with("...");
    if (takesTuple != call.type(i).isTensor()) continue;
    if (name.ends_with('?') && call.type(i) == Type()) continue;
    if (takesTuple) {
      throw call.error("operand {} ({}) must be a tuple, but is {}", i + 1, name, call.type(i)).hint(kTupleHint);
    }
    throw call.error("operand {} ({}) must be a tensor, but is the tuple {}", i + 1, name, call.type(i))
        .hint("pick a field with .0, .1 and so on");
  }
}

Error arityError(std::span<const OpRef> overloads, size_t count, const SourceLoc& loc) {
  std::vector<std::string> forms;
  for (const OpRef& op : overloads) {
    const size_t arity = op->inputs.size();
    std::string form = fmt::format("{} operand{}", arity, arity == 1 ? "" : "s");
    if (arity > 0) form += fmt::format(" ({})", fmt::join(op->inputs, ", "));
    if (std::find(forms.begin(), forms.end(), form) == forms.end()) forms.push_back(std::move(form));
  }
  const OpDef& op = *overloads.front();
  Error failure = error(loc, "{}: takes {}, but got {}", op.name, fmt::join(forms, " or "), count);
  if (op.loc) return std::move(failure).note(op.loc, fmt::format("{} is defined here", op.name));
  if (count <= op.inputs.size()) return failure;
  if (!op.inputs.empty() && op.inputs[0].ends_with("...")) return std::move(failure).hint(kTupleHint);
  if (op.attrs.empty()) return failure;
  return std::move(failure).hint(fmt::format("attributes are passed by name, as in {}=...", op.attrs[0].name));
}

void checkType(const Type& type, const SourceLoc& loc) {
  int64_t fields = 0;
  checkType(type, loc, 0, fields);
}

Error definitionError(const Error& failure, const Call& call) {
  constexpr size_t kMaxNotes = 8;
  Diagnostic diagnostic = failure.diagnostic();
  const OpDef& op = call.op();
  if (!diagnostic.loc) {
    diagnostic.loc = call.loc();
    if (!diagnostic.message.starts_with(op.name + ":")) diagnostic.message = op.name + ": " + diagnostic.message;
  }
  const auto mentions = [&](const SourceLoc& loc) {
    return samePlace(diagnostic.loc, loc) || std::any_of(diagnostic.notes.begin(), diagnostic.notes.end(),
                                                         [&](const Note& note) { return samePlace(note.loc, loc); });
  };
  if (call.loc() && !mentions(call.loc())) {
    std::vector<std::string> types;
    for (size_t i = 0; i < call.size(); ++i) types.push_back(call.type(i).str());
    // In a deep expansion, the innermost calls and the user's own line say the most.
    if (diagnostic.notes.size() >= kMaxNotes) diagnostic.notes.pop_back();
    diagnostic.notes.push_back({call.loc(), fmt::format("in this call of {}({})", op.name, fmt::join(types, ", "))});
  } else if (op.loc && diagnostic.notes.empty() && !mentions(op.loc)) {
    diagnostic.notes.push_back({op.loc, fmt::format("{} is defined here", op.name)});
  }
  return Error(std::move(diagnostic));
}

}  // namespace irc
