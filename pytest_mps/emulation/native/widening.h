// Computes in float32 what MPS has in half precision and the CPU has not.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "refusals.h"

namespace {

constexpr Triggers kHalfPrecision = bit(at::kHalf) | bit(at::kBFloat16) | bit(at::kComplexHalf);

template <typename Convert>
IValue map_list(const IValue& value, Convert convert) {
  c10::impl::GenericList converted(value.toList().elementType());
  for (const IValue& element : value.toListRef()) converted.push_back(convert(element));
  return converted;
}

// A library that is built on torch's stable ABI, as torchvision is, throws plain exceptions.
bool lacks_half_precision(const std::exception& error) {
  const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string message = of_torch ? of_torch->msg() : error.what();
  for (const char* before : {"not implemented for '", "Unsupported dtype "}) {
    for (const char* type : {"Half", "BFloat16", "ComplexHalf"}) {
      if (message.find(std::string(before) + type) != std::string::npos) return true;
    }
  }
  return false;
}

// One call of a CPU kernel, on wider copies of its arguments.
class WideCall {
 public:
  void run(const c10::OperatorHandle& op, Stack* stack, size_t first) {
    const auto& parameters = op.schema().arguments();
    for (size_t i = 0; i < parameters.size(); ++i) {
      IValue& argument = (*stack)[first + i];
      const auto* alias = parameters[i].alias_info();
      if (parameters[i].name() == "dtype" && argument.isInt()) {
        argument = wider(argument.toScalarType());
      } else {
        argument = widen(argument, alias && alias->isWrite());
      }
    }
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
    for (auto& [narrow, wide] : written_) narrow.resize_(wide.sizes()).copy_(wide);
    for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = narrowed((*stack)[i]);
  }

 private:
  c10::ScalarType wider(c10::ScalarType type) {
    if (!(bit(type) & kHalfPrecision)) return type;
    real_ = c10::toRealValueType(type);
    return type == at::kComplexHalf ? at::kComplexFloat : at::kFloat;
  }

  IValue widen(const IValue& value, bool is_written) {
    if (value.isTensorList()) return map_list(value, [&](const IValue& part) { return widen(part, is_written); });
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const Tensor& tensor = value.toTensor();
    Tensor wide = tensor.to(wider(tensor.scalar_type()));
    if (is_written) written_.emplace_back(tensor, wide);
    return wide;
  }

  IValue narrowed(const IValue& value) {
    if (value.isTensorList()) return map_list(value, [&](const IValue& part) { return narrowed(part); });
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const Tensor& result = value.toTensor();
    for (auto& [narrow, wide] : written_) {
      if (wide.is_same(result)) return narrow;
    }
    if (result.scalar_type() == at::kFloat) return result.to(real_);
    return result.scalar_type() == at::kComplexFloat && real_ == at::kHalf ? result.to(at::kComplexHalf) : result;
  }

  c10::ScalarType real_ = at::kHalf;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

}  // namespace
