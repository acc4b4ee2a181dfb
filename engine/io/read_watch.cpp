#include "engine/io/read_watch.hpp"

#include <boost/asio/posix/basic_stream_descriptor.hpp>

#include "engine/io/asio.hpp"

namespace kvroute::io {

struct ReadWatch::Impl {
  asio::posix::basic_stream_descriptor<Executor> descriptor;
  Signal* signal;
  bool is_armed = false;
};

ReadWatch::ReadWatch(Loop& loop, int descriptor, Signal& signal)
    : impl_(std::make_shared<Impl>(Impl{{loop.impl().context.get_executor(), descriptor}, &signal})) {}

ReadWatch::~ReadWatch() { impl_->descriptor.release(); }

void ReadWatch::arm() {
  if (std::exchange(impl_->is_armed, true)) return;
  impl_->descriptor.async_wait(asio::posix::descriptor_base::wait_read, [weak = std::weak_ptr(impl_)](ErrorCode) {
    if (const std::shared_ptr<Impl> impl = weak.lock()) {
      impl->is_armed = false;
      impl->signal->notify();
    }
  });
}

}  // namespace kvroute::io
