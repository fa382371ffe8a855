// Two cards, and which of them a process sees.
#include <acl/acl_op_compiler.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "mock.h"

namespace {

constexpr int CARDS = 2;
std::vector<int> visible_cards;
bool started = false;
thread_local int current = -1;
auto& options = *new std::map<aclSysParamOpt, int64_t>;  // determinism and the like

void trace(const char* what, int value) {
  if (getenv("MOCK_TRACE")) fprintf(stderr, "[mock %d] %s %d\n", getpid(), what, value);
}

// The rule of torch_npu's own parser: ascending ids, up to the first that is not a card.
std::vector<int> parse_cards(const char* text) {
  std::vector<int> cards;
  while (isdigit(*text)) {
    char* end;
    long id = strtol(text, &end, 10);
    if (!cards.empty() && id <= cards.back()) return {};
    if (id >= CARDS) break;
    cards.push_back(id);
    text = end + (*end == ',');
  }
  return cards;
}

// The variable counts until the first query that finds a card.
int device_count() {
  if (visible_cards.empty()) {
    const char* chosen = getenv("ASCEND_RT_VISIBLE_DEVICES");
    visible_cards = parse_cards(chosen ? chosen : "0,1");
    trace("visible devices fixed:", visible_cards.size());
  }
  return visible_cards.size();
}

aclError check_device(int device) {
  if (device < 0 || device >= device_count()) return ACL_ERROR_RT_INVALID_DEVICEID;
  return ACL_SUCCESS;
}

}  // namespace

extern "C" {

// The driver's count, which ignores the variable and starts nothing.
int drvGetDevNum(int* count) {
  *count = CARDS;
  return 0;
}

aclError aclInit(const char*) {
  trace("aclInit", 0);
  if (!std::exchange(started, true)) mock::install_operators();
  return check_device(0);
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = device_count();
  return check_device(0);
}

aclError aclrtSetDevice(int32_t device) {
  if (aclError error = check_device(device)) return error;
  trace("aclrtSetDevice physical", visible_cards[device]);
  current = device;
  return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t* device) {
  if (current < 0) return ACL_ERROR_RT_CONTEXT_NULL;
  *device = current;
  return ACL_SUCCESS;
}

// A context is its device's index plus one, so that none is null.
aclError aclrtGetCurrentContext(aclrtContext* context) {
  if (current < 0) return ACL_ERROR_RT_CONTEXT_NULL;
  *context = reinterpret_cast<aclrtContext>(intptr_t(current + 1));
  return ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  current = reinterpret_cast<intptr_t>(context) - 1;
  return ACL_SUCCESS;
}

aclError aclrtGetPrimaryCtxState(int32_t, uint32_t*, int32_t* active) {
  *active = started;
  return ACL_SUCCESS;
}

aclError aclrtGetLogicDevIdByUserDevId(const int32_t device, int32_t* const card) {
  if (aclError error = check_device(device)) return error;
  *card = visible_cards[device];
  return ACL_SUCCESS;
}

// The last byte is the card's number, which lets a test see where its work ran.
aclError aclrtDeviceGetUuid(int32_t device, aclrtUuid* uuid) {
  if (aclError error = check_device(device)) return error;
  *uuid = {};
  uuid->bytes[15] = visible_cards[device];
  return ACL_SUCCESS;
}

aclError aclrtDeviceCanAccessPeer(int32_t* can_access, int32_t device, int32_t peer) {
  *can_access = device != peer;
  return ACL_SUCCESS;
}

aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo wanted, int64_t* value) {
  switch (wanted) {
    case ACL_DEVICE_INFO_AI_CORE_NUM: *value = 20; break;
    case ACL_DEVICE_INFO_VECTOR_CORE_NUM: *value = 40; break;
    case ACL_DEVICE_INFO_L2_SIZE: *value = 192 << 20; break;
    default: return mock::beyond_the_mock("such device capability");
  }
  return ACL_SUCCESS;
}

// Work is synchronous, so a card is idle whenever it is asked.
aclError aclrtGetDeviceUtilizationRate(int32_t, aclrtUtilizationInfo* rates) {
  rates->cubeUtilization = rates->vectorUtilization = 0;
  rates->aicpuUtilization = rates->memoryUtilization = 0;
  return ACL_SUCCESS;
}

const char* aclrtGetSocName() { return "Ascend910B3"; }

const char* aclGetRecentErrMsg() { return "(mock CANN)"; }

aclError aclsysGetCANNVersion(aclCANNPackageName package, aclCANNPackageVersion* version) {
  strcpy(version->version, package == ACL_PKG_NAME_DRIVER ? "25.3.0" : "8.5.0");
  return ACL_SUCCESS;
}

aclError aclsysGetVersionStr(char*, char* version) {
  strcpy(version, "8.5.0");
  return ACL_SUCCESS;
}

aclError aclrtSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  options[option] = value;
  return ACL_SUCCESS;
}

aclError aclrtGetSysParamOpt(aclSysParamOpt option, int64_t* value) {
  *value = options[option];
  return ACL_SUCCESS;
}

// torch_npu reads one compiler option, jit_compile, which is off on a 910B.
size_t aclGetCompileoptSize(aclCompileOpt) { return sizeof "disable"; }

aclError aclGetCompileopt(aclCompileOpt, char* value, size_t length) {
  snprintf(value, length, "disable");
  return ACL_SUCCESS;
}

}  // extern "C"
