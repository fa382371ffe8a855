// Atomics, with exactly CUDA's overloads: programs add the ones that it lacks.
#pragma once

#include "half.h"

namespace cudashim {

// Returns the old value. Compares bytes, so a NaN does not make it loop.
template <class T, class Change>
T update(T* address, Change change) {
  using Bits =
      std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                         std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  Bits* word = reinterpret_cast<Bits*>(address);
  Bits old = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(word, &old, Bits(bits_of(T(change(from_bits<T>(old))))), true,
                                      __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
  }
  return from_bits<T>(old);
}

}  // namespace cudashim

#define CUDASHIM_ATOMIC(name, T, result)                                      \
  inline T name(T* address, T value) {                                        \
    return cudashim::update(address, [=](T old) { return result; });          \
  }                                                                           \
  inline T name##_block(T* address, T value) { return name(address, value); } \
  inline T name##_system(T* address, T value) { return name(address, value); }

#define CUDASHIM_ATOMIC_CAS(T)                                                                    \
  inline T atomicCAS(T* address, T expected, T value) {                                           \
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_ACQ_REL,               \
                                __ATOMIC_ACQUIRE);                                                \
    return expected;                                                                              \
  }                                                                                               \
  inline T atomicCAS_block(T* at, T expected, T value) { return atomicCAS(at, expected, value); } \
  inline T atomicCAS_system(T* at, T expected, T value) { return atomicCAS(at, expected, value); }

#define CUDASHIM_INTEGER_ATOMICS(T)                        \
  CUDASHIM_ATOMIC(atomicMin, T, old < value ? old : value) \
  CUDASHIM_ATOMIC(atomicMax, T, old < value ? value : old) \
  CUDASHIM_ATOMIC(atomicAnd, T, old& value)                \
  CUDASHIM_ATOMIC(atomicOr, T, old | value)                \
  CUDASHIM_ATOMIC(atomicXor, T, old ^ value)

#define CUDASHIM_WORD_ATOMICS(T)                       \
  CUDASHIM_INTEGER_ATOMICS(T)                          \
  CUDASHIM_ATOMIC(atomicAdd, T, uint64_t(old) + value) \
  CUDASHIM_ATOMIC(atomicExch, T, value)                \
  CUDASHIM_ATOMIC_CAS(T)

CUDASHIM_WORD_ATOMICS(int)
CUDASHIM_WORD_ATOMICS(unsigned)
CUDASHIM_WORD_ATOMICS(unsigned long long)
CUDASHIM_INTEGER_ATOMICS(long long)
CUDASHIM_ATOMIC_CAS(unsigned short)
CUDASHIM_ATOMIC(atomicSub, int, unsigned(old) - value)
CUDASHIM_ATOMIC(atomicSub, unsigned, old - value)
CUDASHIM_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
CUDASHIM_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
CUDASHIM_ATOMIC(atomicExch, float, value)
CUDASHIM_ATOMIC(atomicAdd, float, old + value)
CUDASHIM_ATOMIC(atomicAdd, double, old + value)
CUDASHIM_ATOMIC(atomicAdd, __half, __hadd(old, value))
CUDASHIM_ATOMIC(atomicAdd, __half2, __hadd2(old, value))
#if __CUDA_ARCH__ >= 800  // below that, programs bring their own
CUDASHIM_ATOMIC(atomicAdd, __nv_bfloat16, __hadd(old, value))
CUDASHIM_ATOMIC(atomicAdd, __nv_bfloat162, __hadd2(old, value))
#endif

// As on a GPU, each element is added on its own. Templates, so that a program's own version wins.
template <class = void>
float2 atomicAdd(float2* to, float2 value) {
  return {atomicAdd(&to->x, value.x), atomicAdd(&to->y, value.y)};
}
template <class = void>
float4 atomicAdd(float4* to, float4 value) {
  return {atomicAdd(&to->x, value.x), atomicAdd(&to->y, value.y), atomicAdd(&to->z, value.z),
          atomicAdd(&to->w, value.w)};
}
