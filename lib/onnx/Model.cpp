#include "Model.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/stubs/logging.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <climits>
#include <cstring>
#include <filesystem>
#include <initializer_list>
#include <span>

#include "Importer.h"
#include "support/Files.h"
#include "support/Limits.h"

namespace irc::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensor data is used in place");

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::TensorProto;

constexpr int kMaxGraphNesting = 64;

// Fields that are newer than the schema which irc is built with.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

struct NamedType {
  std::string_view name;
  std::optional<DType> dtype = std::nullopt;
  Narrow narrow = {};
};

constexpr FloatFormat kE4M3Fn{3, 7, 0x7E, FloatFormat::NanOnly};
constexpr FloatFormat kE4M3Fnuz{3, 8, 0x7F, FloatFormat::NanForMinusZero};
constexpr FloatFormat kE5M2{2, 15, 0x7B, FloatFormat::Ieee};
constexpr FloatFormat kE5M2Fnuz{2, 16, 0x7F, FloatFormat::NanForMinusZero};
constexpr FloatFormat kE2M1{1, 1, 0x7, FloatFormat::NanOnly};
constexpr FloatFormat kE8M0{0, 127, 0xFE, FloatFormat::PowersOfTwo};

/// By `TensorProto.DataType`.
constexpr std::array<NamedType, 27> kElementTypes = {{
    {"undefined"},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn", DType::U8, {8, &kE4M3Fn}},
    {"float8e4m3fnuz", DType::U8, {8, &kE4M3Fnuz}},
    {"float8e5m2", DType::U8, {8, &kE5M2}},
    {"float8e5m2fnuz", DType::U8, {8, &kE5M2Fnuz}},
    {"uint4", DType::U8, {4}},
    {"int4", DType::I8, {4}},
    {"float4e2m1", DType::U8, {4, &kE2M1}},
    {"float8e8m0", DType::U8, {8, &kE8M0}},
    {"uint2", DType::U8, {2}},
    {"int2", DType::I8, {2}},
}};

/// A parsed message, except that some length-delimited fields stay views of the file. Protobuf would copy them,
/// and the weights are inside.
template <typename Proto>
class Message {
 public:
  Message(std::string_view bytes, std::initializer_list<int> viewed, const SourceLoc& loc)
      : Message(std::span(&bytes, 1), viewed, loc) {}

  /// A message that is stored in several parts is their merge.
  Message(std::span<const std::string_view> parts, std::initializer_list<int> viewed, const SourceLoc& loc) {
    for (const std::string_view bytes : parts) {
      if (parse(bytes, viewed)) continue;
      throw error(loc, "cannot read an ONNX {}: the file is damaged, cut short or of another kind",
                  Proto::descriptor()->name());
    }
  }

  const Proto* operator->() const { return &proto_; }
  const Proto& operator*() const { return proto_; }

  std::vector<std::string_view> all(int field) const {
    const auto found = views_.find(field);
    return found == views_.end() ? std::vector<std::string_view>() : found->second;
  }

  std::optional<std::string_view> one(int field) const {
    const auto found = views_.find(field);
    return found == views_.end() ? std::nullopt : std::optional(found->second.back());
  }

 private:
  enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

  bool parse(std::string_view bytes, std::initializer_list<int> viewed) {
    google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                                              static_cast<int>(bytes.size()));
    std::string others;
    for (size_t start = 0; start < bytes.size(); start = in.CurrentPosition()) {
      const uint32_t tag = in.ReadTag();
      const int field = static_cast<int>(tag >> 3);
      const uint32_t type = tag & 7;
      uint64_t number = 0;
      if (field == 0 || ((type == Varint || type == Delimited) && !in.ReadVarint64(&number))) return false;
      if (type != Varint && type != Delimited && type != Fixed32 && type != Fixed64) return false;
      const uint64_t length = type == Delimited ? number : type == Fixed64 ? 8 : type == Fixed32 ? 4 : 0;
      const size_t payload = in.CurrentPosition();
      if (length > bytes.size() || !in.Skip(static_cast<int>(length))) return false;
      if (type == Delimited && std::ranges::find(viewed, field) != viewed.end()) {
        views_[field].push_back(bytes.substr(payload, length));
      } else {
        others += bytes.substr(start, payload + length - start);
      }
    }
    return proto_.MergeFromString(others);
  }

  Proto proto_;
  std::map<int, std::vector<std::string_view>> views_;
};

std::string standardised(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <typename Proto>
int64_t standardOpset(const Proto& proto, int64_t otherwise) {
  for (const auto& opset : proto.opset_import()) {
    if (standardised(opset.domain()).empty()) return opset.version();
  }
  return otherwise;
}

Port portOf(const ::onnx::ValueInfoProto& info) {
  Port port{.name = info.name()};
  port.isTensor = info.type().has_tensor_type() || info.type().value_case() == ::onnx::TypeProto::VALUE_NOT_SET;
  const auto& type = info.type().tensor_type();
  port.elementType = type.elem_type();
  if (!type.has_shape()) return port;
  port.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    // Some exporters write -1 for an unknown extent.
    const bool known = dim.has_dim_value() && dim.dim_value() >= 0;
    port.shape->push_back({known ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return port;
}

/// The bytes that a tensor takes, worked out before anything is allocated for it.
uint64_t storedSize(DType dtype, const Shape& shape, const SourceLoc& loc) {
  checkShape(dtype, shape, loc);
  return elementCount(shape) * byteSize(dtype);
}

/// Values from one of the typed lists, in which narrow integers and the bits of 16-bit floats are widened.
template <typename List>
Tensor tensorFromList(const List& values, DType dtype, const Shape& shape, const SourceLoc& loc) {
  if (values.size() != elementCount(shape)) {
    throw error(loc, "a {} tensor of shape {} has {} values", dtype, shapeText(shape), values.size());
  }
  Tensor tensor(dtype, shape);
  const size_t width = byteSize(dtype);
  for (int i = 0; i < values.size(); ++i) {
    const auto value = dtype == DType::Bool ? values[i] != 0 : values[i];
    std::memcpy(static_cast<char*>(tensor.data()) + i * width, &value, width);
  }
  return tensor;
}

Tensor tensorFromBytes(const FileBytes& raw, DType dtype, const Shape& shape, const SourceLoc& loc) {
  if (const uint64_t needed = storedSize(dtype, shape, loc); raw.bytes.size() != needed) {
    throw error(loc, "a {} tensor of shape {} takes {} bytes, but {} are stored", dtype, shapeText(shape), needed,
                raw.bytes.size());
  }
  if (dtype != DType::Bool && !raw.bytes.empty()) {
    return Tensor::view(dtype, shape, const_cast<char*>(raw.bytes.data()), raw.owner);
  }
  Tensor flags(dtype, shape);
  std::ranges::transform(raw.bytes, flags.elements<uint8_t>().begin(), [](char byte) { return byte != 0; });
  return flags;
}

struct StoredTensor {
  std::string name;
  Tensor data;
  std::optional<Packing> packing = {};

  /// With a byte for each narrow element.
  Tensor elements() const {
    if (!packing) return data;
    const DType dtype = packing->type.dtype;
    const int bits = packing->type.narrow.bits;
    const int sign = isSigned(dtype) ? 1 << (bits - 1) : 0;
    Tensor result(dtype, packing->shape);
    const std::span<uint8_t> bytes = data.elements<uint8_t>();
    size_t position = 0;
    for (uint8_t& element : result.elements<uint8_t>()) {
      element = (((bytes[position / 8] >> position % 8) & ((1 << bits) - 1)) ^ sign) - sign;
      position += bits;
    }
    return result;
  }
};

FileBytes readProtobuf(const std::string& path) {
  std::error_code unknown;
  if (const uintmax_t size = std::filesystem::file_size(path, unknown); !unknown && size > INT_MAX) {
    throw error(SourceLoc::named(path), "the file has {} bytes, and protobuf's limit is 2 GiB", size)
        .hint("save the weights as external data");
  }
  FileBytes file = readFile(path);
  if (file.bytes.starts_with("version https://git-lfs")) {
    throw error(SourceLoc::named(path), "this is a Git LFS pointer, not the file itself")
        .hint("fetch it with `git lfs pull`");
  }
  return file;
}

class FileReader {
 public:
  FileReader(const std::string& path, FileSnapshot& files)
      : path_(path),
        loc_(SourceLoc::named(path)),
        files_(files),
        file_(files.read(path, [&] { return readProtobuf(path); })) {}

  Model model() {
    const Message<ModelProto> proto(file_.bytes, {ModelProto::kGraphFieldNumber, ModelProto::kFunctionsFieldNumber},
                                    loc_);
    const std::vector<std::string_view> main = proto.all(ModelProto::kGraphFieldNumber);
    if (main.empty()) throw error(loc_, "this is not an ONNX model: it has no graph");
    // Only files from before IR version 3 may leave their operator set out.
    Model model{.loc = loc_, .opset = standardOpset(*proto, proto->ir_version() < 3 ? 1 : 0), .graph = graph(main, 0)};
    for (const std::string_view bytes : proto.all(ModelProto::kFunctionsFieldNumber)) addFunction(model, bytes);
    return model;
  }

  Tensor wholeFileTensor() {
    if (holdsContainer()) {
      throw error(loc_, "this file holds a sequence or an optional value, not a tensor")
          .hint("a model's inputs and outputs must be tensors");
    }
    return tensor(file_.bytes, loc_).elements();
  }

 private:
  /// A `SequenceProto` or `OptionalProto` also parses as a tensor: its name as the extents, the kind of its elements as
  /// the dtype, and its tensors as a `segment`, which no writer of tensors sets. Without tensors it has no data for
  /// those extents.
  bool holdsContainer() const {
    const Message<TensorProto> proto(
        file_.bytes,
        {TensorProto::kDimsFieldNumber, TensorProto::kSegmentFieldNumber, TensorProto::kRawDataFieldNumber}, loc_);
    if (proto.one(TensorProto::kSegmentFieldNumber)) return true;
    TensorProto rest = *proto;
    rest.clear_data_type();
    const std::string_view name = proto.one(TensorProto::kDimsFieldNumber).value_or("");
    return rest.ByteSizeLong() == 0 && !proto.one(TensorProto::kRawDataFieldNumber) && !name.empty() &&
           name.find('\0') == std::string_view::npos;
  }

  SourceLoc locOf(const std::string& name) const { return SourceLoc::named(path_ + ":" + name); }

  void addFunction(Model& model, std::string_view bytes) {
    const Message<FunctionProto> proto(
        bytes, {FunctionProto::kNodeFieldNumber, kFunctionDefaultsField, kFunctionOverloadField}, loc_);
    const SourceLoc loc = locOf(proto->name());
    LocalFunction function{.name = proto->name(),
                           .opset = standardOpset(*proto, model.opset),
                           .defaults = attributes(proto.all(kFunctionDefaultsField), loc, 0)};
    for (const std::string& name : proto->input()) function.body.inputs.push_back({.name = name});
    for (const std::string& name : proto->output()) function.body.outputs.push_back({.name = name});
    function.body.nodes = nodes(proto.all(FunctionProto::kNodeFieldNumber), proto->name() + "/", 0);
    const Node call{.domain = standardised(proto->domain()), .type = proto->name()};
    const std::string overload(proto.one(kFunctionOverloadField).value_or(""));
    if (!model.functions.emplace(std::pair(call.qualifiedType(), overload), std::move(function)).second) {
      throw error(loc, "the function {} is defined twice", call.qualifiedType());
    }
  }

  Graph graph(std::span<const std::string_view> parts, int depth) {
    if (depth > kMaxGraphNesting) throw error(loc_, "graphs are nested more than {} deep", kMaxGraphNesting);
    const Message<GraphProto> proto(parts, {GraphProto::kNodeFieldNumber, GraphProto::kInitializerFieldNumber}, loc_);
    if (proto->sparse_initializer_size() > 0) throw error(loc_, "sparse initializers are not supported");
    Graph graph;
    for (const auto& info : proto->input()) graph.inputs.push_back(portOf(info));
    for (const auto& info : proto->output()) graph.outputs.push_back(portOf(info));
    for (const std::string_view stored : proto.all(GraphProto::kInitializerFieldNumber)) {
      const auto [name, data, packing] = tensor(stored, {});
      if (!graph.initializers.emplace(name, data).second) throw error(loc_, "two initializers are called '{}'", name);
      if (packing) graph.packings.emplace(name, *packing);
    }
    graph.nodes = nodes(proto.all(GraphProto::kNodeFieldNumber), "", depth);
    return graph;
  }

  std::vector<Node> nodes(const std::vector<std::string_view>& stored, const std::string& prefix, int depth) {
    std::vector<Node> nodes;
    for (const std::string_view bytes : stored) {
      const Message<NodeProto> proto(bytes, {NodeProto::kAttributeFieldNumber, kNodeOverloadField}, loc_);
      const std::string name =
          prefix + (proto->name().empty() ? fmt::format("{}#{}", proto->op_type(), nodes.size()) : proto->name());
      const SourceLoc loc = locOf(name);
      nodes.push_back({.name = name,
                       .loc = loc,
                       .domain = standardised(proto->domain()),
                       .type = proto->op_type(),
                       .overload = std::string(proto.one(kNodeOverloadField).value_or("")),
                       .inputs = {proto->input().begin(), proto->input().end()},
                       .outputs = {proto->output().begin(), proto->output().end()},
                       .attributes = attributes(proto.all(NodeProto::kAttributeFieldNumber), loc, depth)});
    }
    return nodes;
  }

  Attributes attributes(const std::vector<std::string_view>& stored, const SourceLoc& loc, int depth) {
    Attributes attributes;
    for (const std::string_view bytes : stored) {
      const Message<AttributeProto> proto(bytes, {AttributeProto::kTFieldNumber, AttributeProto::kGFieldNumber}, loc);
      Attribute attribute{.reference = proto->ref_attr_name()};
      if (const auto data = proto.one(AttributeProto::kTFieldNumber)) {
        const StoredTensor value = tensor(*data, loc);
        attribute.tensor = value.elements();
        if (value.packing) attribute.narrow = value.packing->type.narrow;
      } else if (const auto body = proto.all(AttributeProto::kGFieldNumber); !body.empty()) {
        attribute.graph = std::make_shared<Graph>(graph(body, depth + 1));
      } else {
        attribute.value = plainValue(*proto);
      }
      if (!attributes.emplace(proto->name(), std::move(attribute)).second) {
        throw error(loc, "the attribute '{}' is given twice", proto->name());
      }
    }
    return attributes;
  }

  /// None for the kinds that no supported operator has. Early files have no `type`, and proto3 writers omit zeros.
  static Attr plainValue(const AttributeProto& proto) {
    const auto type = proto.type();
    if (proto.has_i() || type == AttributeProto::INT) return proto.i();
    if (proto.has_f() || type == AttributeProto::FLOAT) return shortestReal(proto.f());
    if (proto.has_s() || type == AttributeProto::STRING) return proto.s();
    Attr::List list(proto.ints().begin(), proto.ints().end());
    for (const float value : proto.floats()) list.emplace_back(shortestReal(value));
    list.insert(list.end(), proto.strings().begin(), proto.strings().end());
    const bool isList =
        type == AttributeProto::INTS || type == AttributeProto::FLOATS || type == AttributeProto::STRINGS;
    return isList || !list.empty() ? Attr(std::move(list)) : Attr();
  }

  /// With no `owner` to blame, errors point at the tensor's own name.
  StoredTensor tensor(std::string_view bytes, const SourceLoc& owner) {
    const Message<TensorProto> proto(bytes, {TensorProto::kRawDataFieldNumber}, loc_);
    const SourceLoc loc = owner ? owner : locOf(proto->name());
    const ElementType type = elementTypeOf(proto->data_type(), loc);
    const Shape shape(proto->dims().begin(), proto->dims().end());
    if (type.narrow.bits == 0) return {proto->name(), tensorData(proto, type.dtype, shape, loc)};
    const auto packedSize = static_cast<int64_t>((storedSize(type.dtype, shape, loc) * type.narrow.bits + 7) / 8);
    return {proto->name(), tensorData(proto, DType::U8, {packedSize}, loc), Packing{type, shape}};
  }

  Tensor tensorData(const Message<TensorProto>& proto, DType dtype, const Shape& shape, const SourceLoc& loc) {
    const uint64_t size = storedSize(dtype, shape, loc);
    if (proto->data_location() == TensorProto::EXTERNAL) {
      return tensorFromBytes(externalBytes(*proto, size, loc), dtype, shape, loc);
    }
    if (const auto raw = proto.one(TensorProto::kRawDataFieldNumber)) {
      return tensorFromBytes(file_.part(*raw), dtype, shape, loc);
    }
    switch (dtype) {
      case DType::F32: return tensorFromList(proto->float_data(), dtype, shape, loc);
      case DType::F64: return tensorFromList(proto->double_data(), dtype, shape, loc);
      case DType::I64: return tensorFromList(proto->int64_data(), dtype, shape, loc);
      case DType::U32:
      case DType::U64: return tensorFromList(proto->uint64_data(), dtype, shape, loc);
      default: return tensorFromList(proto->int32_data(), dtype, shape, loc);
    }
  }

  FileBytes externalBytes(const TensorProto& proto, uint64_t size, const SourceLoc& loc) {
    std::string location;
    uint64_t offset = 0;
    uint64_t length = size;
    for (const auto& entry : proto.external_data()) {
      const std::string& text = entry.value();
      if (entry.key() == "location") location = text;
      if (entry.key() != "offset" && entry.key() != "length") continue;
      const char* end = text.data() + text.size();
      const auto parsed = std::from_chars(text.data(), end, entry.key() == "offset" ? offset : length);
      if (parsed.ec != std::errc() || parsed.ptr != end) {
        throw error(loc, "the {} of the external data is '{}', which is not a count of bytes", entry.key(), text);
      }
    }
    // Two spellings of one file must not cost its memory twice.
    const std::string name = std::filesystem::path(location).lexically_normal();
    auto found = externalFiles_.find(name);
    if (found == externalFiles_.end()) {
      const auto original = [&] { return readFile(externalPath(location, loc)); };
      found = externalFiles_.emplace(name, files_.read(path_ + ":" + name, original)).first;
    }
    const FileBytes& file = found->second;
    if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
      throw error(loc, "the tensor is {} bytes from offset {} of '{}', which has only {}", length, offset, location,
                  file.bytes.size());
    }
    return file.part(file.bytes.substr(offset, length));
  }

  /// A model must not make irc read other files, whether by `..`, an absolute path or a symbolic link.
  std::string externalPath(const std::string& location, const SourceLoc& loc) const {
    namespace fs = std::filesystem;
    const auto outside = [&] {
      return error(loc, "the external data '{}' is not inside the model's folder", location);
    };
    const fs::path relative = fs::path(location).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
        location.find('\0') != location.npos) {
      throw outside();
    }
    std::error_code failed;
    const fs::path model = fs::absolute(path_, failed);
    const fs::path data = fs::canonical(model.parent_path() / relative, failed);
    if (failed || !fs::is_regular_file(data, failed)) {
      throw error(loc, "the external data file '{}' is missing", location).hint("keep it in the model's folder");
    }
    // Download caches link a model and its data into one store, so the folder that the model really lies in counts too.
    for (const fs::path& folder :
         {fs::canonical(model.parent_path(), failed), fs::canonical(model, failed).parent_path()}) {
      const fs::path inside = data.lexically_relative(folder);
      if (!inside.empty() && *inside.begin() != "..") return data;
    }
    throw outside();
  }

  std::string path_;
  SourceLoc loc_;
  FileSnapshot& files_;
  FileBytes file_;
  std::map<std::string, FileBytes> externalFiles_;
  /// Protobuf would otherwise log each name that is not UTF-8.
  google::protobuf::LogSilencer silencer_;
};

}  // namespace

const LocalFunction* Model::calleeOf(const Node& node) const {
  const auto found = functions.find({node.qualifiedType(), node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

Model readModel(const std::string& path, FileSnapshot& files) { return FileReader(path, files).model(); }

ElementType elementTypeOf(int64_t elementType, const SourceLoc& loc) {
  if (elementType < 0 || elementType >= std::ssize(kElementTypes)) {
    throw error(loc, "the element type number {} is not supported", elementType);
  }
  const NamedType& type = kElementTypes[elementType];
  if (!type.dtype) throw error(loc, "the element type {} is not supported", type.name);
  return {*type.dtype, type.narrow};
}

DType dtypeOf(int64_t elementType, const SourceLoc& loc) {
  const ElementType type = elementTypeOf(elementType, loc);
  if (type.narrow.bits == 0) return type.dtype;
  throw error(loc, "the element type {} is not supported here", kElementTypes[elementType].name);
}

Narrow narrowOf(int64_t elementType) {
  return elementType >= 0 && elementType < std::ssize(kElementTypes) ? kElementTypes[elementType].narrow : Narrow();
}

double shortestReal(float value) {
  const std::string text = fmt::format("{}", value);
  double real = value;
  std::from_chars(text.data(), text.data() + text.size(), real);
  return static_cast<float>(real) == value ? real : value;
}

}  // namespace irc::onnx

irc::Tensor irc::readOnnxTensor(const std::string& path) {
  FileSnapshot files;
  return onnx::FileReader(path, files).wholeFileTensor();
}
