#include "engine/plugin_host/crash_report.hpp"

#include <array>
#include <csignal>
#include <cstring>
#include <vector>

#include "base/log.hpp"

namespace kvroute {
namespace {

constexpr std::array kFatalSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};

std::array<struct sigaction, NSIG> former_actions;  // A sanitizer has its own.

thread_local std::string_view running_plugin, running_call;

// A plugin that has overflowed the thread's stack leaves no room for the handler there.
class SpareStack {
 public:
  SpareStack() {
    stack_t present{};
    sigaltstack(nullptr, &present);
    if ((present.ss_flags & SS_DISABLE) == 0) return;
    bytes_.resize(64 << 10);
    const stack_t spare{.ss_sp = bytes_.data(), .ss_size = bytes_.size()};
    sigaltstack(&spare, nullptr);
  }
  SpareStack(const SpareStack&) = delete;
  SpareStack& operator=(const SpareStack&) = delete;
  ~SpareStack() {
    const stack_t none{.ss_flags = SS_DISABLE};
    if (!bytes_.empty()) sigaltstack(&none, nullptr);
  }

 private:
  std::vector<char> bytes_;
};

void on_fatal_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (!running_call.empty())
    log::write_last({"the plugin ", running_plugin, " crashed in ", running_call, ": ", sigdescr_np(signal)});
  sigaction(signal, &former_actions.at(signal), nullptr);
  // A faulting instruction runs again, and so keeps its address for a core dump.
  if (info->si_code <= 0 || signal == SIGTRAP) std::raise(signal);
}

}  // namespace

void report_plugin_crashes() {
  struct sigaction action{};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : kFatalSignals) sigaction(signal, &action, &former_actions.at(signal));
}

InsidePlugin::InsidePlugin(std::string_view plugin, std::string_view call) {
  thread_local const SpareStack spare;
  running_plugin = plugin;
  running_call = call;
}

InsidePlugin::~InsidePlugin() { running_call = {}; }

}  // namespace kvroute
