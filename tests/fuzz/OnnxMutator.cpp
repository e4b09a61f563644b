// Changes one field of a model at a time. Most changes to its bytes would only break a length and get no further.

#include <google/protobuf/stubs/logging.h>
#include <onnx/onnx_pb.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

/// libFuzzer's own mutator; weak, because only the fuzzers link it.
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t maxSize);

namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int64_t kIntegers[] = {0,  0,  1,  1,  2,  3,  4,  5,         6,         7,         9,         10,
                                 11, 13, -1, -1, -2, -3, 33, INT32_MAX, 1LL << 32, 1LL << 45, INT64_MAX, INT64_MIN};
constexpr float kReals[] = {0, 1, -1, 0.5F, 1e-30F, 1e30F, __builtin_inff(), __builtin_nanf("")};

void collectFields(Message& message, std::vector<std::pair<Message*, const Field*>>& found) {
  const auto& reflection = *message.GetReflection();
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  for (const Field* field : fields) {
    found.emplace_back(&message, field);
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) collectFields(*reflection.MutableMessage(&message, field), found);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
      collectFields(*reflection.MutableRepeatedMessage(&message, field, i), found);
    }
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void mutate(Message& message, const Field* field) {
    const auto& reflection = *message.GetReflection();
    if (field->is_repeated() && below(2) == 0) {
      reflection.SwapElements(&message, field, static_cast<int>(below(reflection.FieldSize(message, field))),
                              reflection.FieldSize(message, field) - 1);
      if (below(4) == 0) return;
      reflection.RemoveLast(&message, field);
      if (below(4) == 0) return;
    }
    const bool adds = field->is_repeated();
    using Reflection = google::protobuf::Reflection;
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT32:
        return (reflection.*(adds ? &Reflection::AddInt32 : &Reflection::SetInt32))(
            &message, field, static_cast<int32_t>(anyOf(kIntegers)));
      case Field::CPPTYPE_INT64:
        return (reflection.*(adds ? &Reflection::AddInt64 : &Reflection::SetInt64))(&message, field, anyOf(kIntegers));
      case Field::CPPTYPE_FLOAT:
        return (reflection.*(adds ? &Reflection::AddFloat : &Reflection::SetFloat))(&message, field, anyOf(kReals));
      default: break;
    }
    if (auto* tensor = dynamic_cast<onnx::TensorProto*>(&message); tensor != nullptr && field->name() == "raw_data") {
      std::string& data = *tensor->mutable_raw_data();
      const int64_t value = anyOf(kIntegers);
      if (data.size() >= sizeof value)
        std::memcpy(&data[below(data.size() / sizeof value) * sizeof value], &value, sizeof value);
      return;
    }
    borrow(message, field);
  }

 private:
  template <typename T, size_t N>
  T anyOf(const T (&values)[N]) {
    return values[below(N)];
  }

  /// Merges in what this field held in an earlier model: another operator's name, attribute or node.
  void borrow(Message& message, const Field* field) {
    constexpr size_t kKept = 512;
    static std::map<const Field*, std::vector<std::string>> seen;
    const std::unique_ptr<Message> whole(message.New());
    const std::unique_ptr<Message> alone(message.New());
    whole->CopyFrom(message);
    message.GetReflection()->SwapFields(whole.get(), alone.get(), {field});
    std::vector<std::string>& values = seen[field];
    (values.size() < kKept ? values.emplace_back() : values[below(kKept)]) = alone->SerializeAsString();
    if (below(2) == 0) message.GetReflection()->ClearField(&message, field);
    message.MergeFromString(values[below(values.size())]);
  }

  std::minstd_rand random_;
};

}  // namespace

extern "C" size_t mutateOnnx(uint8_t* data, size_t size, size_t maxSize, unsigned seed) {
  const google::protobuf::LogSilencer silencer;
  Mutator mutator(seed);
  onnx::ModelProto model;
  std::vector<std::pair<Message*, const Field*>> fields;
  if (mutator.below(8) != 0 && model.ParseFromArray(data, static_cast<int>(size))) collectFields(model, fields);
  if (!fields.empty()) {
    const auto [message, field] = fields[mutator.below(fields.size())];
    mutator.mutate(*message, field);
    if (const std::string bytes = model.SerializeAsString(); bytes.size() <= maxSize)
      return bytes.copy(reinterpret_cast<char*>(data), maxSize);
  }
  return LLVMFuzzerMutate(data, size, maxSize);
}
