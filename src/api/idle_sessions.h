// The sessions that `Model::run` lends out, while nobody has them.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "treadle/session.h"

namespace treadle {

// It has no lock, which a fork could leave held, and giving back allocates nothing.
class IdleSessions {
 public:
  IdleSessions() = default;
  IdleSessions(const IdleSessions&) = delete;
  IdleSessions& operator=(const IdleSessions&) = delete;
  ~IdleSessions() { clear(); }

  // Null if there is none.
  std::unique_ptr<Session> take() noexcept {
    for (std::atomic<Session*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (Session* session = slot.exchange(nullptr, std::memory_order_acquire))
        return std::unique_ptr<Session>(session);
    }
    return nullptr;
  }

  // A session that finds no room is destroyed.
  void give_back(std::unique_ptr<Session> session) noexcept {
    for (size_t slot = 0; slot < slots_.size() && session != nullptr; ++slot) {
      session.reset(slots_[slot].exchange(session.release(), std::memory_order_acq_rel));
    }
  }

  void clear() noexcept {
    for (std::atomic<Session*>& slot : slots_) delete slot.exchange(nullptr, std::memory_order_acquire);
  }

 private:
  std::array<std::atomic<Session*>, 256> slots_{};
};

}  // namespace treadle
