#pragma once

#define THREAD threadIdx.x
#define WAIT() __syncthreads()
