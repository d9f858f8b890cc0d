// Gives torch's real MPS dispatch key CPU memory and CPU kernels.
//
// One boxed kernel serves all operators. Which of them get it, and the wording of every refusal, is decided in Python.
// The parts are headers, since each translation unit would take seconds to read torch's.

#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/library.h>

#include "call.h"
#include "composites.h"
#include "device.h"

namespace {

struct Kernel final : c10::OperatorKernel {
  Kernel(int flags, Triggers watched) : flags(flags), watched(watched) {}
  const int flags;
  const Triggers watched;

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    // A view touches no data, so the CPU's function serves mps tensors as they are.
    if (flags & kView) return op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
    if (flags & kDecomposes) return run_composite(op, stack);
    const Turn turn;
    if (turn.is_news) ask("new_thread", op, {turn.crowded});
    if (flags & kFallsBack) {
      ask("no_kernel", op);
      warn_of_fallback(op);
    }
    Call(op, flags, watched).run(stack);
  }

  void run_composite(const c10::OperatorHandle& op, Stack* stack) {
    if (flags & kFallsBack) return decompose_on_cpu(op, stack);
    const auto given = torch::jit::last(*stack, op.schema().arguments().size());
    // Under vmap, calls on other devices come here too.
    if (const Triggers met = triggers_of(given); met & ~kMixed) check_limits(op, watched, met, given);
    op.operator_name().name == "aten::scaled_dot_product_attention" ? attend(op, stack) : decompose(op, stack);
  }
};

torch::CppFunction kernel(int flags, Triggers watched) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(flags, watched));
}

// Never destroyed: at exit, torch may be gone first.
torch::Library& new_library(const char* name_space, std::optional<DispatchKey> key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

}  // namespace

extern "C" {

// torch allows one accelerator. Asked before its CUDA library has loaded, it settles on "not built" for good.
void pytest_mps_hide_cuda() { at::detail::getCUDAHooks(); }

void pytest_mps_start() {
  c10::SetAllocator(c10::kMPS, &device_allocator);
  new_library("_", DispatchKey::MPS).fallback(kernel(kFallsBack, 0));
}

void pytest_mps_start_audit() {
  auditing = true;
  auto& library = *new torch::Library(torch::Library::DEF, "pytest_mps_memory", std::nullopt, __FILE__, __LINE__);
  library.def("across", across);
}

void pytest_mps_on_wait(void (*tell)()) { on_wait = tell; }

void pytest_mps_register(const char* name, const char* key, int flags, Triggers watched) {
  static auto &aten = new_library("aten", std::nullopt), &vision = new_library("torchvision", std::nullopt);
  // Replacing one of torch's kernels is meant, and must not warn.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  (strstr(name, "torchvision::") ? vision : aten).impl(name, torch::dispatch(c10::parseDispatchKey(key), kernel(flags, watched)));
}
}
