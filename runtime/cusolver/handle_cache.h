// Handles are slow to make, so they are kept for reuse. `Api` has:
//
//   Handle
//   static Status current(ContextKey&)
//   static Status create(Handle*&)
//   static Status bind(Handle*, CUstream_st*)
//   static void destroy(Handle*)
//
// A thread keeps the handles that it has used, and so finds them again with no lock. When it ends
// they go to a shared list. Neither that nor the end of the process calls `Api`: CUDA may be gone.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "kernstamp/cusolver.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::cusolver::detail {

// After a reset, a context of the same address has a new id.
struct ContextKey {
  const void* address = nullptr;
  std::uint64_t id = 0;
};

template <class Api>
class HandleCache {
  using Handle = typename Api::Handle;

 public:
  static Result<Lease<Handle>> lease(CUstream_st* stream) noexcept {
    ContextKey context;
    KERNSTAMP_TRY(Api::current(context));
    Node* node = take_idle(context);
    if (node == nullptr) {
      std::unique_ptr<Node> made(new (std::nothrow) Node{context});
      if (!made) return Status(Code::out_of_memory, "there is no room for a handle");
      KERNSTAMP_TRY(Api::create(made->handle));
      node = made.release();
    }
    Lease<Handle> lease(node->handle, node, give_back);
    KERNSTAMP_TRY(Api::bind(node->handle, stream));
    return lease;
  }

  static Status release() noexcept {
    ContextKey context;
    KERNSTAMP_TRY(Api::current(context));
    while (const std::unique_ptr<Node> node{take_idle(context)}) Api::destroy(node->handle);
    return {};
  }

 private:
  struct Node {
    ContextKey context;
    Handle* handle = nullptr;
    Node* next = nullptr;
  };

  // A list has no destructor, so that it outlasts every other object.
  struct List {
    Node* first = nullptr;

    void push(Node* node) { node->next = std::exchange(first, node); }

    // Forgets the handles of dead contexts on the way. To destroy one would be undefined.
    Node* take(const ContextKey& context) {
      for (Node** link = &first; *link != nullptr;) {
        Node* node = *link;
        if (node->context.address != context.address) {
          link = &node->next;
          continue;
        }
        *link = node->next;
        if (node->context.id == context.id) return node;
        delete node;
      }
      return nullptr;
    }
  };

  union Shared {
    struct State {
      std::mutex mutex;
      List idle;
    } state;

    constexpr Shared() : state() {}
    ~Shared() {}  // threads may end after the process has begun to
  };

  struct ThreadEnd {
    ~ThreadEnd() {
      ended_ = true;
      const std::scoped_lock lock(shared_.state.mutex);
      while (Node* node = own_.first) {
        own_.first = node->next;
        shared_.state.idle.push(node);
      }
    }
  };

  static Node* take_idle(const ContextKey& context) {
    if (Node* node = own_.take(context)) return node;
    const std::scoped_lock lock(shared_.state.mutex);
    return shared_.state.idle.take(context);
  }

  static void give_back(void* node) {
    if (ended_) {
      const std::scoped_lock lock(shared_.state.mutex);
      return shared_.state.idle.push(static_cast<Node*>(node));
    }
    thread_local const ThreadEnd end;
    own_.push(static_cast<Node*>(node));
  }

  static inline constinit Shared shared_;
  static inline constinit thread_local List own_{nullptr};
  static inline constinit thread_local bool ended_ = false;
};

}  // namespace kernstamp::cusolver::detail
