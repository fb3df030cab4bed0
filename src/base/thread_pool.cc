// The process's one pool of worker threads.
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <exception>
#include <fstream>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "treadle/extend/kernel.h"
#include "treadle/extend/threads.h"

namespace treadle {
namespace {

constexpr int most_threads = 256;
// Long enough to bridge the gap between two kernels or two calls, short enough to leave an idle machine alone.
constexpr std::chrono::microseconds spin_time{100};

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `done` came true within the spin time.
template <class Done>
bool spin_until(const Done& done) {
  const auto spin_briefly = [&] {
    for (int turn = 0; turn < 32; ++turn) {
      if (done()) return true;
      relax_core();
    }
    return false;
  };
  if (spin_briefly()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (!spin_briefly()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

// std::atomic's wait shares a table of locks with the whole process, which a fork could leave held.
void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

class ThreadPool {
 public:
  using Work = void (*)(const void*, int64_t, int);

  // Never destroyed, since workers may be running when the process exits. A forked child has no workers, and starts
  // anew.
  static ThreadPool& instance() {
    static ThreadPool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { new (&instance()) ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  void run(const Threads& caller, int64_t pieces, const void* context, Work work) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      caller.alone().run(pieces, [&](int64_t piece, int) { work(context, piece, 0); });
      return;
    }
    const auto threads = static_cast<int>(std::min<int64_t>({caller.count(), pieces, most_threads}));
    start_workers(threads - 1);
    context_ = context;
    work_ = work;
    threads_.store(threads, std::memory_order_relaxed);
    for (int thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(pieces * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = pieces * (thread + 1) / threads;
    }
    gate_.store(gate_open, std::memory_order_release);
    generation_.fetch_add(1);
    if (sleepers_.load() > 0) futex(generation_, FUTEX_WAKE_PRIVATE, INT_MAX);

    claim_pieces(0, caller);
    // Only the workers that came in before the gate closed are waited for.
    gate_.fetch_and(~gate_open, std::memory_order_acq_rel);
    const auto all_left = [&] { return gate_.load(std::memory_order_acquire) == 0; };
    if (!spin_until(all_left)) {
      while (!all_left()) std::this_thread::yield();
    }
    const std::exception_ptr failure = failed_.load(std::memory_order_relaxed) ? take_failure() : nullptr;
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  // The rest of the gate counts the workers inside.
  static constexpr uint32_t gate_open = 1U << 31;

  struct alignas(buffer_alignment) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  std::exception_ptr take_failure() {
    failed_.store(false, std::memory_order_relaxed);
    return std::exchange(failure_, nullptr);
  }

  void start_workers(int count) {
    if (workers_ >= count) return;
    // Workers inherit the mask, and so leave signals to the program's own threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; workers_ < count; ++workers_) {
        std::thread([this, thread = workers_ + 1, seen = generation_.load()] { serve(thread, seen); }).detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that exist take the unclaimed shares
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve(int thread, uint32_t seen) {
    pthread_setname_np(pthread_self(), "treadle");
    for (bool wanted = true;;) {
      const auto has_news = [&] { return generation_.load(std::memory_order_acquire) != seen; };
      if (!wanted || !spin_until(has_news)) {
        sleepers_.fetch_add(1);
        while (generation_.load() == seen) futex(generation_, FUTEX_WAIT_PRIVATE, seen);
        sleepers_.fetch_sub(1);
      }
      seen = generation_.load(std::memory_order_acquire);
      wanted = thread < threads_.load(std::memory_order_relaxed);
      if (wanted && enter()) {
        if (thread < threads_.load(std::memory_order_relaxed)) claim_pieces(thread, Threads());
        gate_.fetch_sub(1, std::memory_order_release);
      }
    }
  }

  bool enter() {
    uint32_t gate = gate_.load(std::memory_order_relaxed);
    while ((gate & gate_open) != 0) {
      if (gate_.compare_exchange_weak(gate, gate + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }

  void claim_pieces(int thread, const Threads& claimant) {
    const int threads = threads_.load(std::memory_order_relaxed);
    try {
      for (int offset = 0; offset < threads; ++offset) {
        Share& share = shares_[(thread + offset) % threads];
        while (share.next.load(std::memory_order_relaxed) < share.end && !failed_.load(std::memory_order_relaxed)) {
          const int64_t piece = share.next.fetch_add(1, std::memory_order_relaxed);
          if (piece < share.end) work_(context_, piece, thread);
          claimant.check_cancelled();
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  alignas(buffer_alignment) std::atomic<bool> busy_{false};
  int workers_ = 0;
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
  // One cache line carries a job to the workers.
  alignas(buffer_alignment) std::atomic<uint32_t> generation_{0};
  std::atomic<uint32_t> gate_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<int> threads_{0};
  const void* context_ = nullptr;
  Work work_ = nullptr;
  std::array<Share, most_threads> shares_;
};

// The whole cores that the process's cgroup and its ancestors allow.
int64_t cgroup_cores() {
  int64_t cores = most_threads;
  const auto apply = [&](std::istream& quota_file, std::istream& period_file) {
    int64_t quota = 0;
    int64_t period = 0;
    if (quota_file >> quota && period_file >> period && quota > 0 && period > 0) {
      cores = std::min(cores, divide_up(quota, period));
    }
  };
  std::ifstream quota_v1("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream period_v1("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  apply(quota_v1, period_v1);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string group = line.substr(3);; group.resize(group.rfind('/'))) {
      std::ifstream limit("/sys/fs/cgroup" + group + "/cpu.max");
      apply(limit, limit);
      if (group.empty()) break;
    }
  }
  return cores;
}

}  // namespace

int Threads::available() {
  static const int64_t quota = cgroup_cores();
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : most_threads;
  return static_cast<int>(std::min<int64_t>(cores, quota));
}

void Threads::run_in_pool(int64_t pieces, const void* context, void (*work)(const void*, int64_t, int)) const {
  ThreadPool::instance().run(*this, pieces, context, work);
}

void Threads::check_cancelled() const {
  if (launch_ != nullptr) launch_->check_cancelled();
}

}  // namespace treadle
