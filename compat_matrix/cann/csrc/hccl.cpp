// HCCL between processes on one machine. A message is a temporary file, so a send never blocks.
#include <ATen/ops/empty.h>
#include <hccl/hccl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "mock.h"

namespace {

constexpr int PAUSE_MICROSECONDS = 500;
constexpr int PAUSES_BEFORE_GIVING_UP = 120'000'000 / PAUSE_MICROSECONDS;

at::ScalarType element_type(HcclDataType type) {
  static const std::map<HcclDataType, at::ScalarType> types = {
      {HCCL_DATA_TYPE_INT8, at::kChar},   {HCCL_DATA_TYPE_UINT8, at::kByte},
      {HCCL_DATA_TYPE_INT16, at::kShort}, {HCCL_DATA_TYPE_INT32, at::kInt},
      {HCCL_DATA_TYPE_INT64, at::kLong},  {HCCL_DATA_TYPE_FP16, at::kHalf},
      {HCCL_DATA_TYPE_FP32, at::kFloat},  {HCCL_DATA_TYPE_FP64, at::kDouble},
      {HCCL_DATA_TYPE_BFP16, at::kBFloat16}};
  TORCH_CHECK(types.count(type), "MOCK LIMIT: the mock HCCL has no data type ", int(type));
  return types.at(type);
}

// Consecutive elements of a buffer.
struct Span {
  const void* buffer;
  uint64_t count;
  HcclDataType type;
  uint64_t first = 0;

  size_t item() const { return c10::elementSize(element_type(type)); }
  size_t size() const { return count * item(); }
  char* data() const { return static_cast<char*>(const_cast<void*>(buffer)) + first * item(); }
  Span part(uint32_t index) const { return {buffer, count, type, index * count}; }
};

struct Group {
  std::string prefix;
  uint32_t size, rank;
  std::map<uint32_t, uint64_t> sent, received;  // messages so far, by peer

  std::string path(uint32_t from, uint32_t to, uint64_t number) const {
    return c10::str(prefix, "-", from, "-", to, "-", number);
  }

  void send(uint32_t peer, Span span) {
    TORCH_CHECK(!mock::capturing(), "MOCK LIMIT: the mock HCCL cannot be captured in a graph");
    auto message = path(rank, peer, sent[peer]++);
    std::ofstream(message + ".part", std::ios::binary).write(span.data(), span.size());
    std::filesystem::rename(message + ".part", message);
  }

  void receive(uint32_t peer, Span span) {
    auto message = path(peer, rank, received[peer]++);
    for (int pauses = 0; !std::filesystem::exists(message); ++pauses) {
      TORCH_CHECK(pauses < PAUSES_BEFORE_GIVING_UP, "mock HCCL: no word from rank ", peer);
      usleep(PAUSE_MICROSECONDS);
    }
    TORCH_CHECK(std::filesystem::file_size(message) == span.size(), "mock HCCL: rank ", peer,
                " sent another size than rank ", rank, " expects");
    std::ifstream(message, std::ios::binary).read(span.data(), span.size());
    std::filesystem::remove(message);
  }

  // Takes one message from each rank, and leaves their reduction in `result`.
  void receive_reduced(Span result, HcclReduceOp op) {
    c10::InferenceMode any_tensor;
    mock::Unobserved unobserved;
    const int64_t count = result.count;
    auto dtype = element_type(result.type);
    auto all = at::empty({size, count}, at::TensorOptions(dtype).device(at::kCPU));
    for (uint32_t peer = 0; peer < size; ++peer)
      receive(peer, Span{all.data_ptr(), result.count, result.type}.part(peer));
    auto output = mock::host_view(result.data(), {count}, {1}, dtype);
    switch (op) {
      case HCCL_REDUCE_SUM: output.copy_(all.sum(0)); break;
      case HCCL_REDUCE_PROD: output.copy_(all.prod(0)); break;
      case HCCL_REDUCE_MAX: output.copy_(all.amax(0)); break;
      case HCCL_REDUCE_MIN: output.copy_(all.amin(0)); break;
      default: TORCH_CHECK(false, "MOCK LIMIT: the mock HCCL has no reduction ", int(op));
    }
  }
};

Group& group_of(HcclComm comm) { return *static_cast<Group*>(comm); }

}  // namespace

extern "C" {

HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  std::random_device random;
  auto prefix = std::filesystem::temp_directory_path() / c10::str("mock-hccl-", random(), random());
  snprintf(root->internal, sizeof root->internal, "%s", prefix.c_str());
  return HCCL_SUCCESS;
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                HcclComm* comm) {
  *comm = new Group{root->internal, size, rank};
  return HCCL_SUCCESS;
}

HcclResult HcclCommInitRootInfoConfig(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                      const HcclCommConfig*, HcclComm* comm) {
  return HcclCommInitRootInfo(size, root, rank, comm);
}

HcclResult HcclGetCommAsyncError(HcclComm, HcclResult* error) { return *error = HCCL_SUCCESS; }

HcclResult HcclGetCommName(HcclComm, char* name) {
  strcpy(name, "mock");
  return HCCL_SUCCESS;
}

HcclResult HcclSend(void* input, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm,
                    aclrtStream) {
  group_of(comm).send(peer, {input, count, type});
  return HCCL_SUCCESS;
}

HcclResult HcclRecv(void* output, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm,
                    aclrtStream) {
  group_of(comm).receive(peer, {output, count, type});
  return HCCL_SUCCESS;
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count, HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  for (auto* item = items; item < items + count; ++item)
    if (item->sendRecvType == HCCL_SEND)
      group.send(item->remoteRank, {item->buf, item->count, item->dataType});
  for (auto* item = items; item < items + count; ++item)
    if (item->sendRecvType == HCCL_RECV)
      group.receive(item->remoteRank, {item->buf, item->count, item->dataType});
  return HCCL_SUCCESS;
}

HcclResult HcclBroadcast(void* buffer, uint64_t count, HcclDataType type, uint32_t root,
                         HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  if (group.rank == root)
    for (uint32_t peer = 0; peer < group.size; ++peer) group.send(peer, {buffer, count, type});
  group.receive(root, {buffer, count, type});
  return HCCL_SUCCESS;
}

HcclResult HcclScatter(void* input, void* output, uint64_t count, HcclDataType type, uint32_t root,
                       HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  if (group.rank == root)
    for (uint32_t peer = 0; peer < group.size; ++peer)
      group.send(peer, Span{input, count, type}.part(peer));
  group.receive(root, {output, count, type});
  return HCCL_SUCCESS;
}

HcclResult HcclAllGather(void* input, void* output, uint64_t count, HcclDataType type,
                         HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  for (uint32_t peer = 0; peer < group.size; ++peer) group.send(peer, {input, count, type});
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.receive(peer, Span{output, count, type}.part(peer));
  return HCCL_SUCCESS;
}

HcclResult HcclReduce(void* input, void* output, uint64_t count, HcclDataType type,
                      HcclReduceOp op, uint32_t root, HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  group.send(root, {input, count, type});
  if (group.rank == root) group.receive_reduced({output, count, type}, op);
  return HCCL_SUCCESS;
}

HcclResult HcclAllReduce(void* input, void* output, uint64_t count, HcclDataType type,
                         HcclReduceOp op, HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  for (uint32_t peer = 0; peer < group.size; ++peer) group.send(peer, {input, count, type});
  group.receive_reduced({output, count, type}, op);
  return HCCL_SUCCESS;
}

HcclResult HcclReduceScatter(void* input, void* output, uint64_t count, HcclDataType type,
                             HcclReduceOp op, HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.send(peer, Span{input, count, type}.part(peer));
  group.receive_reduced({output, count, type}, op);
  return HCCL_SUCCESS;
}

HcclResult HcclAlltoAll(const void* input, uint64_t input_count, HcclDataType input_type,
                        const void* output, uint64_t output_count, HcclDataType output_type,
                        HcclComm comm, aclrtStream) {
  auto& group = group_of(comm);
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.send(peer, Span{input, input_count, input_type}.part(peer));
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.receive(peer, Span{output, output_count, output_type}.part(peer));
  return HCCL_SUCCESS;
}

HcclResult HcclAlltoAllV(const void* input, const void* input_counts, const void* input_starts,
                         HcclDataType input_type, const void* output, const void* output_counts,
                         const void* output_starts, HcclDataType output_type, HcclComm comm,
                         aclrtStream) {
  auto& group = group_of(comm);
  auto of = [](const void* list, uint32_t i) { return static_cast<const uint64_t*>(list)[i]; };
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.send(peer, {input, of(input_counts, peer), input_type, of(input_starts, peer)});
  for (uint32_t peer = 0; peer < group.size; ++peer)
    group.receive(peer, {output, of(output_counts, peer), output_type, of(output_starts, peer)});
  return HCCL_SUCCESS;
}

}  // extern "C"
