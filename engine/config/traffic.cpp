// The sections of a config that are about clients and their requests.
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

void read_auth(const Setting& setting, ConfigReader& reader) {
  setting.object([&](Keys& keys) {
    const bool has_keys_env = keys["keys_env"].given(), has_keys_file = keys["keys_file"].given();
    // A file that has been cut off here must not open the port to everyone.
    if (!has_keys_env && !has_keys_file &&
        (setting.is_blank() || keys["keys_env"].is_blank() || keys["keys_file"].is_blank()))
      setting.fail("names no keys; give keys_env or keys_file, or write auth: {} to let anyone call");
    if (!has_keys_env && !has_keys_file) return;
    std::vector<std::string>& all = reader.config.client_keys.emplace();
    const std::string from_variable = reader.secret(keys["keys_env"]);
    for (const std::string_view key : split(from_variable, ',')) all.emplace_back(key);
    std::string path;
    reader.file(keys["keys_file"], path);
    if (path.empty()) return;
    try {
      std::string text = read_text_file(path, kMaxDocumentBytes);
      std::ranges::replace(text, '\r', '\n');
      for (const std::string_view line : split(text, '\n')) {
        if (!line.starts_with('#')) all.emplace_back(line);
      }
    } catch (const InputError& error) {
      keys["keys_file"].fail(error.what());
    }
    if (all.empty()) keys["keys_file"].fail("has no key; put one on each line");
  });
}

void read_header_name(const Setting& setting, std::string& name) {
  setting.text(name);
  name = ascii_lower(name);
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos)
    setting.fail("must be a header's name, such as x-tenant-id");
  if (name.ends_with("authorization") || name == "x-api-key" || name == "api-key" || name == "cookie")
    setting.fail("cannot be a header that carries a key, since its value is logged and shown to strategies");
}

// One name, or a list.
void read_header_names(const Setting& setting, std::vector<std::string>& names) {
  constexpr std::size_t kMaxNames = 32;
  if (!setting.given()) return;
  const std::vector<Setting> entries = setting.json().is_array() ? setting.list() : std::vector{setting};
  if (entries.size() > kMaxNames) setting.fail(fmt::format("has more than the limit of {} names", kMaxNames));
  names.clear();
  for (const Setting& entry : entries) read_header_name(entry, names.emplace_back());
}

void read_tenant_limits(Keys& keys, TenantLimits& limits) {
  keys["max_inflight"].integer(limits.max_inflight, 0, 1'000'000);
  keys["max_queued"].integer(limits.max_queued, 0, 1'000'000);
}

void read_tenants(const Setting& setting, TenantSettings& tenants) {
  setting.object([&](Keys& keys) {
    read_tenant_limits(keys, tenants.named);
    read_tenant_limits(keys, tenants.anonymous);
    for (const auto& entry : keys["overrides"].map()) {
      TenantLimits& limits = tenants.by_name[entry.first] = tenants.named;
      entry.second.object([&](Keys& own) { read_tenant_limits(own, limits); });
    }
  });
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
  read_auth(keys["auth"], reader);
  read_tls(keys["tls"], reader, config.tls);
  keys["headers"].object([&](Keys& headers) {
    read_header_names(headers["session"], config.headers.session);
    read_header_name(headers["tenant"], config.headers.tenant);
    read_header_name(headers["priority"], config.headers.priority);
  });
  for (const Setting& entry : keys["routes"].list()) entry.route(config.routes.emplace_back());
  read_tenants(keys["tenants"], config.tenants);
  keys["retries"].object([&](Keys& retries) {
    retries["max_attempts"].integer(config.retries.max_attempts, 1, 64);
    retries["budget"].number(config.retries.budget, 0, 64);
    retries["min_per_s"].number(config.retries.min_per_s, 0, 1e6);
  });
  keys["resume"].object([&](Keys& resume) {
    resume["enabled"].flag(config.resume.enabled);
    resume["max_bytes"].integer(config.resume.max_bytes, 1, 1ULL << 40U);
    resume["max_resumes"].integer(config.resume.max_resumes, 1, 64);
  });
  read_timeouts(keys["timeouts"], config.timeouts);
  read_limits(keys["limits"], config.limits);
}

}  // namespace kvroute
