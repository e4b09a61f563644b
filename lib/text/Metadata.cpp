#include "Metadata.h"

#include <llvm/Support/Base64.h>
#include <llvm/Support/Error.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "irc/support/TensorFile.h"

namespace irc::text {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxListEntries = 100'000;
constexpr int kMaxListDepth = 8;

template <typename T>
std::optional<T> parseNumber(std::string_view text) {
  T value{};
  const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  return status == std::errc() && stop == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The library's message without the number that it starts with.
std::string_view reason(const Json::exception& failure) {
  const std::string_view text = failure.what();
  const size_t position = text.find(": ");
  const bool located = dynamic_cast<const Json::parse_error*>(&failure) != nullptr && position != std::string::npos;
  return text.substr(located ? position + 2 : text.find("] ") + 2, 160);
}

}  // namespace

class Metadata::Impl {
 public:
  explicit Impl(const SyntaxTree& tree) : tree_(tree), text_(tree.source->text) {
    // The tensors are nearly all of a large file, and the JSON parser would copy them byte by byte.
    const Range cut = findTensors();
    std::string rest(text_.substr(tree.metadata, cut.offset - tree.metadata));
    rest += text_.substr(cut.end());
    try {
      json_ = Json::parse(rest, nullptr, true, true);
    } catch (const Json::parse_error& failure) {
      const size_t at = tree.metadata + std::clamp<size_t>(failure.byte, 1, rest.size()) - 1;
      throw error(tree.loc(Range{at < cut.offset ? at : at + cut.length, 1}), "the metadata is not valid JSON: {}",
                  reason(failure));
    } catch (const Json::exception& failure) {
      throw error(tree.loc(Range{tree.metadata, 1}), "the metadata is not valid JSON: {}", reason(failure));
    }
  }

  /// Runs `read` on the entry that `meta` names, and reports JSON of the wrong form there.
  template <typename Read>
  auto withEntry(const Syntax& meta, const Read& read) {
    try {
      return read(entry(meta));
    } catch (const Json::exception& failure) {
      throw error(tree_.loc(meta), "the metadata for {} is malformed: {}", tree_.text(meta), reason(failure));
    }
  }

  Tensor constant(const Json& entry, const Syntax& meta) {
    const auto index = parseNumber<size_t>(entry.at("attrs").at("data").get<std::string>());
    if (!index || *index >= tensors_.size()) {
      throw error(tree_.loc(meta), "the data of {} is not among the metadata's {} b64ndarrays", tree_.text(meta),
                  tensors_.size());
    }
    Tensor& tensor = decoded_[*index];
    if (tensor.defined()) return tensor;

    std::string encoded;
    std::string_view text = tree_.text(tensors_[*index]);
    if (text.find('\\') != std::string_view::npos) text = encoded = Json::parse('"' + std::string(text) + '"');
    bytes_.reserve(text.size() / 4 * 3);
    const SourceLoc loc = tree_.loc(Range{tensors_[*index].offset, 1});
    if (llvm::Error failure = llvm::decodeBase64(text, bytes_)) {
      throw error(loc, "the data of {} is not valid base64: {}", tree_.text(meta), llvm::toString(std::move(failure)))
          .note(tree_.loc(meta), "it is used here");
    }
    std::string_view record(bytes_.data(), bytes_.size());
    tensor = readTensorRecord(record, loc);
    if (!record.empty()) throw error(loc, "the data of {} has {} bytes too many", tree_.text(meta), record.size());
    return tensor;
  }

  Attr value(const Json& object) const {
    size_t budget = kMaxListEntries;
    return value(object, 0, budget);
  }

  /// A field holds either its value or the number of a node, and only TVM's C++ types say which.
  Attr field(const std::string& text, const AttrDef& attr) const {
    const std::optional<int64_t> number = parseNumber<int64_t>(text);
    const bool textual = attr.kind == AttrKind::String || attr.kind == AttrKind::DType;
    const bool list = attr.kind == AttrKind::Ints || attr.kind == AttrKind::Reals;
    if (!number) {
      const std::optional<double> real = parseNumber<double>(text);
      return real && !textual ? Attr(*real) : Attr(text);
    }
    if (*number == 0 && attr.fallback && (textual || list || attr.fallback->isNone())) return *attr.fallback;
    if (*number > 0 && static_cast<size_t>(*number) < json_.at("nodes").size()) {
      Attr pointed = value(node(*number));
      const bool fits = pointed.is<std::string>() == textual && pointed.is<Attr::List>() == list;
      if (!pointed.isNone() && (fits || attr.kind == AttrKind::Any)) return pointed;
    }
    return textual ? Attr(text) : Attr(*number);
  }

 private:
  /// Notes where each string of `b64ndarrays` is, and gives the range of them all.
  Range findTensors() {
    constexpr std::string_view kKey = "\"b64ndarrays\"";
    const size_t key = text_.find(kKey, tree_.metadata);
    const Range nothing{text_.size(), 0};
    if (key == std::string_view::npos) return nothing;
    const size_t open = text_.find_first_not_of(" \t\r\n:", key + kKey.size());
    if (open == std::string_view::npos || text_[open] != '[') return nothing;
    for (size_t at = open + 1;;) {
      at = text_.find_first_not_of(" \t\r\n,", at);
      if (at == std::string_view::npos || text_[at] != '"') return {open + 1, std::min(at, text_.size()) - open - 1};
      const size_t close = text_.find('"', at + 1);
      if (close == std::string_view::npos) {
        throw error(tree_.loc(Range{at, 1}), "the file ends inside this tensor's base64 data");
      }
      tensors_.push_back({at + 1, close - at - 1});
      at = close + 1;
    }
  }

  const Json& node(size_t index) const { return json_.at("nodes").at(index); }
  const Json& node(const Json& index) const {
    // The library would cast any other number, also one that is out of range.
    if (index.is_number() && !index.is_number_unsigned()) {
      throw error(tree_.loc(Range{tree_.metadata, 1}), "the metadata is malformed: {} is not a node's number",
                  index.dump());
    }
    return node(index.get<size_t>());
  }

  const Json& entry(const Syntax& meta) const {
    const Json& root = node(json_.at("root"));
    const bool keyed = root.contains("keys");
    size_t count = 0;
    for (size_t i = 0; root.contains("data") && i < root.at("data").size(); i += keyed ? 1 : 2) {
      const Json& data = root.at("data");
      const Attr key = keyed ? Attr(root.at("keys").at(i).get<std::string>()) : value(node(data.at(i)));
      if (!(key == Attr(std::string(meta.text)))) continue;
      const Json& list = node(data.at(keyed ? i : i + 1));
      count = list.contains("data") ? list.at("data").size() : 0;
      if (static_cast<size_t>(meta.integer) < count) return node(list.at("data").at(meta.integer));
    }
    throw error(tree_.loc(meta), "there is no {}: the metadata lists {} under {}", tree_.text(meta), count, meta.text);
  }

  /// The budget and the depth stop lists that contain themselves.
  Attr value(const Json& object, int depth, size_t& budget) const {
    const auto type = object.at("type_key").get<std::string>();
    if (type == "Array") {
      Attr::List items;
      if (!object.contains("data")) return items;
      for (const Json& index : object.at("data")) {
        if (depth == kMaxListDepth || budget == 0) return {};
        --budget;
        items.push_back(value(node(index), depth + 1, budget));
      }
      return items;
    }
    const bool immediate = type == "IntImm" || type == "FloatImm" || type == "StringImm";
    const std::string text = immediate ? object.at("attrs").at("value").get<std::string>()
                                       : object.value("repr_str", object.value("global_key", ""));
    if (type == "runtime.String" || type == "StringImm") return text;
    if (type == "runtime.BoxBool") return text == "true" || text == "1";
    if (type == "IntImm" || type == "runtime.BoxInt") {
      if (const auto integer = parseNumber<int64_t>(text)) return *integer;
    } else if (type == "FloatImm" || type == "runtime.BoxFloat") {
      if (const auto real = parseNumber<double>(text)) return *real;
    }
    return {};
  }

  const SyntaxTree& tree_;
  std::string_view text_;
  Json json_;
  std::vector<Range> tensors_;
  std::map<size_t, Tensor> decoded_;
  std::vector<char> bytes_;
};

Metadata::Metadata(const SyntaxTree& tree) : impl_(std::make_unique<Impl>(tree)) {}
Metadata::~Metadata() = default;

Tensor Metadata::constant(const Syntax& meta) {
  return impl_->withEntry(meta, [&](const Json& entry) { return impl_->constant(entry, meta); });
}

Attr Metadata::value(const Syntax& meta) {
  return impl_->withEntry(meta, [&](const Json& entry) { return impl_->value(entry); });
}

Attrs Metadata::attrs(const Syntax& meta, const OpDef& op) {
  return impl_->withEntry(meta, [&](const Json& entry) {
    Attrs attrs;
    for (const AttrDef& attr : op.attrs) {
      if (!entry.contains("attrs") || !entry.at("attrs").contains(attr.name)) continue;
      attrs.set(attr.name, impl_->field(entry.at("attrs").at(attr.name).get<std::string>(), attr));
    }
    return attrs;
  });
}

void appendMetadata(std::span<const Tensor> constants, std::string& out) {
  constexpr size_t kFirstConstantNode = 3;
  constexpr size_t kBytesAroundData = 512;
  size_t bytes = out.size() + kBytesAroundData;
  for (const Tensor& constant : constants) bytes += constant.bytes() / 3 * 4 + kBytesAroundData;
  out.reserve(bytes);

  out += R"(
#[metadata]
{
  "root": 1,
  "nodes": [
    {"type_key": ""},
    {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
    {"type_key": "Array", "data": [)";
  for (size_t i = 0; i < constants.size(); ++i) out += fmt::format("{}{}", i > 0 ? ", " : "", kFirstConstantNode + i);
  out += "]}";
  for (size_t i = 0; i < constants.size(); ++i) {
    out += fmt::format(
        ",\n    "
        R"({{"type_key": "relay.Constant", )"
        R"("attrs": {{"_checked_type_": "0", "data": "{}", "span": "0", "virtual_device_": "0"}}}})",
        i);
  }
  out += "\n  ],\n  \"b64ndarrays\": [";
  for (size_t i = 0; i < constants.size(); ++i) {
    out += i > 0 ? ",\n    \"" : "\n    \"";
    out += llvm::encodeBase64(tensorRecord(constants[i]));
    out += '"';
  }
  out += "\n  ],\n  \"attrs\": {\"tvm_version\": \"0.19.0\"}\n}\n";
}

}  // namespace irc::text
