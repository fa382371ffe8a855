// The rest of what torch_npu links to or looks up. It reports any other name as missing.
#include <stdio.h>
#include <stdlib.h>

#define HARMLESS(name) \
  long name() { return 0; }

// An error code would not do: some of these return a size or a pointer, and some go unchecked.
#define MISSING(name)                                                      \
  long name() {                                                            \
    fputs("MOCK LIMIT: the mock CANN runtime has no " #name "\n", stderr); \
    abort();                                                               \
  }

// Waits: work is always finished already.
HARMLESS(aclrtStreamWaitEvent) HARMLESS(aclrtResetEvent) HARMLESS(aclrtSynchronizeEvent)
HARMLESS(aclrtSynchronizeStream) HARMLESS(aclrtSynchronizeStreamWithTimeout)
HARMLESS(aclrtSynchronizeDevice) HARMLESS(aclrtSynchronizeDeviceWithTimeout)

// No error is ever left pending, and there are no optional capabilities.
HARMLESS(aclrtGetLastError) HARMLESS(aclrtPeekAtLastError) HARMLESS(HcclGetCommConfigCapability)
HARMLESS(aclGetCannAttributeList)

// Settings that mean nothing to CPU kernels, or to memory that is always mapped and shared.
HARMLESS(aclSetCompileopt) HARMLESS(aclrtCtxSetSysParamOpt)
HARMLESS(aclrtSetDeviceSatMode) HARMLESS(aclrtSetOpExecuteTimeOut) HARMLESS(aclrtSetOpWaitTimeout)
HARMLESS(aclrtSetStreamFailureMode) HARMLESS(aclrtSetStreamOverflowSwitch)
HARMLESS(aclrtSetStreamAttribute) HARMLESS(aclmdlRICaptureThreadExchangeMode)
HARMLESS(HcclSetConfig) HARMLESS(aclrtDeviceEnablePeerAccess) HARMLESS(aclrtMapMem)
HARMLESS(aclrtUnmapMem)

// Details for aclopCompileAndExecute, which refuses every operator that would need them.
HARMLESS(aclSetTensorDescName) HARMLESS(aclSetTensorFormat) HARMLESS(aclSetTensorPlaceMent)
HARMLESS(aclSetTensorShape) HARMLESS(aclopCreateAttr) HARMLESS(aclopDestroyAttr)
HARMLESS(aclopSetAttrBool) HARMLESS(aclopSetAttrDataType) HARMLESS(aclopSetAttrFloat)
HARMLESS(aclopSetAttrInt) HARMLESS(aclopSetAttrListBool) HARMLESS(aclopSetAttrListFloat)
HARMLESS(aclopSetAttrListInt) HARMLESS(aclopSetAttrListListInt) HARMLESS(aclopSetAttrString)

// Logging, and tidying up.
HARMLESS(aclAppLog) HARMLESS(MsprofRegisterCallback) HARMLESS(aclFinalize)
HARMLESS(aclrtResetDevice) HARMLESS(aclrtDestroyStream) HARMLESS(aclrtDestroyStreamForce)
HARMLESS(aclrtReleaseMemAddress) HARMLESS(aclmdlRIDestroy) HARMLESS(aclDestroyAclOpExecutor)
HARMLESS(HcclCommDestroy)

// Compiled kernels, memory shared between processes, dumps and the vendor's profiler.
MISSING(aclrtBinaryGetFunction) MISSING(aclrtBinaryLoadFromData) MISSING(aclrtGetFunctionAddr)
MISSING(rtDevBinaryRegister) MISSING(rtFunctionRegister) MISSING(rtGetC2cCtrlAddr)
MISSING(rtKernelLaunch) MISSING(aclrtDeviceGetBareTgid) MISSING(aclrtMemExportToShareableHandle)
MISSING(aclrtMemImportFromShareableHandle) MISSING(aclrtMemSetPidToShareableHandle)
MISSING(aclGetTensorDescDimV2) MISSING(aclGetTensorDescFormat) MISSING(aclGetTensorDescNumDims)
MISSING(aclGetTensorDescType) MISSING(aclmdlInitDump) MISSING(aclmdlSetDump)
MISSING(aclmdlFinalizeDump) MISSING(MsprofGetHashId) MISSING(MsprofReportAdditionalInfo)
MISSING(MsprofReportApi) MISSING(MsprofReportCompactInfo) MISSING(MsprofSysCycleTime)
