#include "ir/Loop.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "Errors.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

const Extent kLength = Extent::named("length");
const Extent kFound = Extent::named("found");
const Type kIndex(DType::I64, {});
const Type kFlag(DType::Bool, {});

Type floats(Extents extents) { return {DType::F32, std::move(extents)}; }

class Loops : public ::testing::Test {
 protected:
  Loops() {
    const auto sameType = [](const Call& c) { return c.type(0); };
    const auto listType = [](const Call& c) { return Type(DType::I64, {c.attr("extent").extent()}); };
    const auto position = [](const Call&, const te::Exprs& i) { return i[0]; };
    const std::vector<AttrDef> extent{{"extent", AttrKind::Int}};
    ops->add({.name = "neg", .inputs = {"x"}, .infer = sameType, .compute = [](const Call& c, const te::Exprs& i) {
                return -c.input(0)(i);
              }});
    ops->add({.name = "twice", .inputs = {"x"}, .infer = sameType, .expand = [](Builder& in, const Call& c) {
                return in.call("neg", {in.call("neg", {c[0]})});
              }});
    ops->add({.name = "count",
              .inputs = {"n"},
              .attrs = extent,
              .infer = listType,
              .compute = position,
              .setsExtent = true,
              .builtin = true});
    ops->add({.name = "list", .attrs = extent, .infer = listType, .compute = position, .builtin = true});
    ops->add({.name = "first",
              .inputs = {"x"},
              .infer = [](const Call&) { return kIndex; },
              .compute = [](const Call&, const te::Exprs&) { return te::Expr(0); }});
  }

  /// Carries and stacks its `carried` parameters, of which it changes the last.
  FunctionRef body(const std::vector<Type>& carried, const std::vector<Type>& others = {}) const {
    Builder in(ops);
    in.param("step", kIndex);
    Values results;
    for (const Type& type : carried) results.push_back(in.param("carried", type));
    for (const Type& type : others) in.param("other", type);
    results.back() = in.call("twice", {results.back()});
    results.push_back(results.back());
    return in.finish(in.tuple(results));
  }

  Module scan() {
    const Values operands{b.param("h", floats({3})), b.param("x", floats({kLength, 5})), b.param("w", floats({7}))};
    const Value loop = b.loop(body({floats({3})}, {floats({5}), floats({7})}), operands,
                              {{"steps", kLength}, {"carried", 1}, {"scanned", 1}, {"backwards", Shape{0}}});
    return {ops, {b.finish(loop)}, {}};
  }

  std::shared_ptr<Registry> ops = std::make_shared<Registry>();
  Builder b{ops, "main"};
};

TEST_F(Loops, NameTheirPartsAndStackARowForEachStep) {
  const Module module = scan();
  verify(module);
  const Node& loop = module.entry()->nodes().back();
  EXPECT_EQ(loop.type, Type::tuple({floats({3}), floats({kLength, 3})}));
  const LoopParts parts(loop);
  EXPECT_EQ(parts.carried[0].id, 0);
  EXPECT_EQ(parts.scanned[0].id, 1);
  EXPECT_EQ(parts.invariant[0].id, 2);
  EXPECT_TRUE(parts.isBackwards[0]);
  EXPECT_FALSE(parts.dependsOnData());
}

TEST_F(Loops, StayLoopsWhenTheirBodiesChange) {
  const Module module = scan();
  const Module flat = mapFunctions(module, [](const FunctionRef& fn) { return primitiveForm(*fn); });
  verify(flat);
  for (const FunctionRef& fn : {flat.entry(), primitiveForm(*module.entry())}) {
    ASSERT_EQ(fn->nodes().back().kind, NodeKind::Loop);
    const auto negates = [](const Node& node) { return node.op && node.op->name == "neg"; };
    EXPECT_EQ(std::ranges::count_if(fn->nodes().back().callee->nodes(), negates), 2);
  }
  EXPECT_EQ(bindExtents(module, {{"length", 4}}).entry()->resultType(), Type::tuple({floats({3}), floats({4, 3})}));
}

TEST_F(Loops, RequireAsManyRowsAsSteps) {
  const Values operands{b.param("h", floats({3})), b.param("x", floats({6, 5}))};
  const auto add = [&](const Extent& steps) {
    return b.loop(body({floats({3})}, {floats({5})}), operands, {{"steps", steps}, {"carried", 1}, {"scanned", 1}});
  };
  EXPECT_TRUE(b[add(6)].requirements.empty());
  EXPECT_EQ(b[add(kLength)].requirements.at(0).condition, Condition::equal(6, kLength));
  EXPECT_REFUSED(add(7), "it takes 7 steps, but scans Tensor[(6, 5), float32]");
}

TEST_F(Loops, RefuseWhatDoesNotFit) {
  const Value h = b.param("h", floats({3}));
  const Value go = b.param("go", kFlag);
  const FunctionRef plain = body({floats({3})});
  EXPECT_REFUSED(b.loop(plain, {}, {}), "it needs 'steps', or a count");
  EXPECT_REFUSED(b.loop(plain, {h}, {{"steps", 2}, {"carried", 2}}), "'carried' is 2, but 1 operands are left");
  EXPECT_REFUSED(b.loop(plain, {h}, {{"steps", -1}, {"carried", 1}}), "it cannot take -1 steps");
  EXPECT_REFUSED(b.loop(plain, {h, h}, {{"carried", 1}}), "operand 1 must be an int64 scalar");
  EXPECT_REFUSED(b.loop(plain, {h, h}, {{"steps", 2}, {"carried", 1}}), "the body must take 3 parameters");
  EXPECT_REFUSED(b.loop(plain, {go}, {{"steps", 2}, {"carried", 1}}), "but gets bool");
  EXPECT_REFUSED(b.loop(plain, {h}, {{"steps", 2}, {"carried", 1}, {"backwards", Shape{0}}}), "'backwards' lists 0");
  EXPECT_REFUSED(b.loop(plain, {h}, {{"steps", 2}, {"carried", 1}, {"conditional", true}}), "must be a bool scalar");
  EXPECT_REFUSED(b.loop(body({kFlag, floats({3})}), {go, h}, {{"steps", 2}, {"carried", 2}, {"conditional", true}}),
                 "needs a name for that in 'extent'");
}

TEST_F(Loops, KeepTheNamesThatTheirBodiesSetInside) {
  Builder in(ops);
  const FunctionRef ragged = in.finish(in.tuple({in.call("count", {in.param("step", kIndex)}, {{"extent", kFound}})}));
  EXPECT_REFUSED(b.loop(ragged, {}, {{"steps", 2}}), "'found' may differ from step to step");
}

TEST_F(Loops, SetTheNumberOfStepsForWhoeverMentionsIt) {
  const Values operands{b.param("n", kIndex), b.param("h", floats({3}))};
  const Value loop = b.loop(body({floats({3})}), operands, {{"carried", 1}, {"extent", kFound}});
  EXPECT_EQ(b[loop].type.fields()[1], floats({kFound, 3}));
  EXPECT_TRUE(extentsSetBy(b[loop]).contains("found"));
  EXPECT_EQ((*b.finish(b.call("list", {}, {{"extent", kFound}}))).nodes().at(2).kind, NodeKind::Loop);
}

TEST_F(Loops, ASetterComesBeforeTheNodesThatMentionItsName) {
  const Value list = b.call("list", {}, {{"extent", kFound + 1}});
  const Value n = b.param("n", kIndex);
  b.call("count", {n}, {{"extent", kLength}});
  b.call("count", {b.call("neg", {n})}, {{"extent", kFound}});
  const FunctionRef fn = b.finish(list);
  std::vector<std::string> order;
  for (const Node& node : fn->nodes()) order.push_back(node.op ? node.op->name : node.name);
  EXPECT_EQ(order, (std::vector<std::string>{"n", "neg", "count", "list"}));
}

TEST_F(Loops, AnExtentCannotFollowFromItself) {
  const Value n = b.call("first", {b.call("list", {}, {{"extent", kFound}})});
  EXPECT_REFUSED(b.finish(b.call("count", {n}, {{"extent", kFound}})), "computed from the value itself");
}

}  // namespace
}  // namespace irc
