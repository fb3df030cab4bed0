// A session's streams and events.
#include <algorithm>

#include "base/strided_copy.h"
#include "runtime/memory.h"

namespace treadle {

SessionStreams::SessionStreams(const Plan& plan) : plan_(plan) {
  for (const StreamPlan& stream : plan.streams) {
    streams_.push_back(stream.space != host ? plan.devices[stream.space]->create_stream() : nullptr);
  }
  for (const Index space : plan.events) events_.push_back(plan.devices[space]->create_event());
}

void SessionStreams::queue_copy(Index stream, Index to_space, void* to, Index from_space, const void* from,
                                size_t bytes) const {
  if (bytes == 0) return;
  if (to_space == host && from_space == host) {
    copy_bytes(to, from, bytes);
  } else {
    const CopyKind kind = to_space == host     ? CopyKind::to_host
                          : from_space == host ? CopyKind::to_device
                                               : CopyKind::on_device;
    streams_[stream]->copy(kind, to, from, bytes);
  }
}

Index SessionStreams::start_copy(Index to_space, void* to, Index from_space, const void* from, size_t bytes) const {
  Index stream = host;
  while (plan_.streams[stream].space != std::max(to_space, from_space)) ++stream;
  queue_copy(stream, to_space, to, from_space, from, bytes);
  return stream;
}

void SessionStreams::copy(Index to_space, void* to, Index from_space, const void* from, size_t bytes) const {
  const Index stream = start_copy(to_space, to, from_space, from, bytes);
  if (stream != host) streams_[stream]->synchronize();
}

void SessionStreams::synchronize_all() const {
  for (const std::unique_ptr<Stream>& stream : streams_) {
    if (stream != nullptr) stream->synchronize();
  }
}

void SessionStreams::drain() const noexcept {
  for (const std::unique_ptr<Stream>& stream : streams_) {
    try {
      if (stream != nullptr) stream->synchronize();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the run has already failed for an earlier reason
    }
  }
}

}  // namespace treadle
