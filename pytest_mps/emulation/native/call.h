// Runs an operator: swaps mps tensors for CPU tensors on their twins, runs the CPU kernel and swaps back.
#pragma once

#include "memory.h"
#include "random.h"
#include "refusals.h"
#include "widening.h"

namespace {

// Mirrors operators.Flag.
enum Flag { kView = 1, kDecomposes = 2, kAlwaysDeterministic = 4, kFallsBack = 8 };

void copy_layout(const Tensor& from, const Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
  to._set_conj(from.is_conj());
  to._set_neg(from.is_neg());
}

Tensor tensor_like(const Tensor& model, Storage storage, DispatchKey key) {
  c10::DispatchKeySet keys(key);
  // Autograd's zero tensors have no memory, and only this key keeps kernels from reading it.
  if (model._is_zerotensor()) keys = keys.add(DispatchKey::ZeroTensor);
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  copy_layout(model, tensor);
  if (model.unsafeGetTensorImpl()->is_wrapped_number()) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

// The same memory, as a tensor on the other one of the CPU and the device.
Tensor across(const Tensor& tensor) {
  const Storage& storage = tensor.storage();
  if (tensor.is_mps()) return tensor_like(tensor, twin_of(storage), DispatchKey::CPU);
  Storage mps(Storage::use_byte_size_t(), storage.nbytes(), pointer_into(storage), &device_allocator, true);
  return tensor_like(tensor, std::move(mps), DispatchKey::MPS);
}

// For a CPU kernel that refuses deterministic mode where the MPS kernel does not.
struct WithoutDeterministicMode {
  const bool warn_only = at::globalContext().deterministicAlgorithmsWarnOnly();
  WithoutDeterministicMode() { at::globalContext().setDeterministicAlgorithms(false, warn_only); }
  ~WithoutDeterministicMode() { at::globalContext().setDeterministicAlgorithms(true, warn_only); }
};

// One call of an operator, with the CPU stand-ins of its arguments.
class Call {
 public:
  Call(const c10::OperatorHandle& op, int flags, Triggers watched) : op_(op), flags_(flags), watched_(watched) {}

  // Even a kernel that throws may have moved a twin's bytes by then.
  ~Call() {
    for (auto& [mps, cpu] : storages_) {
      if (mps.data() == cpu.data() && mps.nbytes() == cpu.nbytes()) continue;
      mps.set_data_ptr_noswap(pointer_into(cpu));
      mps.set_nbytes(cpu.nbytes());
    }
  }

  void run(Stack* stack) {
    const auto& parameters = op_.schema().arguments();
    const size_t first = stack->size() - parameters.size();
    const c10::SmallVector<IValue, 8> given(stack->begin() + first, stack->end());
    bool takes_generator = false;
    for (size_t i = 0; i < parameters.size(); ++i) {
      IValue& argument = (*stack)[first + i];
      if (parameters[i].name() == "generator") {
        takes_generator = true;
        if (auditing && argument.isNone()) continue;
        at::Generator generator = argument.isNone() ? default_generator() : argument.toGenerator();
        if (generator.device().is_mps()) {
          argument = cpu_generator_of(generator);
        } else {
          ask("wrong_generator", op_);
        }
      } else if (parameters[i].name() == "dtype" && argument.isInt()) {
        met_ |= bit(argument.toScalarType());
      } else {
        const auto* alias = parameters[i].alias_info();
        const auto* list = parameters[i].type()->castRaw<c10::ListType>();
        const bool is_index = list && list->getElementType()->kind() == c10::TypeKind::OptionalType;
        argument = to_cpu(argument, alias && alias->isWrite(), is_index);
      }
    }
    check_limits(op_, watched_, met_, given);

    std::optional<LentStream> lent;
    if (!auditing && !takes_generator && op_.hasTag(at::Tag::nondeterministic_seeded)) lent.emplace();
    run_on_cpu(stack, first);

    for (auto& [mps, cpu] : written_) {
      Storage storage = mps_storage(cpu.storage());
      if (!storage.is_alias_of(mps.storage())) mps.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
      copy_layout(cpu, mps);
    }
    for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = to_mps((*stack)[i]);
  }

 private:
  void run_on_cpu(Stack* stack, size_t first) {
    c10::impl::ExcludeDispatchKeyGuard no_cpu_autocast(DispatchKey::AutocastCPU);
    std::optional<WithoutDeterministicMode> lenient;
    if ((flags_ & kAlwaysDeterministic) && at::globalContext().deterministicAlgorithms()) lenient.emplace();
    const c10::DispatchKeySet cpu(DispatchKey::CPU);
    // A Mac that falls back has no more than the CPU has.
    if (!(met_ & kHalfPrecision) || (flags_ & kFallsBack)) return op_.redispatchBoxed(cpu, stack);
    Stack spare = *stack;
    try {
      op_.redispatchBoxed(cpu, stack);
    } catch (const std::exception& error) {
      if (!lacks_half_precision(error)) throw;
      *stack = std::move(spare);
      WideCall().run(op_, stack, first);
    }
  }

  // A CPU tensor may be a scalar, or an index of advanced indexing, which comes as a list of optional tensors.
  IValue to_cpu(const IValue& value, bool is_written, bool is_index) {
    if (value.isTensorList() || (is_index && value.isList())) {
      return map_list(value, [&](const IValue& element) { return to_cpu(element, is_written, is_index); });
    }
    if (value.isIntList() && value.toListRef().size() > kMostDims) met_ |= kManyDims;
    if (value.isDevice() && value.toDevice().is_mps()) return c10::Device(c10::kCPU);
    if (value.isStorage()) {
      if (value.toStorage().device().is_mps()) return cpu_storage(value.toStorage());
      met_ |= kMixed;
    }
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const Tensor& tensor = value.toTensor();
    if (!tensor.is_mps()) {
      if (is_written || (tensor.dim() > 0 && !is_index)) met_ |= kMixed;
      if (tensor.dim() == 0) met_ |= kScalar | (tensor.storage_offset() != 0 ? kOffsetScalar : 0);
      tensors_.emplace_back(tensor, tensor);
      return value;
    }
    met_ |= triggers_of(tensor);
    auto known = std::find_if(tensors_.begin(), tensors_.end(), [&](auto& pair) { return pair.first.is_same(tensor); });
    Tensor cpu =
        known != tensors_.end() ? known->second : tensor_like(tensor, cpu_storage(tensor.storage()), DispatchKey::CPU);
    tensors_.emplace_back(tensor, cpu);
    if (is_written) written_.emplace_back(tensor, cpu);
    return cpu;
  }

  IValue to_mps(const IValue& value) {
    if (value.isTensorList()) return map_list(value, [&](const IValue& element) { return to_mps(element); });
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const Tensor& cpu = value.toTensor();
    for (auto& [original, stand_in] : tensors_) {
      if (stand_in.is_same(cpu)) return original;
    }
    // A zero tensor is never allocated, so nothing checks its dtype.
    const bool is_double = cpu.scalar_type() == at::kDouble || cpu.scalar_type() == at::kComplexDouble;
    if (is_double && !auditing && !cpu._is_zerotensor()) ask("double_result", op_);
    if (cpu.layout() != at::kStrided || cpu.is_quantized() || cpu.is_nested()) ask("exotic_result", op_);
    return tensor_like(cpu, mps_storage(cpu.storage()), DispatchKey::MPS);
  }

  Storage cpu_storage(const Storage& mps) {
    for (auto& pair : storages_) {
      if (pair.first.is_alias_of(mps)) return pair.second;
    }
    return storages_.emplace_back(mps, twin_of(mps)).second;
  }

  Storage mps_storage(const Storage& cpu) {
    for (auto& [mps, twin] : storages_) {
      if (twin.is_alias_of(cpu)) return mps;
    }
    Storage mps(Storage::use_byte_size_t(), cpu.nbytes(), pointer_into(cpu), &device_allocator, /*resizable=*/true);
    return storages_.emplace_back(std::move(mps), cpu).first;
  }

  const c10::OperatorHandle& op_;
  const int flags_;
  const Triggers watched_;
  Triggers met_ = 0;
  // Each pair is what the caller sees, then what the CPU kernel sees.
  c10::SmallVector<std::pair<Storage, Storage>, 4> storages_;
  c10::SmallVector<std::pair<Tensor, Tensor>, 4> tensors_, written_;
};

}  // namespace
