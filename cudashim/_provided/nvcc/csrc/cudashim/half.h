// half and bfloat16. Each operation is done in a wider type, and rounded once.
#pragma once

#include "intrinsics.h"

namespace c10 {
struct Half;
struct BFloat16;
}  // namespace c10

struct __half_raw {
  unsigned short x;
};
struct __half2_raw {
  unsigned short x, y;
};
struct __nv_bfloat16_raw {
  unsigned short x;
};
struct __nv_bfloat162_raw {
  unsigned short x, y;
};

namespace cudashim {

struct HalfFormat {
  static float widen(unsigned bits) {
    const unsigned rest = (bits & 0x7fff) << 13;
    const unsigned finite = __float_as_uint(__uint_as_float(rest) * 0x1p112f);
    return __uint_as_float((bits & 0x8000) << 16 |
                           (rest >= 0x0f800000 ? rest | 0x7f800000 : finite));
  }
  static unsigned short narrow(float x) {
    const unsigned bits = __float_as_uint(x), size = bits & 0x7fffffff;
    const unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const unsigned subnormal = __float_as_uint(__uint_as_float(size) + 0.5f) - 0x3f000000;
    const unsigned finite = size < 0x38800000 ? subnormal : size < 0x47800000 ? normal : 0x7c00;
    return size > 0x7f800000 ? 0x7fff : (bits >> 16 & 0x8000) | finite;
  }
};

struct Bfloat16Format {
  static float widen(unsigned bits) { return __uint_as_float(bits << 16); }
  static unsigned short narrow(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// Rounds to odd, so that a second rounding gives what a single one would have.
inline float float_for_narrowing(double x) {
  const float nearest = x;
  if (nearest == x || x != x) return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (std::fabs(nearest) > std::fabs(x))) | 1);
}

// `direction` is -1 for down, 1 for up and 0 for towards zero.
template <class T>
T narrow_towards(double x, int direction) {
  T result(x);
  const double nearest = float(result);
  const bool outwards = direction != 0 && (direction < 0) == std::signbit(x);
  if (outwards && std::fabs(nearest) < std::fabs(x)) ++result.__x;
  if (!outwards && std::fabs(nearest) > std::fabs(x)) --result.__x;
  return result;
}

template <class A, class B>
using IfSame = std::enable_if_t<std::is_same_v<A, B>, int>;

}  // namespace cudashim

// Operators are templates: torch switches CUDA's off, so programs may define their own.
#define CUDASHIM_OPERATOR(T, T2, op)              \
  template <class U, cudashim::IfSame<U, T> = 0>  \
  T operator op(const U& a, const U& b) {         \
    return float(a) op float(b);                  \
  }                                               \
  template <class U, cudashim::IfSame<U, T> = 0>  \
  T& operator op## = (U & a, const T& b) {        \
    return a = float(a) op float(b);              \
  }                                               \
  template <class U, cudashim::IfSame<U, T2> = 0> \
  T2 operator op(const U& a, const U& b) {        \
    return {a.x op b.x, a.y op b.y};              \
  }                                               \
  template <class U, cudashim::IfSame<U, T2> = 0> \
  T2& operator op## = (U & a, const T2& b) {      \
    return a = a op b;                            \
  }

#define CUDASHIM_NARROW_1(T, T2, name, name2, result) \
  inline T name(T x) {                                \
    const float a = x;                                \
    return result;                                    \
  }                                                   \
  inline T2 name2(T2 x) { return {name(x.x), name(x.y)}; }
#define CUDASHIM_NARROW_2(T, T2, name, suffix, result) \
  inline T name##suffix(T x, T y) {                    \
    const float a = x, b = y;                          \
    return result;                                     \
  }                                                    \
  inline T2 name##2##suffix(T2 x, T2 y) { return {name##suffix(x.x, y.x), name##suffix(x.y, y.y)}; }
#define CUDASHIM_NARROW_FMA(T, T2, suffix, finish)                         \
  inline T __hfma##suffix(T x, T y, T z) {                                 \
    const float a = T(double(float(x)) * float(y) + float(z));             \
    return finish;                                                         \
  }                                                                        \
  inline T2 __hfma2##suffix(T2 x, T2 y, T2 z) {                            \
    return {__hfma##suffix(x.x, y.x, z.x), __hfma##suffix(x.y, y.y, z.y)}; \
  }
#define CUDASHIM_NARROW_ARITHMETIC(T, T2, name, op) \
  CUDASHIM_OPERATOR(T, T2, op)                      \
  CUDASHIM_NARROW_2(T, T2, name, , a op b)          \
  CUDASHIM_NARROW_2(T, T2, name, _rn, a op b)       \
  CUDASHIM_NARROW_2(T, T2, name, _sat, __saturatef(a op b))
#define CUDASHIM_NARROW_TEST(T, T2, name, result)                                                 \
  inline bool __h##name(T x, T y) {                                                               \
    const float a = x, b = y;                                                                     \
    return result;                                                                                \
  }                                                                                               \
  inline T2 __h##name##2(T2 x, T2 y) { return {T(__h##name(x.x, y.x)), T(__h##name(x.y, y.y))}; } \
  inline bool __hb##name##2(T2 x, T2 y) { return __h##name(x.x, y.x) && __h##name(x.y, y.y); }
#define CUDASHIM_NARROW_COMPARISON(T, T2, name, op)             \
  CUDASHIM_NARROW_TEST(T, T2, name, a == a && b == b && a op b) \
  CUDASHIM_NARROW_TEST(T, T2, name##u, a != a || b != b || a op b)
#define CUDASHIM_NARROW_FROM(T, name, From)                                \
  inline T name##_rn(From x) { return x; }                                 \
  inline T name##_rz(From x) { return cudashim::narrow_towards<T>(x, 0); } \
  inline T name##_ru(From x) { return cudashim::narrow_towards<T>(x, 1); } \
  inline T name##_rd(From x) { return cudashim::narrow_towards<T>(x, -1); }
#define CUDASHIM_NARROW_INTEGER(T, n, name, Integer) \
  CUDASHIM_NARROW_FROM(T, __##name##2##n, Integer)   \
  CUDASHIM_TO_INTEGER(__##n##2##name, Integer, T)

// `n` is the type's name inside function names.
#define CUDASHIM_NARROW(T, T2, n, Format, Torch)                                          \
  struct alignas(2) T {                                                                   \
    T() = default;                                                                        \
    T(float x) : __x(Format::narrow(x)) {}                                                \
    template <class U, std::enable_if_t<std::is_arithmetic_v<U>, int> = 0>                \
    T(U x) : T(cudashim::float_for_narrowing(x)) {}                                       \
    constexpr T(T##_raw raw) : __x(raw.x) {}                                              \
    template <class U, cudashim::IfSame<U, Torch> = 0>                                    \
    T(const U& other) : __x(other.x) {}                                                   \
    operator float() const { return Format::widen(__x); }                                 \
    operator T##_raw() const { return {__x}; }                                            \
    template <class U, cudashim::IfSame<U, Torch> = 0>                                    \
    operator U() const {                                                                  \
      return U(__x, U::from_bits());                                                      \
    }                                                                                     \
    unsigned short __x;                                                                   \
  };                                                                                      \
  struct alignas(4) T2 {                                                                  \
    T2() = default;                                                                       \
    constexpr T2(const T& x, const T& y) : x(x), y(y) {}                                  \
    constexpr T2(T2##_raw raw) : x(T##_raw{raw.x}), y(T##_raw{raw.y}) {}                  \
    operator T2##_raw() const { return {x.__x, y.__x}; }                                  \
    T x, y;                                                                               \
  };                                                                                      \
  inline float __##n##2float(T x) { return x; }                                           \
  inline T __float2##n(float x) { return x; }                                             \
  inline T __double2##n(double x) { return x; }                                           \
  CUDASHIM_NARROW_FROM(T, __float2##n, float)                                             \
  CUDASHIM_NARROW_INTEGER(T, n, short, short)                                             \
  CUDASHIM_NARROW_INTEGER(T, n, ushort, unsigned short)                                   \
  CUDASHIM_NARROW_INTEGER(T, n, int, int)                                                 \
  CUDASHIM_NARROW_INTEGER(T, n, uint, unsigned)                                           \
  CUDASHIM_NARROW_INTEGER(T, n, ll, long long)                                            \
  CUDASHIM_NARROW_INTEGER(T, n, ull, unsigned long long)                                  \
  CUDASHIM_SAME_BITS(__##n##_as_short, short, T)                                          \
  CUDASHIM_SAME_BITS(__##n##_as_ushort, unsigned short, T)                                \
  CUDASHIM_SAME_BITS(__short_as_##n, T, short)                                            \
  CUDASHIM_SAME_BITS(__ushort_as_##n, T, unsigned short)                                  \
  inline T2 make_##n##2(T x, T y) { return {x, y}; }                                      \
  inline T2 __halves2##n##2(T x, T y) { return {x, y}; }                                  \
  inline T2 __##n##2##n##2(T x) { return {x, x}; }                                        \
  inline T2 __float2##n##2_rn(float x) { return {x, x}; }                                 \
  inline T2 __floats2##n##2_rn(float x, float y) { return {x, y}; }                       \
  inline T2 __float22##n##2_rn(float2 v) { return {v.x, v.y}; }                           \
  inline float2 __##n##22float2(T2 v) { return {v.x, v.y}; }                              \
  inline float __low2float(T2 v) { return v.x; }                                          \
  inline float __high2float(T2 v) { return v.y; }                                         \
  inline T __low2##n(T2 v) { return v.x; }                                                \
  inline T __high2##n(T2 v) { return v.y; }                                               \
  inline T2 __low2##n##2(T2 v) { return {v.x, v.x}; }                                     \
  inline T2 __high2##n##2(T2 v) { return {v.y, v.y}; }                                    \
  inline T2 __lows2##n##2(T2 a, T2 b) { return {a.x, b.x}; }                              \
  inline T2 __highs2##n##2(T2 a, T2 b) { return {a.y, b.y}; }                             \
  inline T2 __lowhigh2highlow(T2 v) { return {v.y, v.x}; }                                \
  CUDASHIM_NARROW_ARITHMETIC(T, T2, __hadd, +)                                            \
  CUDASHIM_NARROW_ARITHMETIC(T, T2, __hsub, -)                                            \
  CUDASHIM_NARROW_ARITHMETIC(T, T2, __hmul, *)                                            \
  CUDASHIM_NARROW_ARITHMETIC(T, T2, __hdiv, /)                                            \
  inline T2 __h2div(T2 a, T2 b) { return __hdiv2(a, b); }                                 \
  CUDASHIM_NARROW_2(T, T2, __hmin, , min(a, b))                                           \
  CUDASHIM_NARROW_2(T, T2, __hmax, , max(a, b))                                           \
  CUDASHIM_NARROW_2(T, T2, __hmin, _nan, a != a || b != b ? NAN : min(a, b))              \
  CUDASHIM_NARROW_2(T, T2, __hmax, _nan, a != a || b != b ? NAN : max(a, b))              \
  CUDASHIM_NARROW_FMA(T, T2, , a)                                                         \
  CUDASHIM_NARROW_FMA(T, T2, _sat, __saturatef(a))                                        \
  CUDASHIM_NARROW_FMA(T, T2, _relu, a < 0 ? 0.f : a)                                      \
  CUDASHIM_NARROW_COMPARISON(T, T2, eq, ==)                                               \
  CUDASHIM_NARROW_COMPARISON(T, T2, ne, !=)                                               \
  CUDASHIM_NARROW_COMPARISON(T, T2, lt, <)                                                \
  CUDASHIM_NARROW_COMPARISON(T, T2, le, <=)                                               \
  CUDASHIM_NARROW_COMPARISON(T, T2, gt, >)                                                \
  CUDASHIM_NARROW_COMPARISON(T, T2, ge, >=)                                               \
  inline bool __hisnan(T x) { return std::isnan(float(x)); }                              \
  inline T2 __hisnan2(T2 v) { return {T(__hisnan(v.x)), T(__hisnan(v.y))}; }              \
  inline int __hisinf(T x) { return std::isinf(float(x)) ? (float(x) < 0 ? -1 : 1) : 0; } \
  CUDASHIM_NARROW_1(T, T2, __hneg, __hneg2, -a)                                           \
  CUDASHIM_NARROW_1(T, T2, __habs, __habs2, std::fabs(a))                                 \
  CUDASHIM_NARROW_1(T, T2, hrcp, h2rcp, 1 / a)                                            \
  CUDASHIM_NARROW_1(T, T2, hrsqrt, h2rsqrt, rsqrtf(a))                                    \
  CUDASHIM_NARROW_1(T, T2, hexp10, h2exp10, std::pow(10.f, a))                            \
  CUDASHIM_NARROW_1(T, T2, hsqrt, h2sqrt, std::sqrt(a))                                   \
  CUDASHIM_NARROW_1(T, T2, hexp, h2exp, std::exp(a))                                      \
  CUDASHIM_NARROW_1(T, T2, hexp2, h2exp2, std::exp2(a))                                   \
  CUDASHIM_NARROW_1(T, T2, hlog, h2log, std::log(a))                                      \
  CUDASHIM_NARROW_1(T, T2, hlog2, h2log2, std::log2(a))                                   \
  CUDASHIM_NARROW_1(T, T2, hlog10, h2log10, std::log10(a))                                \
  CUDASHIM_NARROW_1(T, T2, hsin, h2sin, std::sin(a))                                      \
  CUDASHIM_NARROW_1(T, T2, hcos, h2cos, std::cos(a))                                      \
  CUDASHIM_NARROW_1(T, T2, htanh, h2tanh, std::tanh(a))                                   \
  CUDASHIM_NARROW_1(T, T2, hceil, h2ceil, std::ceil(a))                                   \
  CUDASHIM_NARROW_1(T, T2, hfloor, h2floor, std::floor(a))                                \
  CUDASHIM_NARROW_1(T, T2, htrunc, h2trunc, std::trunc(a))                                \
  CUDASHIM_NARROW_1(T, T2, hrint, h2rint, std::rint(a))                                   \
  template <class U, cudashim::IfSame<U, T> = 0>                                          \
  T operator-(const U& x) {                                                               \
    return __hneg(x);                                                                     \
  }                                                                                       \
  template <class U, cudashim::IfSame<U, T2> = 0>                                         \
  T2 operator-(const U& x) {                                                              \
    return __hneg2(x);                                                                    \
  }

CUDASHIM_NARROW(__half, __half2, half, cudashim::HalfFormat, c10::Half)
CUDASHIM_NARROW(__nv_bfloat16, __nv_bfloat162, bfloat16, cudashim::Bfloat16Format, c10::BFloat16)
