#pragma once

#include <functional>

#include "Support.h"

namespace irc::ops {

using Formula = std::function<Expr(const Expr& x, const Call&)>;

/// `formula` of each element. The result keeps the dtype unless `resultDType` says otherwise.
OpDef unary(std::string name, std::string summary, DTypes dtypes, Formula formula, std::vector<AttrDef> attrs = {},
            std::function<DType(const Call&)> resultDType = {});

/// `formula` of the elements of two operands of one dtype, which broadcast. The result has that dtype, or is a bool.
OpDef binary(std::string name, std::string_view summary, DTypes dtypes,
             std::function<Expr(const Expr&, const Expr&)> formula, bool compares = false);

}  // namespace irc::ops
