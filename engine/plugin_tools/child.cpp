// The child reports in lines: '>' and a step's name when it begins, '+' or '-' and a detail when it has passed or
// failed, '~' to show life, and '.' at the end.
#include "engine/plugin_tools/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "engine/plugin_host/crash_report.hpp"
#include "engine/plugin_tools/conformance.hpp"

namespace kvroute {
namespace {

constexpr int kPluginFd = 3, kJobFd = 4, kReportFd = 5;
constexpr std::size_t kMaxJobBytes = 64 << 20;
constexpr std::size_t kMaxLineBytes = 2048;

[[noreturn]] void cannot_start(int error) {
  throw std::runtime_error("cannot start a process to try the plugin in: " + std::generic_category().message(error));
}

class Child {
 public:
  Child(const PluginFile& file, std::string_view job) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot_start(errno);
    reports_ = Descriptor(ends[0]);
    const Descriptor writing_end(ends[1]);
    const Descriptor job_file(memfd_create("kvroute-job", MFD_CLOEXEC));
    if (!job_file.write_all(job)) cannot_start(errno);
    // Moved out of the way first, so that none is overwritten before its turn.
    const auto above = [](int descriptor) { return Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, kReportFd + 1)); };
    const std::array given = {above(file.descriptor()), above(job_file.get()), above(writing_end.get())};
    if (std::ranges::any_of(given, [](const Descriptor& each) { return each.get() < 0; })) cannot_start(errno);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < std::ssize(given); ++i)
      posix_spawn_file_actions_adddup2(&actions, given.at(i).get(), kPluginFd + i);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, kReportFd + 1);
    std::string program = "kvroute";
    std::string argument(kChildArgument);
    std::array<char*, 3> arguments = {program.data(), argument.data(), nullptr};
    const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) cannot_start(error);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(); }

  // Nothing once it has closed its end, or has been silent for `timeout`.
  std::optional<std::string> next_line(Duration timeout) {
    while (pending_.find('\n') == std::string::npos) {
      pollfd readable{reports_.get(), POLLIN};
      const auto millis = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
      const int ready = poll(&readable, 1, static_cast<int>(std::min<std::int64_t>(millis, INT32_MAX)));
      if (ready < 0 && errno == EINTR) continue;
      hung_ = ready == 0;
      std::array<char, 4096> chunk{};
      const ssize_t count = hung_ ? 0 : ::read(reports_.get(), chunk.data(), chunk.size());
      if (count <= 0 || pending_.size() > 2 * kMaxLineBytes) return std::nullopt;
      pending_.append(chunk.data(), static_cast<std::size_t>(count));
    }
    std::string line = pending_.substr(0, pending_.find('\n'));
    pending_.erase(0, line.size() + 1);
    return line;
  }

  // Why next_line() gave nothing.
  std::string fate(Duration timeout) {
    const int status = end();
    if (hung_) return fmt::format("it hung: a call did not return within {:g} s", to_seconds(timeout));
    if (WIFSIGNALED(status))
      return fmt::format("it crashed: {} (signal {})", sigdescr_np(WTERMSIG(status)), WTERMSIG(status));
    return fmt::format("it crashed, or ended the process: exit status {}", WEXITSTATUS(status));
  }

 private:
  int end() {
    int status = 0;
    if (pid_ <= 0) return status;
    kill(pid_, SIGKILL);
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return status;
  }

  pid_t pid_ = 0;
  Descriptor reports_;
  std::string pending_;
  bool hung_ = false;
};

}  // namespace

bool run_in_child(const PluginFile& file, const StrategyChoice& choice, Suite suite, Duration timeout,
                  const std::function<void(const StepResult&)>& report) {
  Child child(file, to_text({{"path", file.path()},
                             {"name", choice.name},
                             {"config", choice.config_json},
                             {"conformance", suite == Suite::conformance}}));
  std::string step = "starting";
  bool passed = true;
  while (const std::optional<std::string> line = child.next_line(timeout)) {
    if (*line == ".") return passed;
    if (line->starts_with('>')) step = line->substr(1);
    if (line->starts_with('+') || line->starts_with('-')) report({step, line->starts_with('+'), line->substr(1)});
    passed = passed && !line->starts_with('-');
  }
  report({step, false, child.fate(timeout), true});
  return false;
}

std::optional<StepResult> trial_failure(std::span<const PluginFile> files, const StrategyChoice& choice,
                                        Duration timeout, bool serves) {
  constexpr Duration kShortest = std::chrono::seconds(2);  // A child must also start, on a machine that may be busy.
  std::optional<StepResult> failure;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const StrategyChoice alone = i == 0 ? StrategyChoice{choice.name, choice.config_json}
                                        : StrategyChoice{choice.with[i - 1].name, choice.with[i - 1].config_json};
    run_in_child(files[i], alone, Suite::trial, std::max(timeout, kShortest), [&](const StepResult& step) {
      const bool may_fail = !serves || i == 0 || choice.with[i - 1].refuses_on_fault == false;
      if (may_fail && !step.fatal && step.step == kFilterStep) return;
      if (step.passed || (failure && (failure->fatal || !step.fatal))) return;
      failure = step;
      failure->detail = fmt::format("{} \"{}\" failed its trial at {}: {}", i == 0 ? "strategy" : "stage",
                                    printable(alone.name), step.step, step.detail);
    });
  }
  return failure;
}

void run_as_child() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  const Descriptor reports(kReportFd);
  const auto say = [&](char kind, std::string_view text) {
    if (!reports.write_all(kind + printable(text, kMaxLineBytes) + '\n')) std::_Exit(1);
  };
  const Json job = parse_json(read_file(fmt::format("/proc/self/fd/{}", kJobFd), kMaxJobBytes));
  const Subject subject{.open = [&] { return PluginFile::inherited(dup(kPluginFd), job.at("path")); },
                        .choice = {job.at("name"), job.at("config")},
                        .show_life = [&] { say('~', ""); }};
  // A trial shares the log of a router, which has not crashed.
  if (job.at("conformance") == true) report_plugin_crashes();
  for (const Step& step : job.at("conformance") == true ? conformance_steps(job.at("path")) : trial_steps()) {
    say('>', step.name);
    try {
      say('+', step.run(subject));
    } catch (const std::exception& error) {
      say('-', error.what());
      if (step.is_vital) break;
    }
  }
  say('.', "");
  std::_Exit(0);
}

}  // namespace kvroute
