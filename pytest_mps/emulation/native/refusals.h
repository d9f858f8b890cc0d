// Asks Python whether a Mac would refuse a call. The error is thrown from here, so a traceback ends at the caller.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

// What a call must have before Python is asked about it. The lower bits are dtypes. Mirrors limits.row.Trigger.
using Triggers = uint64_t;
constexpr Triggers kScalar = 1ull << 56, kOffsetScalar = 1ull << 57, kMixed = 1ull << 58, kLarge = 1ull << 59,
                   kManyDims = 1ull << 60, kDeterministic = 1ull << 61, kAlways = 1ull << 62;
constexpr int64_t kLargeElements = 1 << 16, kLargeBytes = 1ll << 32, kMostDims = 16;

constexpr Triggers bit(c10::ScalarType type) { return 1ull << static_cast<int>(type); }

bool is_large(const c10::TensorImpl& tensor) {
  if (tensor.has_symbolic_sizes_strides()) return false;
  const c10::Storage& storage = tensor.unsafe_storage();
  return tensor.numel() > kLargeElements || (storage && storage.sym_nbytes().maybe_as_int() >= kLargeBytes);
}

Triggers triggers_of(const Tensor& tensor) {
  const bool large = is_large(*tensor.unsafeGetTensorImpl());
  return bit(tensor.scalar_type()) | (large ? kLarge : 0) | (tensor.dim() > kMostDims ? kManyDims : 0);
}

// Python has registered its rules as operators, which is how the shim does without Python's headers.
void ask(const char* rule, const c10::OperatorHandle& op, c10::ArrayRef<IValue> details = {}) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const auto& detail : details) list.push_back(detail);
  Stack stack{c10::toString(op.operator_name()), list};
  c10::Dispatcher::singleton()
      .findSchemaOrThrow((std::string("pytest_mps::") + rule).c_str(), "")
      .redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), &stack);
  const auto refusal = stack.back().toListRef();
  if (refusal.empty()) return;
  const std::string &kind = refusal[0].toStringRef(), &text = refusal[1].toStringRef();
  // This one only warns if the user has asked for that.
  if (kind == "nondeterministic") return at::globalContext().alertNotDeterministic(text);
  TORCH_CHECK_TYPE(kind != "TypeError", text);
  TORCH_CHECK_NOT_IMPLEMENTED(kind != "NotImplementedError", text);
  TORCH_CHECK(false, text);
}

void check_limits(const c10::OperatorHandle& op, Triggers watched, Triggers met, c10::ArrayRef<IValue> arguments) {
  met |= kAlways | (at::globalContext().deterministicAlgorithms() ? kDeterministic : 0);
  if (!(met & watched)) return;
  std::vector<IValue> details{static_cast<int64_t>(met)};
  details.insert(details.end(), arguments.begin(), arguments.end());
  ask("limit", op, details);
}

}  // namespace
