// Branch-free exp, log and tanh, so that a loop over threads that calls them can be vectorised.
// They are within 2 ulp, which is CUDA's own bound. This header must come before <cmath>.
#pragma once

#if defined(__GLIBC__) || defined(__linux__)
#if __has_builtin(__builtin_bit_cast)

namespace cudashim {

#define CUDASHIM_PURE __attribute__((always_inline)) constexpr inline

CUDASHIM_PURE float power_of_two(int n) {
  return __builtin_bit_cast(float, unsigned(n + 127) << 23);
}

CUDASHIM_PURE float exp_of(float given) {
  const float x = given > -104.f ? (given < 89.f ? given : 89.f) : -104.f;
  const float whole = (x * 1.44269504f + 12582912.f) - 12582912.f;  // rounds to an integer
  const float r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
  const float r2 = r * r;
  const float tail = (1.f / 2 + r * (1.f / 6)) +
                     r2 * ((1.f / 24 + r * (1.f / 120)) + r2 * (1.f / 720 + r * (1.f / 5040)));
  // Two factors, since 2^n itself may be out of range when the result is not.
  const int n = int(whole), half = n >> 1;
  const float result = (1.f + (r + r2 * tail)) * power_of_two(half) * power_of_two(n - half);
  return given == given ? result : given;
}

CUDASHIM_PURE float log_of(float given) {
  const bool tiny = given < 1.17549435e-38f;
  const unsigned bits = __builtin_bit_cast(unsigned, given * (tiny ? 8388608.f : 1.f));
  const int exponent = int(bits - 0x3f3504f3u) >> 23;  // leaves a factor between 0.71 and 1.41
  const float f = __builtin_bit_cast(float, bits - (unsigned(exponent) << 23)) - 1.f;
  const float n = float(exponent) - (tiny ? 23.f : 0.f);
  const float s = f / (2.f + f), z = s * s, half_square = 0.5f * f * f;
  const float series = z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
  const float result =
      n * 0.693359375f + (f - (half_square - (s * (half_square + series) - n * 2.12194440e-4f)));
  const float outside = given == 0.f ? -__builtin_inff() : __builtin_nanf("");
  return given > 0.f ? (given < __builtin_inff() ? result : given) : outside;
}

CUDASHIM_PURE float tanh_of(float x) {
  const float size = __builtin_fabsf(x), z = x * x;
  // Near zero the usual formula cancels, so this is Lambert's continued fraction less its x.
  const float near = size - size * (z * (315.f + z * 14.f) / (945.f + z * (420.f + z * 15.f)));
  const float far = 1.f - 2.f / (exp_of(2.f * size) + 1.f);
  return __builtin_copysignf(size < 0.625f ? near : far, x);
}

}  // namespace cudashim

// libstdc++'s float overloads call the builtins.
#define __builtin_expf cudashim::exp_of
#define __builtin_logf cudashim::log_of
#define __builtin_tanhf cudashim::tanh_of
#include <cmath>
#undef __builtin_expf
#undef __builtin_logf
#undef __builtin_tanhf

#ifdef __GLIBC__
#define CUDASHIM_IN_PLACE_OF_LIBM extern "C" inline __attribute__((gnu_inline, always_inline))
CUDASHIM_IN_PLACE_OF_LIBM float expf(float x) noexcept { return cudashim::exp_of(x); }
CUDASHIM_IN_PLACE_OF_LIBM float logf(float x) noexcept { return cudashim::log_of(x); }
CUDASHIM_IN_PLACE_OF_LIBM float tanhf(float x) noexcept { return cudashim::tanh_of(x); }
#endif

#endif
#endif

#include <cmath>

// C++20's <math.h> would bring in std::lerp, and kernels often define a lerp of their own.
namespace std {
struct cudashim_no_lerp;
}
#define lerp cudashim_no_lerp
#include <math.h>
#undef lerp
