// 8 GiB a card, in host memory.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "mock.h"

namespace {

constexpr size_t CAPACITY = 8UL << 30;
constexpr size_t ALIGNMENT = 512;

struct Block {
  int32_t device;
  size_t size;
};

struct Accounts {
  std::mutex lock;
  std::map<int32_t, size_t> used;
  std::map<void*, Block> blocks;
};

// Never destroyed: torch_npu frees its cache after static destructors have run.
Accounts& accounts = *new Accounts;

int32_t device_or_first() {
  int32_t device = 0;
  aclrtGetDevice(&device);
  return device;
}

void* aligned(size_t size) { return aligned_alloc(ALIGNMENT, (size / ALIGNMENT + 1) * ALIGNMENT); }

// Charges `size` to the current card. `backed` is how much host memory stands behind it.
aclError allocate(void** result, size_t size, size_t backed) {
  std::lock_guard guard(accounts.lock);
  int32_t device = device_or_first();
  if (size > CAPACITY - accounts.used[device]) return ACL_ERROR_RT_MEMORY_ALLOCATION;
  *result = aligned(backed);
  if (!*result) return ACL_ERROR_RT_MEMORY_ALLOCATION;
  accounts.used[device] += size;
  accounts.blocks[*result] = {device, size};
  return ACL_SUCCESS;
}

}  // namespace

extern "C" {

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* available, size_t* total) {
  std::lock_guard guard(accounts.lock);
  *total = CAPACITY;
  *available = CAPACITY - accounts.used[device_or_first()];
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** data, size_t size, aclrtMemMallocPolicy) {
  return allocate(data, size, size);
}

aclError aclrtMallocAlign32(void** data, size_t size, aclrtMemMallocPolicy) {
  return allocate(data, size, size);
}

aclError aclrtFree(void* data) {
  std::lock_guard guard(accounts.lock);
  auto block = accounts.blocks.extract(data);
  if (!block) return ACL_ERROR_RT_PARAM_INVALID;
  accounts.used[block.mapped().device] -= block.mapped().size;
  free(data);
  return ACL_SUCCESS;
}

// Expandable segments: the reserved range is the memory, and a physical handle is only a charge.
aclError aclrtReserveMemAddress(void** range, size_t size, size_t, void*, uint64_t) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *range = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return *range == MAP_FAILED ? ACL_ERROR_RT_MEMORY_ALLOCATION : ACL_SUCCESS;
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size, const aclrtPhysicalMemProp*,
                             uint64_t) {
  return allocate(handle, size, 0);
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) { return aclrtFree(handle); }

aclError aclrtMallocHost(void** data, size_t size) {
  *data = aligned(size);
  return *data ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError aclrtMallocHostWithCfg(void** data, uint64_t size, aclrtMallocConfig*) {
  return aclrtMallocHost(data, size);
}

aclError aclrtFreeHost(void* data) {
  free(data);
  return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind) {
  if (size > room) return ACL_ERROR_RT_PARAM_INVALID;
  memmove(to, from, size);
  return ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size,
                          aclrtMemcpyKind kind, aclrtStream) {
  if (mock::capturing()) mock::record([=] { aclrtMemcpy(to, room, from, size, kind); });
  return aclrtMemcpy(to, room, from, size, kind);
}

aclError aclrtMemcpyAsyncWithCondition(void* to, size_t room, const void* from, size_t size,
                                       aclrtMemcpyKind kind, aclrtStream stream) {
  return aclrtMemcpyAsync(to, room, from, size, kind, stream);
}

aclError aclrtMemset(void* data, size_t room, int32_t value, size_t size) {
  if (size > room) return ACL_ERROR_RT_PARAM_INVALID;
  memset(data, value, size);
  return ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* data, size_t room, int32_t value, size_t size, aclrtStream) {
  if (mock::capturing()) mock::record([=] { aclrtMemset(data, room, value, size); });
  return aclrtMemset(data, room, value, size);
}

}  // extern "C"
