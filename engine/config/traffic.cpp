// The sections of a config that are about clients and their requests.
#include <fmt/core.h>

#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

void read_header_name(const Setting& setting, std::string& name) {
  setting.text(name);
  name = ascii_lower(name);
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos)
    setting.fail("must be a header's name, such as x-tenant-id");
  if (name.ends_with("authorization") || name == "x-api-key" || name == "api-key" || name == "cookie")
    setting.fail("cannot be a header that carries a key, since its value is logged and shown to strategies");
}

void read_header_names(const Setting& setting, std::vector<std::string>& names) {
  constexpr std::size_t kMaxNames = 32;
  if (!setting.given()) return;
  const std::vector<Setting> entries = setting.one_or_list();
  if (entries.size() > kMaxNames) setting.fail(fmt::format("has more than the limit of {} names", kMaxNames));
  names.clear();
  for (const Setting& entry : entries) read_header_name(entry, names.emplace_back());
}

void read_origin(const Setting& setting, std::string& origin) {
  setting.text(origin);
  origin = ascii_lower(origin);
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (origin != "*" && origin != "null" &&
      (scheme_end == std::string::npos || origin.find_first_of("/?# ", scheme_end + 3) != std::string::npos))
    setting.fail(R"(must be "*" or an origin, which has a scheme and no path, such as https://chat.example)");
  // A browser leaves the usual port out.
  if ((origin.starts_with("https:") && origin.ends_with(":443")) ||
      (origin.starts_with("http:") && origin.ends_with(":80")))
    origin.resize(origin.rfind(':'));
}

void read_timeouts(const Setting& setting, Timeouts& timeouts) {
  setting.object([&](Keys& keys) {
    keys["connect_s"].seconds(timeouts.connect);
    keys["first_byte_s"].seconds(timeouts.first_byte);
    keys["idle_s"].seconds(timeouts.idle);
    keys["reply_s"].seconds(timeouts.reply);
    keys["drain_s"].seconds(timeouts.drain);
    keys["shutdown_delay_s"].seconds_or_zero(timeouts.shutdown_delay);
    keys["request_s"].seconds(timeouts.request);
    keys["keep_alive_s"].seconds(timeouts.keep_alive);
    keys["send_s"].seconds(timeouts.send);
    keys["pull_s"].seconds(timeouts.pull);
  });
}

void read_limits(const Setting& setting, Limits& limits) {
  setting.object([&](Keys& keys) {
    keys["max_body_bytes"].integer(limits.max_body_bytes, 1, 1U << 30U);
    keys["max_buffered_bytes"].integer(limits.max_buffered_bytes, 1, 1ULL << 40U);
    keys["max_connections"].integer(limits.max_connections, 1, 10'000'000);
  });
  limits.max_body_bytes = std::min(limits.max_body_bytes, limits.max_buffered_bytes);
}

}  // namespace

void read_tls(const Setting& setting, const ConfigReader& reader, TlsConfig& tls) {
  setting.object([&](Keys& keys) {
    reader.file(keys["cert_file"], tls.cert_file);
    reader.file(keys["key_file"], tls.key_file);
    reader.file(keys["ca_file"], tls.ca_file);
  });
  if (tls.cert_file.empty() != tls.key_file.empty()) setting.fail("needs both cert_file and key_file, or neither");
}

void read_traffic(Keys& keys, ConfigReader& reader) {
  Config& config = reader.config;
  read_tls(keys["tls"], reader, config.tls);
  keys["record"].object([&](Keys& record) { read_header_names(record["headers"], reader.config.recorded_headers); });
  keys["headers"].object([&](Keys& headers) {
    read_header_names(headers["session"], config.headers.session);
    read_header_name(headers["tenant"], config.headers.tenant);
    read_header_name(headers["priority"], config.headers.priority);
  });
  for (const Setting& entry : keys["routes"].list()) entry.route(config.routes.emplace_back());
  keys["cors"].object([&](Keys& cors) {
    for (const Setting& entry : cors["origins"].one_or_list()) read_origin(entry, config.cors_origins.emplace_back());
  });
  keys["retries"].object([&](Keys& retries) {
    retries["max_attempts"].integer(config.retries.max_attempts, 1, 64);
    retries["budget"].number(config.retries.budget, 0, 64);
    retries["min_per_s"].number(config.retries.min_per_s, 0, 1e6);
  });
  keys["resume"].object([&](Keys& resume) {
    if (const Setting stated = resume["enabled"]; stated.given()) {
      bool is_enabled = false;
      stated.flag(is_enabled);
      config.resume.scope = is_enabled ? ResumeScope::all_workers : ResumeScope::none;
    }
    resume["on_abort"].either(config.resume.passes_aborts, "pass", "resume");
    resume["max_bytes"].integer(config.resume.max_bytes, 1, 1ULL << 40U);
    resume["max_resumes"].integer(config.resume.max_resumes, 1, 64);
  });
  read_timeouts(keys["timeouts"], config.timeouts);
  read_limits(keys["limits"], config.limits);
}

}  // namespace kvroute
