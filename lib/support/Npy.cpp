#include "Npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "Limits.h"

namespace irc {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor files are read and written as little-endian");

/// NumPy's codes, in the order of DType. NumPy has no bfloat16; ml_dtypes saves it as two raw bytes.
constexpr std::array<std::string_view, 13> kCodes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                     "u4", "u8", "f2", "V2", "f4", "f8"};
constexpr uint32_t kMaxHeaderBytes = 1 << 20;

struct Header {
  DType dtype = DType::F32;
  Shape shape;
  bool bigEndian = false;
  bool fortranOrder = false;
};

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const SourceLoc& loc) : rest_(text), loc_(loc) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortranOrder;
    std::optional<Shape> shape;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw UnsupportedDType(error(loc_, "the array has a structured dtype, which is not a tensor's"));
        descr = string();
      } else if (key == "fortran_order") {
        fortranOrder = take("True");
        if (!*fortranOrder) expect("False");
      } else if (key == "shape") {
        shape = extents();
      } else {
        throw damaged("'descr', 'fortran_order' or 'shape'");
      }
      take(",");
    }
    if (!descr || !fortranOrder || !shape) throw damaged("each of 'descr', 'fortran_order' and 'shape'");
    return {dtypeOf(*descr), std::move(*shape), descr->starts_with('>'), *fortranOrder};
  }

 private:
  Error damaged(std::string_view wanted) const {
    return error(loc_, "the .npy header is damaged: expected {}", wanted);
  }

  void skipSpace() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) throw damaged(fmt::format("'{}'", token));
  }

  std::string_view string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (!quote || end == std::string_view::npos) throw damaged("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape extents() {
    Shape shape;
    expect("(");
    while (!take(")")) {
      int64_t extent = 0;
      const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (status != std::errc()) throw damaged("an extent that fits in 64 bits");
      rest_.remove_prefix(end - rest_.data());
      shape.push_back(extent);
      take("L");  // Python 2 wrote this after long integers.
      take(",");
    }
    return shape;
  }

  DType dtypeOf(std::string_view descr) const {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* found = std::find(kCodes.begin(), kCodes.end(), code);
    if (found != kCodes.end()) return static_cast<DType>(found - kCodes.begin());
    throw UnsupportedDType(error(loc_, "the NumPy dtype '{}' is not supported", descr.substr(0, 32))
                               .hint(code.starts_with('O')
                                         ? "the file holds pickled Python objects; save plain arrays instead"
                                         : "save an array of bools, integers or floats"));
  }

  std::string_view rest_;
  const SourceLoc& loc_;
};

Tensor fromFortranOrder(const Tensor& source) {
  const Shape& shape = source.shape();
  const Shape strides = denseStrides(shape);
  const int width = byteSize(source.dtype());
  Tensor result(source.dtype(), shape);
  const std::span<const char> from = source.elements<const char>();
  Shape index(shape.size());
  int64_t position = 0;
  for (size_t offset = 0; offset < from.size(); offset += width) {
    std::memcpy(static_cast<char*>(result.data()) + position * width, &from[offset], width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      position += strides[axis];
      if (++index[axis] < shape[axis]) break;
      position -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace

void normaliseBools(const Tensor& tensor) {
  if (tensor.dtype() != DType::Bool) return;
  for (uint8_t& byte : tensor.elements<uint8_t>()) byte = byte != 0 ? 1 : 0;
}

Tensor decodeNpy(uint64_t size, const std::function<void(void*, size_t)>& read, const SourceLoc& loc) {
  const auto next = [&](size_t count) {
    if (count > size) throw error(loc, "the file is cut short: it ends inside the .npy header");
    std::string bytes(count, '\0');
    read(bytes.data(), count);
    size -= count;
    return bytes;
  };
  if (!kNpyMagic.starts_with(next(std::min<uint64_t>(size, kNpyMagic.size())))) {
    throw error(loc, "this is not a .npy file").hint("write it with numpy.save");
  }
  const int version = static_cast<uint8_t>(next(2)[0]);
  if (version < 1 || version > 3) throw error(loc, "the .npy format {} is not supported; 1, 2 and 3 are", version);
  uint32_t headerBytes = 0;
  const std::string length = next(version == 1 ? 2 : 4);
  std::memcpy(&headerBytes, length.data(), length.size());
  if (headerBytes > kMaxHeaderBytes) throw error(loc, "the .npy header is damaged: it claims {} bytes", headerBytes);
  const Header header = HeaderParser(next(headerBytes), loc).parse();

  checkShape(header.dtype, header.shape, loc);
  const int width = byteSize(header.dtype);
  const auto needed = static_cast<uint64_t>(elementCount(header.shape)) * width;
  if (needed != size) {
    throw error(loc, "the file is {}: a {} array of shape {} has {} bytes of data, but there are {}",
                size < needed ? "cut short" : "too long", header.dtype, shapeText(header.shape), needed, size);
  }
  Tensor tensor(header.dtype, header.shape);
  read(tensor.data(), needed);
  if (header.bigEndian) {
    char* bytes = static_cast<char*>(tensor.data());
    for (size_t offset = 0; offset < needed; offset += width) std::reverse(bytes + offset, bytes + offset + width);
  }
  normaliseBools(tensor);
  return header.fortranOrder ? fromFortranOrder(tensor) : tensor;
}

std::string encodeNpy(const Tensor& tensor) {
  constexpr size_t kPrefixBytes = kNpyMagic.size() + 4;
  constexpr size_t kDataAlignment = 64;
  std::string shape = shapeText(tensor.shape());
  if (tensor.shape().size() == 1) shape.insert(shape.size() - 1, ",");
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                  byteSize(tensor.dtype()) == 1 ? '|' : '<', kCodes[static_cast<int>(tensor.dtype())], shape);
  header.append(kDataAlignment - 1 - (kPrefixBytes + header.size()) % kDataAlignment, ' ');
  header += '\n';

  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes;
}

}  // namespace irc
