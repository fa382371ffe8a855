// What compiled code asks of cudashim's Python side, which is runtime.py.
#pragma once

#include <cstddef>
#include <memory>

#pragma GCC visibility push(hidden)
namespace cudashim {

// In the order of `Runtime._answer`.
enum class Question { kDevice, kDevices, kSetDevice, kThreads, kCapability, kIsCapturing };
int ask(Question, int argument = 0);

// True where kernels can be handed the device's memory itself.
bool uses_host_memory();
// Elsewhere, the host address that stands for a c10::StorageImpl, of which kernels may use the
// bytes from `start` to `stop`.
char* mirror_of(const void* storage, size_t start, size_t stop, size_t item_size);
// The way back: the storage that an address stands for, and the offset into it.
void* storage_at(const void* address, size_t* offset);

// Holds memory until this thread's next kernel has run.
void keep_until_launch(std::shared_ptr<void>);

}  // namespace cudashim
#pragma GCC visibility pop
