#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "irc/te/Expr.h"
#include "text/Lexer.h"
#include "text/NameStack.h"

namespace irc::plan {

/// Reads what `te::print` writes, and simplifies nothing. Every failure throws a located `Error`.
class ExprReader {
 public:
  using Tensors = std::unordered_map<std::string, te::Tensor>;

  ExprReader(text::Lexer& in, const Tensors& tensors) : in_(in), tensors_(tensors) {}

  /// The axes and `let` values that are read while it lives end with it.
  class Scope {
   public:
    explicit Scope(ExprReader& reader) : reader_(reader), outerNames_(reader.names_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { reader_.names_.truncate(outerNames_); }

   private:
    ExprReader& reader_;
    size_t outerNames_;
  };

  /// Calls `readItem` for each item between two brackets, with commas between them.
  void readList(std::string_view open, std::string_view close, const std::function<void()>& readItem);
  /// `(i < 4, j < 8)`. Until `forgetAxes`, one name and extent are one axis, as they were when printed.
  te::Exprs readAxes();
  void forgetAxes() { axes_.clear(); }
  /// Any number of `let name = value;`.
  void readLets();
  te::Expr read() { return readInfix(1); }
  /// A value of `dtype`, which a number without a suffix takes.
  te::Expr read(DType dtype);
  te::Expr readLoad();
  /// `%name`.
  te::Tensor readTensor();
  /// A literal of `dtype`, without a suffix.
  te::Expr readElement(DType dtype);
  int64_t readInteger(int64_t least, int64_t most);
  DType readDType();
  /// `extent n = 1..8;`, whose name later formulas may use.
  void readExtentDeclaration();
  /// A formula such as `2 * n + 1`. In an expression it stands after a `$`.
  Extent readExtent();

 private:
  te::Expr readInfix(int leastPrecedence);
  te::Expr readOperand();
  te::Expr readUnnestedOperand();
  te::Expr readLiteral();
  Extent readExtentProduct();
  Extent readExtentFactor();
  void enter();
  te::Expr readCall(const text::Token& name);
  te::Expr readReduction(te::Op combiner);
  /// Gives the errors of te's constructors the place of `token`.
  te::Expr at(const text::Token& token, const std::function<te::Expr()>& build) const;

  text::Lexer& in_;
  const Tensors& tensors_;
  text::NameStack<te::Expr> names_;
  std::map<std::pair<std::string_view, std::string>, te::Expr> axes_;
  std::map<std::string_view, Extent> extents_;
  int nesting_ = 0;
};

}  // namespace irc::plan
