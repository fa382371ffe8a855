// The functions that device code has besides the C library's.
#pragma once

#include <time.h>

#include <cfenv>
#include <limits>

#include "warp.h"

namespace cudashim {

template <class Compute>
auto rounded(int mode, Compute compute) {
  const int before = std::fegetround();
  std::fesetround(mode);
  volatile auto result = compute();
  std::fesetround(before);
  return result;
}

// A GPU's conversions saturate, where the host's are undefined.
template <class Integer, class Real>
constexpr Integer saturated(Real whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole != whole)
    return sizeof(Integer) == 8 || sizeof(Real) == 8 ? 1ull << (8 * sizeof(Integer) - 1) : 0;
  if (whole <= Real(Limits::min())) return Limits::min();
  return whole >= Real(Limits::max()) ? Limits::max() : Integer(whole);
}

// As fmin and fmax, which the compiler would not inline.
template <class T>
T least(T a, T b) {
  return a < b || b != b ? a : b;
}
template <class T>
T greatest(T a, T b) {
  return a > b || b != b ? a : b;
}

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double> || std::is_integral_v<T>, double, float>;

// Newton's method on the tail, where erfc keeps its precision.
inline double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  if (y > 1) return -inverse_erfc(2 - y);
  double x = std::sqrt(-std::log(y));
  for (int step = 0; step < 8; ++step) {
    const double tail = std::erfc(x);
    x += std::log(tail / y) * tail * std::exp(x * x) / M_2_SQRTPI;
  }
  return x;
}

inline double inverse_erf(double y) {
  if (!(std::fabs(y) < 0.5)) return std::copysign(inverse_erfc(1 - std::fabs(y)), y);
  double x = y / M_2_SQRTPI;
  for (int step = 0; step < 6; ++step) x -= (std::erf(x) - y) * std::exp(x * x) / M_2_SQRTPI;
  return x;
}

inline double sin_pi(double x) {
  const double r = std::remainder(x, 2.0);
  return std::sin(M_PI * (std::fabs(r) > 0.5 ? std::copysign(1.0, r) - r : r));
}
inline double cos_pi(double x) { return sin_pi(0.5 - std::fabs(std::remainder(x, 2.0))); }

}  // namespace cudashim

#define CUDASHIM_MIN_MAX(Result, A, B)                                  \
  inline Result min(A a, B b) { return cudashim::least<Result>(a, b); } \
  inline Result max(A a, B b) { return cudashim::greatest<Result>(a, b); }
#define CUDASHIM_MIN_MAX_PAIR(Narrow, Wide) \
  CUDASHIM_MIN_MAX(Narrow, Narrow, Narrow)  \
  CUDASHIM_MIN_MAX(Wide, Wide, Wide)        \
  CUDASHIM_MIN_MAX(Wide, Narrow, Wide)      \
  CUDASHIM_MIN_MAX(Wide, Wide, Narrow)
CUDASHIM_MIN_MAX_PAIR(int, unsigned)
CUDASHIM_MIN_MAX_PAIR(long, unsigned long)
CUDASHIM_MIN_MAX_PAIR(long long, unsigned long long)
CUDASHIM_MIN_MAX_PAIR(float, double)
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

#ifdef CUDASHIM_IN_PLACE_OF_LIBM
CUDASHIM_IN_PLACE_OF_LIBM float fminf(float a, float b) noexcept { return min(a, b); }
CUDASHIM_IN_PLACE_OF_LIBM float fmaxf(float a, float b) noexcept { return max(a, b); }
#endif

// Templates, because newer C libraries declare some of these names themselves.
#define CUDASHIM_UNARY(name, result)                             \
  template <class T, class = decltype(float(std::declval<T>()))> \
  cudashim::Real<T> name(T given) {                              \
    const cudashim::Real<T> x = given;                           \
    return result;                                               \
  }                                                              \
  template <class = void>                                        \
  float name##f(float x) {                                       \
    return result;                                               \
  }
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 42
CUDASHIM_UNARY(rsqrt, 1 / std::sqrt(x))
#else  // plain functions, as CUDA's are: apex and its copies specialise a template of this name
inline double rsqrt(double x) { return 1 / std::sqrt(x); }
inline float rsqrt(float x) { return 1 / std::sqrt(x); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
double rsqrt(T x) {
  return 1 / std::sqrt(x);
}
#endif
CUDASHIM_UNARY(rcbrt, 1 / std::cbrt(x))
CUDASHIM_UNARY(sinpi, cudashim::sin_pi(x))
CUDASHIM_UNARY(cospi, cudashim::cos_pi(x))
CUDASHIM_UNARY(erfinv, cudashim::inverse_erf(x))
CUDASHIM_UNARY(erfcinv, cudashim::inverse_erfc(x))
CUDASHIM_UNARY(normcdf, 0.5 * std::erfc(-M_SQRT1_2 * x))
CUDASHIM_UNARY(normcdfinv, -M_SQRT2* cudashim::inverse_erfc(2.0 * x))

inline float pow(float x, int n) { return std::pow(x, float(n)); }
inline void sincos(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sinpi(x), *cosine = cospi(x);
}
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
inline double rhypot(double x, double y) { return 1 / std::hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return std::hypot(x, y, z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline double norm4d(double x, double y, double z, double w) {
  return std::hypot(norm3d(x, y, z), w);
}
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float rnorm4df(float x, float y, float z, float w) { return 1 / norm4d(x, y, z, w); }
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return min(max(x, 0.f), 1.f); }
inline float __frsqrt_rn(float x) { return 1 / std::sqrt(double(x)); }

// glibc declares these names, and defines none of them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __powf powf
#define __sincosf sincosf

// The volatile copy keeps the arithmetic from moving ahead of the change of mode.
#define CUDASHIM_DIRECTED(name, mode, Result, First, result, ...)       \
  inline Result name(First first, ##__VA_ARGS__) {                      \
    volatile First a = first;                                           \
    return cudashim::rounded(mode, [&]() -> Result { return result; }); \
  }
#define CUDASHIM_ROUNDED(name, Result, First, result, ...)                          \
  inline Result name##_rn(First a, ##__VA_ARGS__) { return result; }                \
  CUDASHIM_DIRECTED(name##_rz, FE_TOWARDZERO, Result, First, result, ##__VA_ARGS__) \
  CUDASHIM_DIRECTED(name##_ru, FE_UPWARD, Result, First, result, ##__VA_ARGS__)     \
  CUDASHIM_DIRECTED(name##_rd, FE_DOWNWARD, Result, First, result, ##__VA_ARGS__)
#define CUDASHIM_TO_INTEGER(name, Integer, T)                                            \
  inline Integer name##_rn(T x) { return cudashim::saturated<Integer>(std::rint(+x)); }  \
  inline Integer name##_rz(T x) { return cudashim::saturated<Integer>(std::trunc(+x)); } \
  inline Integer name##_ru(T x) { return cudashim::saturated<Integer>(std::ceil(+x)); }  \
  inline Integer name##_rd(T x) { return cudashim::saturated<Integer>(std::floor(+x)); }
#define CUDASHIM_ARITHMETIC(prefix, T)                  \
  CUDASHIM_ROUNDED(prefix##add, T, T, a + b, T b)       \
  CUDASHIM_ROUNDED(prefix##sub, T, T, a - b, T b)       \
  CUDASHIM_ROUNDED(prefix##mul, T, T, a* b, T b)        \
  CUDASHIM_ROUNDED(prefix##div, T, T, a / b, T b)       \
  CUDASHIM_ROUNDED(prefix##rcp, T, T, 1 / a)            \
  CUDASHIM_ROUNDED(prefix##sqrt, T, T, std::sqrt(a))    \
  CUDASHIM_ROUNDED(__int2##T, T, int, a)                \
  CUDASHIM_ROUNDED(__uint2##T, T, unsigned, a)          \
  CUDASHIM_ROUNDED(__ll2##T, T, long long, a)           \
  CUDASHIM_ROUNDED(__ull2##T, T, unsigned long long, a) \
  CUDASHIM_TO_INTEGER(__##T##2int, int, T)              \
  CUDASHIM_TO_INTEGER(__##T##2uint, unsigned, T)        \
  CUDASHIM_TO_INTEGER(__##T##2ll, long long, T)         \
  CUDASHIM_TO_INTEGER(__##T##2ull, unsigned long long, T)
CUDASHIM_ARITHMETIC(__f, float)
CUDASHIM_ARITHMETIC(__d, double)
CUDASHIM_ROUNDED(__fmaf, float, float, std::fma(a, b, c), float b, float c)
CUDASHIM_ROUNDED(__fmaf_ieee, float, float, std::fma(a, b, c), float b, float c)
CUDASHIM_ROUNDED(__fma, double, double, std::fma(a, b, c), double b, double c)
CUDASHIM_ROUNDED(__double2float, float, double, a)

#define CUDASHIM_SAME_BITS(name, To, From) \
  inline To name(From x) { return cudashim::from_bits<To>(cudashim::bits_of(x)); }
CUDASHIM_SAME_BITS(__float_as_int, int, float)
CUDASHIM_SAME_BITS(__float_as_uint, unsigned, float)
CUDASHIM_SAME_BITS(__int_as_float, float, int)
CUDASHIM_SAME_BITS(__uint_as_float, float, unsigned)
CUDASHIM_SAME_BITS(__double_as_longlong, long long, double)
CUDASHIM_SAME_BITS(__longlong_as_double, double, long long)
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(uint64_t(high) << 32 | unsigned(low));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mul24(int a, int b) {
  return unsigned(int(unsigned(a) << 8) >> 8) * unsigned(int(unsigned(b) << 8) >> 8);
}
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __hadd(int a, int b) { return (int64_t(a) + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t(a) + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t(a) + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return unsigned(max(a, b)) - min(a, b) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return max(a, b) - min(a, b) + c; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << (by & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> (by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

#define CUDASHIM_DOT4(T, Bytes)                                \
  inline T __dp4a(Bytes a, Bytes b, T c) {                     \
    return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;  \
  }                                                            \
  inline T __dp4a(T a, T b, T c) {                             \
    return __dp4a(cudashim::from_bits<Bytes>(unsigned(a)),     \
                  cudashim::from_bits<Bytes>(unsigned(b)), c); \
  }
CUDASHIM_DOT4(int, char4)
CUDASHIM_DOT4(unsigned, uchar4)

// Cache hints.
#define CUDASHIM_LOAD(name)  \
  template <class T>         \
  T name(const T* address) { \
    return *address;         \
  }
#define CUDASHIM_STORE(name)                           \
  template <class T>                                   \
  void name(T* address, std::common_type_t<T> value) { \
    *address = value;                                  \
  }
CUDASHIM_LOAD(__ldg)
CUDASHIM_LOAD(__ldca) CUDASHIM_LOAD(__ldcg) CUDASHIM_LOAD(__ldcs) CUDASHIM_LOAD(__ldcv)
    CUDASHIM_LOAD(__ldlu) CUDASHIM_STORE(__stcg) CUDASHIM_STORE(__stcs) CUDASHIM_STORE(__stwb)
        CUDASHIM_STORE(__stwt)

            inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes,
                                                size_t zeros = 0) {
  std::memcpy(to, from, bytes - zeros);
  std::memset(static_cast<char*>(to) + bytes - zeros, 0, zeros);
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(size_t) {}

inline long long clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}
#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif
#define __trap() cudashim::fail_assertion("__trap()", __FILE__, __LINE__, "")
