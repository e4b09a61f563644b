#include "irc/ir/Builder.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>

#include "Errors.h"
#include "support/Limits.h"

namespace irc {
namespace {

Type vector(int64_t size, DType dtype = DType::F32) { return {dtype, {size}}; }

Type sameType(const Call& c) { return c.type(0); }

OpDef computing(std::string name, std::function<te::Expr(const Call&, const te::Exprs&)> compute) {
  return {.name = std::move(name), .inputs = {"x"}, .infer = sameType, .compute = std::move(compute)};
}

/// An operator that applies `inner` `times` times.
OpDef repeating(std::string name, const std::string& inner, int times) {
  return {.name = std::move(name), .inputs = {"x"}, .infer = sameType, .expand = [=](Builder& b, const Call& c) {
            Value value = c[0];
            for (int i = 0; i < times; ++i) value = b.call(inner, {value});
            return value;
          }};
}

class Graphs : public ::testing::Test {
 protected:
  Graphs() {
    OpDef negate = computing("neg", [](const Call& c, const te::Exprs& i) { return -c.input(0)(i); });
    negate.builtin = true;
    ops->add(negate);
    b.setLoc(SourceLoc::named("call"));
  }

  FunctionRef calling(const std::string& op, const std::string& name = "f") const {
    Builder inner(ops, name);
    return inner.finish(inner.call(op, {inner.param("x", vector(4))}));
  }
  FunctionRef calling(const FunctionRef& callee, int times, const std::string& name = {}) const {
    Builder outer(ops, name);
    Value value = outer.param("x", vector(4));
    for (int i = 0; i < times; ++i) value = outer.call(callee, {value});
    return outer.finish(value);
  }

  std::shared_ptr<Registry> ops = std::make_shared<Registry>();
  Builder b{ops, "main"};
  Value x = b.param("x", vector(4));
};

TEST_F(Graphs, AttributesAreCheckedNormalisedAndFilledIn) {
  OpDef def = repeating("op", "neg", 1);
  def.attrs = {{"alpha", AttrKind::Real},
               {"keepdims", AttrKind::Bool, false},
               {"axes", AttrKind::Ints, Attr()},
               {"dtype", AttrKind::DType, ""}};
  ops->add(def);
  const Value value = b.call("op", {x}, {{"axes", 2}, {"keepdims", 1}, {"alpha", 3}});
  EXPECT_EQ(b[value].attrs, (Attrs{{"alpha", 3.0}, {"keepdims", true}, {"axes", Shape{2}}, {"dtype", ""}}));
  EXPECT_REFUSED(b.call("op", {x}), "'alpha' is missing");
  EXPECT_REFUSED(b.call("op", {x}, {{"alpha", Attr()}}), "takes a number, not None");
  EXPECT_REFUSED(b.call("op", {x}, {{"alpha", 1}, {"keep_dims", true}}), "did you mean 'keepdims'?");
  EXPECT_REFUSED(b.call("op", {x}, {{"alpha", 1}, {"keepdims", 2}}), "True or False, not 2");
  EXPECT_REFUSED(b.call("op", {x}, {{"alpha", 1}, {"dtype", "float"}}), "takes a dtype");
  EXPECT_REFUSED(b.call("op", {x}, {{"alpha", 1}, {"alpha", 2}}), "given twice");
}

TEST_F(Graphs, OverloadsArePickedByWhatTheyAccept) {
  for (const DType dtype : {DType::I8, DType::F32}) {
    OpDef def = repeating("op", "neg", 1);
    def.inputs = {std::string(dtypeName(dtype))};
    def.infer = [dtype](const Call& c) {
      if (c.type(0).dtype() != dtype) throw c.error("needs {}", dtype);
      return c.type(0);
    };
    ops->add(def);
  }
  const Value value = b.call("op", {x});
  EXPECT_EQ(b[value].op->inputs.front(), "float32");
  EXPECT_REFUSED(b.call("op", {b.param("y", vector(4, DType::I32))}), "call: error: op: needs int8");
  EXPECT_REFUSED(b.call("op", {x, x}), "but got 2");
  EXPECT_REFUSED(b.call("op", {b.tuple({x})}), "must be a tensor");
  EXPECT_REFUSED(b.call("nge", {x}), "did you mean 'neg'?");
}

TEST_F(Graphs, IncompleteAndRepeatedDefinitionsAreRefused) {
  EXPECT_REFUSED(ops->add({.name = "op", .inputs = {"x"}}), "no type rule");
  EXPECT_REFUSED(ops->add({.name = "op", .inputs = {"x"}, .infer = sameType}), "no body");
  ops->add(repeating("op", "neg", 1));
  EXPECT_REFUSED(ops->add(repeating("op", "neg", 2)), "defined twice");
}

TEST_F(Graphs, AUsersComputeIsCheckedAtEachCall) {
  OpDef shifted = computing("shifted", [](const Call& c, const te::Exprs& i) { return c.input(0)({i[0] + 1}); });
  shifted.loc = SourceLoc::named("definition");
  ops->add(shifted);
  ops->add(computing("indices", [](const Call&, const te::Exprs& i) { return i[0]; }));
  ops->add(computing("stray", [](const Call& c, const te::Exprs&) { return c.input(0)({te::axis("k", 4)}); }));
  EXPECT_REFUSED(b.call("shifted", {x}), "call: error: shifted: ");
  EXPECT_REFUSED(b.call("shifted", {x}), "definition: note: ");
  EXPECT_REFUSED(b.call("indices", {x}), "computes int64");
  EXPECT_REFUSED(b.call("stray", {x}), "the index 'k'");
  EXPECT_EQ(b.nodes().size(), 1U);
}

TEST_F(Graphs, AUsersExpansionIsCheckedAtEachCall) {
  ops->add({.name = "wrong", .inputs = {"x"}, .infer = sameType, .expand = [](Builder& inner, const Call&) {
              return inner.scalar(DType::F32, 1);
            }});
  EXPECT_REFUSED(b.call("wrong", {x}), "the body gives float32, but the signature says Tensor[(4), float32]");
  ops->add(repeating("ping", "pong", 1));
  ops->add(repeating("pong", "ping", 1));
  EXPECT_REFUSED(b.call("ping", {x}), "expands to itself: ping -> pong -> ping");

  for (int i = 0; i <= kMaxExpansionDepth; ++i) {
    ops->add(repeating(fmt::format("wide{}", i), i > 0 ? fmt::format("wide{}", i - 1) : "neg", 2));
    ops->add(repeating(fmt::format("deep{}", i), i > 0 ? fmt::format("deep{}", i - 1) : "neg", 1));
  }
  EXPECT_REFUSED(b.call("wide60", {x}), "past the limit");
  EXPECT_REFUSED(b.call(fmt::format("deep{}", kMaxExpansionDepth), {x}), "nest deeper");
  EXPECT_EQ(primitiveForm(*calling("wide3"))->nodes().size(), 1U + 16U);
}

TEST_F(Graphs, AnExpansionsCallOutlivesTheBuildersGrowth) {
  ops->add({.name = "op", .inputs = {"x"}, .infer = sameType, .expand = [](Builder& inner, const Call& c) {
              const Type& type = c.type(0);
              for (int i = 0; i < 1000; ++i) inner.scalar(DType::F32, i);
              return inner.constant(Tensor(type.dtype(), type.shape()));
            }});
  const Value value = b.call("op", {x});
  EXPECT_EQ(b.type(b.expand(b[value])), vector(4));
}

TEST_F(Graphs, TypesAndCallsHaveLimits) {
  EXPECT_REFUSED(b.param("y", {DType::F32, {1LL << 32, 1LL << 32}}), "call: error: ");
  Value value = x;
  EXPECT_REFUSED(while (true) value = b.tuple({value}), "nest deeper");
  value = x;
  EXPECT_REFUSED(while (true) value = b.tuple(Values(100, value)), "fields");
  FunctionRef fn = calling("neg");
  EXPECT_REFUSED(while (true) fn = calling(fn, 1), "calls nest deeper");
  fn = calling("neg");
  EXPECT_REFUSED(while (true) fn = calling(fn, 2), "with its calls inlined");
}

TEST_F(Graphs, FinishDropsDeadNodesAndMovesParametersFirst) {
  const Value negated = b.call("neg", {x});
  b.call("neg", {negated});
  b.param("unused", vector(2));
  const FunctionRef fn = b.finish(b.field(b.tuple({x, negated}), 1));
  ASSERT_EQ(fn->nodes().size(), 3U);
  EXPECT_EQ(fn->nodes()[1].name, "unused");
  EXPECT_EQ((*fn)[fn->result()].operands, Values{fn->params()[0]});
  EXPECT_EQ(usersOf(*fn)[0], Values{fn->result()});
}

TEST_F(Graphs, RewriteChecksTheUsersOfARetypedValueAgain) {
  const Value first = b.call("neg", {x});
  const FunctionRef fn = b.finish(b.call("neg", {first}));
  const FunctionRef changed = rewrite(*fn, [&](Builder& inner, const Node&, Value old) {
    return old == first ? std::optional(inner.scalar(DType::I32, 1)) : std::nullopt;
  });
  EXPECT_EQ(changed->resultType(), Type(DType::I32, {}));
}

TEST_F(Graphs, MapFunctionsChangesEachFunctionOnceAndRepointsCalls) {
  const FunctionRef helper = calling("neg", "helper");
  const Module module{ops, {helper, calling(calling(helper, 2), 2, "top")}};
  int visits = 0;
  const Module mapped = mapFunctions(module, [&](const FunctionRef& fn) {
    ++visits;
    return rewrite(*fn, [](Builder&, const Node&, Value) { return std::nullopt; });
  });
  EXPECT_EQ(visits, 3);
  verify(mapped);
  EXPECT_EQ(mapped.entry()->name(), "top");
  EXPECT_EQ(primitiveForm(*mapped.entry())->nodes().size(), 1U + 4U);
  EXPECT_REFUSED(verify({ops, {helper, mapped.entry()}}), "@helper is not among");
  EXPECT_REFUSED(verify({ops, {helper, helper}}), "two functions");
}

TEST_F(Graphs, VerifyFindsANodeOfTheWrongType) {
  Node node = b[b.call("neg", {x})];
  node.type = vector(5);
  const Module module{ops, {b.finish(b.append(node))}};
  EXPECT_REFUSED(verify(module), "its operands give Tensor[(4), float32]");
}

TEST_F(Graphs, BindParamsMakesConstants) {
  const FunctionRef fn = calling("neg");
  const FunctionRef bound = bindParams(*fn, {{"x", Tensor(DType::F32, {4})}});
  EXPECT_TRUE(bound->params().empty());
  EXPECT_EQ(bound->nodes()[0].kind, NodeKind::Constant);
  EXPECT_REFUSED(bindParams(*fn, {{"x", Tensor(DType::F32, {5})}}), "Tensor[(5), float32]");
}

TEST_F(Graphs, NothingRecursesOnALongChain) {
  Value value = x;
  for (int i = 0; i < 100'000; ++i) value = b.call("neg", {value});
  EXPECT_EQ(primitiveForm(*b.finish(value))->nodes().size(), 100'001U);
}

}  // namespace
}  // namespace irc
