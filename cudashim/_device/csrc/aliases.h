// Zero-copy host views of device tensors for the length of one kernel, and the way back.
#pragma once

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "sim.h"

namespace sim {

class Aliases {
 public:
  c10::Storage to_host(const c10::Storage& storage, bool may_write = true) {
    if (may_write) storage.mutable_data();  // a lazy clone gets memory of its own
    if (Block* block = block_of(storage)) {
      storages_.emplace_back(storage, block->host.unsafeGetStorageImpl());
      return block->host;
    }
    for (const auto& [on_device, host] : storages_) {
      if (on_device.is_alias_of(storage))
        return c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(host));
    }
    // A slice of another storage, a lazy clone or a DLPack import borrows its memory.
    c10::DataPtr data(const_cast<void*>(storage.data()), c10::Device(c10::kCPU));
    borrowed_.emplace_back(c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(data),
                           nullptr, false);
    storages_.push_back({storage, borrowed_.back().unsafeGetStorageImpl()});
    return borrowed_.back();
  }

  // Most tensors are read as they were made, so the alias that a block keeps will do.
  at::Tensor to_read(const at::Tensor& tensor) {
    Block* block = is_plain(tensor) ? block_of(tensor.storage()) : nullptr;
    if (!block) return to_host(tensor, false);
    c10::TensorImpl* kept = block->alias.load(std::memory_order_acquire);
    if (kept && kept->dtype() == tensor.dtype() && has_shape_of(*kept, tensor)) {
      storages_.emplace_back(tensor.storage(), block->host.unsafeGetStorageImpl());
      return at::Tensor(
          c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(kept));
    }
    at::Tensor host = to_host(tensor);
    if (!kept) keep(tensor, host);
    return host;
  }

  static void keep(const at::Tensor& tensor, const at::Tensor& host) {
    Block* block = is_plain(tensor) && host.use_count() == 1 ? block_of(tensor.storage()) : nullptr;
    c10::TensorImpl* none = nullptr;
    if (block && block->alias.compare_exchange_strong(none, host.unsafeGetTensorImpl())) {
      c10::raw::intrusive_ptr::incref(host.unsafeGetTensorImpl());
    }
  }

  at::Tensor to_host(const at::Tensor& tensor, bool may_write = true) {
    return rebuild(tensor, c10::kCPU, [&](const c10::Storage& s) { return to_host(s, may_write); });
  }

  // A result that shares memory with an input shares that input's device storage.
  at::Tensor to_device(const at::Tensor& host, c10::DeviceIndex index) {
    return rebuild(host, c10::Device(kType, index),
                   [&](const c10::Storage& s) { return to_device(s, index); });
  }

  // A kernel may have resized its output, or pointed it at other memory.
  void write_back(const at::Tensor& tensor, const at::Tensor& host) {
    const auto index = tensor.device().index();
    if (tensor.is_sparse()) {
      copy_coo(tensor, host, [&](const at::Tensor& part) { return to_device(part, index); });
    } else if (tensor.layout() != at::kStrided) {
      copy_compressed(tensor, host, [&](const at::Tensor& part) { return to_device(part, index); });
    } else if (!tensor.is_nested()) {
      auto* impl = tensor.unsafeGetTensorImpl();
      c10::Storage storage = to_device(host.storage(), index);
      if (!storage.is_alias_of(tensor.storage())) impl->set_storage_keep_dtype(std::move(storage));
      if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides() ||
          tensor.storage_offset() != host.storage_offset()) {
        impl->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
      }
      if (tensor.is_conj() != host.is_conj()) impl->_set_conj(host.is_conj());
    }
  }

 private:
  c10::Storage to_device(const c10::Storage& storage, c10::DeviceIndex index) {
    if (storage.unique()) return adopt(storage, index);  // no other tensor can share it
    for (size_t i = 0; i < storages_.size(); ++i) {
      if (storages_[i].second != storage.unsafeGetStorageImpl()) continue;
      follow_resize(storages_[i].first, storage);
      return storages_[i].first;
    }
    storages_.push_back({adopt(storage, index), storage.unsafeGetStorageImpl()});
    return storages_.back().first;
  }

  // A loop, since calling memcmp costs more than comparing a few numbers does.
  static bool has_shape_of(const c10::TensorImpl& kept, const at::Tensor& tensor) {
    const auto sizes = tensor.sizes(), strides = tensor.strides();
    if (kept.sizes().size() != sizes.size()) return false;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (kept.sizes()[i] != sizes[i] || kept.strides()[i] != strides[i]) return false;
    }
    return kept.storage_offset() == tensor.storage_offset();
  }

  static bool is_plain(const at::Tensor& tensor) {
    using Key = c10::DispatchKey;
    constexpr c10::DispatchKeySet special(
        {Key::Conjugate, Key::Negative, Key::ZeroTensor, Key::NestedTensor});
    return tensor.key_set().has(Key::Dense) && !tensor.key_set().has_any(special);
  }

  template <class Convert>
  static void copy_coo(const at::Tensor& to, const at::Tensor& from, Convert convert) {
    auto* target = static_cast<at::SparseTensorImpl*>(to.unsafeGetTensorImpl());
    auto* source = static_cast<at::SparseTensorImpl*>(from.unsafeGetTensorImpl());
    const bool was_allowed = target->allow_tensor_metadata_change();
    target->set_allow_tensor_metadata_change(true);
    target->raw_resize_(source->sparse_dim(), source->dense_dim(), source->sizes());
    target->set_indices_and_values_unsafe(convert(source->indices()), convert(source->values()));
    target->set_coalesced(source->coalesced());
    target->set_allow_tensor_metadata_change(was_allowed);
  }

  template <class Convert>
  static void copy_compressed(const at::Tensor& to, const at::Tensor& from, Convert convert) {
    auto* source = static_cast<at::SparseCsrTensorImpl*>(from.unsafeGetTensorImpl());
    static_cast<at::SparseCsrTensorImpl*>(to.unsafeGetTensorImpl())
        ->set_member_tensors(convert(source->compressed_indices()),
                             convert(source->plain_indices()), convert(source->values()),
                             source->sizes());
  }

  template <class Move>
  static at::Tensor rebuild(const at::Tensor& from, c10::Device device, Move move_storage) {
    TORCH_CHECK_NOT_IMPLEMENTED(!from.is_quantized() && !from.is_mkldnn(), device_name(),
                                " has no quantized or mkldnn tensors");
    using Key = c10::DispatchKey;
    auto keys = [&](Key functionality) {
      const auto backend =
          device.is_cpu() ? c10::BackendComponent::CPUBit : c10::BackendComponent::PrivateUse1Bit;
      return c10::DispatchKeySet(functionality) | c10::DispatchKeySet(backend);
    };
    auto dense = [&](const at::Tensor& part) -> at::Tensor {
      const auto dense_keys =
          part._is_zerotensor() ? keys(Key::Dense).add(Key::ZeroTensor) : keys(Key::Dense);
      auto to = at::detail::make_tensor_base<c10::TensorImpl>(move_storage(part.storage()),
                                                              dense_keys, part.dtype());
      auto* impl = to.unsafeGetTensorImpl();
      impl->set_sizes_and_strides(part.sizes(), part.strides(), part.storage_offset());
      if (part.is_conj()) impl->_set_conj(true);
      if (part.is_neg()) impl->_set_neg(true);
      return to;
    };
    if (from.is_nested()) {
      auto* source = static_cast<at::native::NestedTensorImpl*>(from.unsafeGetTensorImpl());
      return at::detail::make_tensor<at::native::NestedTensorImpl>(
          dense(source->get_unsafe_storage_as_tensor()), source->get_nested_sizes(),
          source->get_nested_strides(), source->get_storage_offsets());
    }
    if (from.layout() == at::kStrided) return dense(from);
    c10::DeviceGuard guard(device);
    if (from.is_sparse()) {
      auto to = at::detail::make_tensor<at::SparseTensorImpl>(keys(Key::Sparse), from.dtype());
      copy_coo(to, from, dense);
      return to;
    }
    auto to = at::detail::make_tensor<at::SparseCsrTensorImpl>(keys(Key::SparseCsr), device,
                                                               from.layout(), from.dtype());
    copy_compressed(to, from, dense);
    return to;
  }

  // On the device, and on the host. The first keeps the second alive, unless that is borrowed.
  c10::SmallVector<std::pair<c10::Storage, c10::StorageImpl*>, 6> storages_;
  std::vector<c10::Storage> borrowed_;
};

}  // namespace sim
