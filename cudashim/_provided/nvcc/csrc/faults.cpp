// Turns the signals that a kernel can raise into what a GPU would do.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include "faults.h"

#include <setjmp.h>
#include <signal.h>

#include <cstdint>
#include <iterator>
#include <utility>

namespace cudashim {
namespace {

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction previous[std::size(kSignals)];
__thread sigjmp_buf* rescue;

#if defined(__x86_64__) && defined(__linux__)
// x86 traps on an integer division by zero, or of the least integer by -1. A GPU gives all ones for
// the first, and wraps in the second. So give that, and go on after the DIV or IDIV instruction.
bool skip_division(ucontext_t& context) {
  greg_t* registers = context.uc_mcontext.gregs;
  const uint8_t* code = reinterpret_cast<uint8_t*>(registers[REG_RIP]);
  int bits = 32;
  for (; *code == 0x64 || *code == 0x66 || *code == 0x67 || *code >> 4 == 4; ++code) {
    bits = *code == 0x66 ? 16 : *code >> 3 == 9 ? 64 : bits;
  }
  if ((code[0] | 1) != 0xf7 || (code[1] & 0x30) != 0x30) return false;
  const uint64_t ones = ~0ull >> (64 - bits), dividend = registers[REG_RAX] & ones;
  if (code[0] == 0xf6) {
    registers[REG_RAX] |= 0xffff;  // the quotient and the remainder of a byte are both here
  } else {
    const bool wraps = dividend == ones / 2 + 1;
    registers[REG_RAX] = wraps ? dividend : ones;
    registers[REG_RDX] = wraps ? 0 : dividend;
  }
  const int mode = code[1] >> 6;
  const bool has_index = mode != 3 && (code[1] & 7) == 4;
  const bool has_no_base = mode == 0 && (code[1 + has_index] & 7) == 5;
  code += 2 + has_index + (mode == 1 ? 1 : mode == 2 || has_no_base ? 4 : 0);
  registers[REG_RIP] = reinterpret_cast<greg_t>(code);
  return true;
}
#else
bool skip_division(ucontext_t&) { return false; }  // Arm does not trap
#endif

void restore_handlers() {
  for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &previous[i], nullptr);
}

void on_fault(int signal, siginfo_t*, void* context) {
  if (!rescue) return restore_handlers();  // no kernel's: it happens again, for their owner
  if (signal != SIGFPE || !skip_division(*static_cast<ucontext_t*>(context))) siglongjmp(*rescue, 1);
}

}  // namespace

FaultHandlers::FaultHandlers() {
  struct sigaction ours = {};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &ours, &previous[i]);
}

FaultHandlers::~FaultHandlers() { restore_handlers(); }

bool survives(const std::function<void()>& task) {
  struct Disarm {
    ~Disarm() { rescue = nullptr; }
  } at_the_end;
  sigjmp_buf here;
  if (sigsetjmp(here, 0)) return false;
  rescue = &here;
  task();
  return true;
}

}  // namespace cudashim
