#include <CLI/CLI.hpp>

#include "engine/cli/run.hpp"
#include "engine/io/threads.hpp"
#include "load.hpp"

int main(int argc, char** argv) {
  using namespace kvroute;
  io::take_over_signals();
  io::raise_file_limit();
  std::size_t workers = 8;
  bench::Load load{.url = {"127.0.0.1"}};
  return run_program(
      "kvroute-load", "The two ends of a proxy under test, on loopback", argc, argv, [&](CLI::App& app, int& status) {
        app.require_subcommand(1);
        CLI::App* backend = app.add_subcommand("backend", "Answer as workers");
        backend->add_option("--workers", workers);
        backend->add_option("--chunks", load.chunks);
        backend->add_option("--gap-us", load.gap_us);
        backend->callback([&] { bench::run_backend(workers, load); });

        CLI::App* drive = app.add_subcommand("drive", "Send requests");
        drive->add_option("--port", load.url.port)->required();
        drive->add_option("--bytes", load.bytes);
        drive->add_option("--turns", load.turns)->check(CLI::PositiveNumber);
        drive->add_option("--agent", load.agent)->check(CLI::IsMember({"chat", "responses", "messages"}));
        drive->add_option("--ascii", load.ascii);
        drive->add_option("--requests", load.requests);
        drive->add_option("--connections", load.connections)->check(CLI::PositiveNumber);
        drive->add_option("--chunks", load.chunks);
        drive->add_option("--gap-us", load.gap_us);
        drive->add_option("--pace-us", load.pace_us);
        drive->add_option("--hold", load.hold);
        drive->add_option("--keys", load.keys, "Send the keys key-0, key-1 and so on, in a scattered order");
        drive->callback([&] { status = bench::drive(load) ? 0 : 1; });
      });
}
