#include <bit>

#include "GraphImporter.h"

namespace irc::onnx {
namespace {

Term drawn(Site& site, std::string_view op, const Extents& shape, DType dtype) {
  const Term key = site.importer().freshRandomKey(std::bit_cast<uint32_t>(static_cast<float>(site.real("seed", 0))));
  return call(op, {key}, {{"shape", shape}, {"dtype", dtype}});
}

Term shifted(const Term& x, double offset) { return offset == 0 ? x : x + offset; }

Term uniform(Site& site, const Extents& shape, DType dtype) {
  const double low = site.real("low", 0);
  const Term fractions = widened(drawn(site, "random.uniform", shape, dtype));
  return shifted(scaled(fractions, site.real("high", 1) - low), low).cast(dtype);
}

Term normal(Site& site, const Extents& shape, DType dtype) {
  const Term standard = drawn(site, "random.normal", shape, isHalf(dtype) ? DType::F32 : dtype);
  return shifted(scaled(standard, site.real("scale", 1)), site.real("mean", 0)).cast(dtype);
}

Term convertBernoulli(Site& site) {
  const Term chances = widened(site[0]);
  const Term isOne = drawn(site, "random.uniform", chances.extents(), chances.dtype()) < chances;
  return isOne.cast(site.dtype("dtype", site[0].dtype()));
}

/// A sample is the class at which the running sum of the chances passes a random share of their total.
Term convertMultinomial(Site& site) {
  const Term logits = site[0].cast(DType::F64);
  if (logits.rank() != 2) throw site.error("the input must be (batch, classes), but is {}", site[0].type());
  const Term running = (logits - reduce("max", logits, {1}, true)).call("exp").call("cumsum", {{"axis", 1}});
  const Term shares = drawn(site, "random.uniform", {logits.extent(0), site.integer("sample_size", 1)}, DType::F64);
  const Term classes = call("searchsorted", {running, shares * reduce("max", running, {1}, true)}, {{"right", true}});
  const Term last = number(site.builder(), logits.extent(1) - 1).cast(classes.dtype());
  return call("minimum", {classes, last}).cast(site.dtype("dtype", DType::I32));
}

}  // namespace

void addRandom(Converters& table) {
  for (const auto& entry : {std::pair("RandomUniform", &uniform), std::pair("RandomNormal", &normal)}) {
    const auto draw = entry.second;
    table[entry.first] = [=](Site& site) {
      return draw(site, site.integers("shape"), site.dtype("dtype", DType::F32));
    };
    table[entry.first + std::string("Like")] = [=](Site& site) {
      return draw(site, site[0].extents(), site.dtype("dtype", site[0].dtype()));
    };
  }
  table["Bernoulli"] = convertBernoulli;
  table["Multinomial"] = convertMultinomial;
}

}  // namespace irc::onnx
