// What nvcc makes visible in a .cu file without any #include.
#pragma once

#include "vector_math.h"
// The order matters.
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cfloat>

#define __CUDACC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ (CUDASHIM_CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDASHIM_CUDA_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0
#define __CUDACC_EXTENDED_LAMBDA__ 1
#define __CUDACC_RELAXED_CONSTEXPR__ 1

// These stay in the text, for the rewriter to find.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#ifdef C10_DEVICE  // torch's headers were read as host code
#undef C10_DEVICE
#undef C10_HOST_DEVICE
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#endif

#include "arithmetic.h"
#include "atomics.h"
#include "runtime_api.h"
#include "split.h"
