// Random state as real devices keep it: 16 bytes of seed and offset.
//
// It also takes the 5,056-byte state of a host generator, and goes on with that generator's numbers
// until it is seeded again. Checkpoints hold such states, from when they were the `cpu` backend's.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "sim.h"

namespace sim {

struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex index)
      : c10::GeneratorImpl(c10::Device(kType, index),
                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { *state = {seed, 0}; }
  uint64_t current_seed() const override { return state->seed; }
  void set_offset(uint64_t offset) override { *state = {state->seed, offset}; }
  uint64_t get_offset() const override {
    // A host generator has no offset, so from here on the numbers follow one that it draws.
    if (auto& host = state->host; host.defined())
      *state = {state->seed, uint64_t(host.get<at::CPUGeneratorImpl>()->random()) * 4};
    return state->offset;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state->seed;
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    if (bytes.numel() == kHostStateBytes && device_name() == "sim") {  // not as a vendor's device
      at::Generator host = at::detail::createCPUGenerator();
      host.unsafeGetGeneratorImpl()->set_state(bytes);
      *state = {host.current_seed(), 0, host};
      return;
    }
    uint64_t words[2];
    TORCH_CHECK(bytes.numel() == sizeof(words), "RNG state is wrong size");
    std::memcpy(words, bytes.data(), sizeof(words));
    *state = {words[0], words[1]};
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    if (state->host.defined()) return state->host.unsafeGetGeneratorImpl()->get_state();
    const uint64_t words[] = {state->seed, state->offset};
    auto bytes = at::detail::empty_cpu({int64_t(sizeof(words))}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), words, sizeof(words));
    return bytes.getIntrusivePtr();
  }
  // These two share the state, where the others copy it.
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    TORCH_CHECK(other->device().type() == kType, "Expected a ", device_name(), " generator");
    state = static_cast<Generator&>(*other).state;
  }
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto sharing = c10::make_intrusive<Generator>(device().index());
    sharing->state = state;
    return sharing;
  }
  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    *copy->state = *state;
    if (state->host.defined()) copy->state->host = state->host.clone();
    return copy;
  }

  // Each kernel draws from a host generator of its own, seeded by SplitMix64 of the state.
  at::Generator next_host_generator() {
    std::lock_guard lock(mutex_);
    if (state->host.defined()) return state->host;
    auto mix = [](uint64_t x) {
      x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
      x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
      return x ^ (x >> 31);
    };
    state->offset += 4;
    return at::detail::createCPUGenerator(
        mix(mix(state->seed) + state->offset * 0x9e3779b97f4a7c15ULL));
  }

  struct State {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
    at::Generator host;
  };
  static constexpr int64_t kHostStateBytes = 5056;
  std::shared_ptr<State> state = std::make_shared<State>();
};

inline const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* generators = [] {
    auto* all = new std::vector<at::Generator>();
    for (int i = 0; i < kMaxDevices; ++i) all->push_back(at::make_generator<Generator>(i));
    return all;
  }();
  return generators->at(index);
}

}  // namespace sim
