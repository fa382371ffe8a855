// Casts and shifts that give what PTX gives where C++ leaves the result undefined.
// rewrite_arithmetic.py puts these into device code. It cannot know types, so each leaves alone
// whatever it is not for.
#pragma once

#include "half.h"

namespace cudashim {

template <class T>
using Plain = std::remove_cv_t<std::remove_reference_t<T>>;
// Other values are taken by value, since a bit-field or a constant has no address to bind to.
template <class T>
constexpr bool is_object = std::is_class_v<Plain<T>> || std::is_union_v<Plain<T>>;
template <class T>
using IfObject = std::enable_if_t<is_object<T>, int>;
template <class T>
using IfScalar = std::enable_if_t<!is_object<T>, int>;

template <class T, class... Candidates>
constexpr bool is_one_of = (std::is_same_v<Plain<T>, Candidates> || ...);
template <class T>
constexpr bool is_narrow_real = is_one_of<T, __half, __nv_bfloat16, c10::Half, c10::BFloat16>;
template <class T>
constexpr bool is_real = is_narrow_real<T> || is_one_of<T, float, double>;
template <class T>
constexpr bool is_whole = std::is_integral_v<Plain<T>> && !is_one_of<T, bool>;

// nvcc converts to a type of fewer than 32 bits by saturating at 32, and dropping the high bits.
template <class To, class From>
constexpr Plain<To> to_whole(const From& value) {
  using Word = std::conditional_t<std::is_signed_v<Plain<To>>, int, unsigned>;
  using Wide = std::conditional_t<(sizeof(To) < 4), Word, Plain<To>>;
  return saturated<Wide>(std::conditional_t<is_one_of<From, double>, double, float>(value));
}

// Wraps the operand of a cast to `To`.
template <class To, class From, IfScalar<From> = 0>
constexpr auto cast_operand(From value) {
  if constexpr (is_whole<To> && is_real<From>) {
    return to_whole<To>(value);
  } else {
    return value;
  }
}
template <class To, class From, IfObject<From> = 0>
constexpr decltype(auto) cast_operand(From&& value) {
  if constexpr (is_whole<To> && is_narrow_real<From>) {
    return to_whole<To>(value);
  } else {
    return std::forward<From>(value);
  }
}

template <class From>
struct Converted {
  template <class To, std::enable_if_t<std::is_convertible_v<From, To>, int> = 0>
  constexpr operator To() const {
    return cast_operand<To>(value);
  }
  From value;
};

// Wraps a value that the compiler has said it converts to an integer without a cast.
template <class From>
constexpr auto converted(From value) {
  if constexpr (is_real<From>) {
    return Converted<From>{value};
  } else {
    return value;
  }
}

// `a << b` becomes `a << gpu << b`, and `a <<= b` becomes `a <<= gpu = b`. Neither needs to know
// where an operand begins or ends.
template <class T>
struct LeftOperand {
  T value;
};
template <class T>
struct RightOperand {
  T value;
};
struct Gpu {
  template <class T, IfScalar<T> = 0>
  constexpr RightOperand<T> operator=(T value) const {
    return {value};
  }
  template <class T, IfObject<T> = 0>
  constexpr RightOperand<T&&> operator=(T&& value) const {
    return {std::forward<T>(value)};
  }
};
constexpr Gpu gpu;

template <class T>
constexpr bool is_bits = std::is_integral_v<Plain<T>> ||
                         (std::is_enum_v<Plain<T>> && std::is_convertible_v<Plain<T>, int>);

// PTX takes the amount as 32 unsigned bits, and clamps it to the width.
#define CUDASHIM_SHIFT(op, beyond)                                                   \
  template <class A, IfScalar<A> = 0>                                                \
  constexpr LeftOperand<A> operator op(A a, Gpu) {                                   \
    return {a};                                                                      \
  }                                                                                  \
  template <class A, IfObject<A> = 0>                                                \
  constexpr LeftOperand<A&&> operator op(A&& a, Gpu) {                               \
    return {std::forward<A>(a)};                                                     \
  }                                                                                  \
  template <class A, class B>                                                        \
  constexpr decltype(auto) operator op(LeftOperand<A> left, B b) {                   \
    if constexpr (is_bits<A> && is_bits<B>) {                                        \
      const auto a = +left.value;                                                    \
      return Plain<decltype(a)>(unsigned(b) < 8 * sizeof(a) ? a op unsigned(b) : beyond); \
    } else {                                                                         \
      return std::forward<A>(left.value) op b;                                       \
    }                                                                                \
  }                                                                                  \
  template <class A, class B>                                                        \
  constexpr A&& operator op##=(A&& a, RightOperand<B> right) {                       \
    if constexpr (is_bits<A> && is_bits<B>) {                                        \
      a = a op gpu op right.value;                                                   \
    } else {                                                                         \
      a op##= std::forward<B>(right.value);                                         \
    }                                                                                \
    return std::forward<A>(a);                                                       \
  }
CUDASHIM_SHIFT(<<, 0)
CUDASHIM_SHIFT(>>, -(a < 0))
#undef CUDASHIM_SHIFT

#define CUDASHIM_UPDATE(op)                                    \
  template <class A, class B>                                  \
  constexpr A&& operator op##=(A&& a, RightOperand<B> right) { \
    if constexpr (is_whole<A> && is_real<B>) {                 \
      a = to_whole<A>(a op(+right.value));                     \
    } else {                                                   \
      a op##= std::forward<B>(right.value);                   \
    }                                                          \
    return std::forward<A>(a);                                 \
  }
CUDASHIM_UPDATE(+)
CUDASHIM_UPDATE(-)
CUDASHIM_UPDATE(*)
CUDASHIM_UPDATE(/)
#undef CUDASHIM_UPDATE

}  // namespace cudashim
