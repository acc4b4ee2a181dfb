#include "engine/app/usage_file.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/setting.hpp"

namespace kvroute {
namespace {

constexpr int kUsageVersion = 1;
constexpr std::size_t kMaxUsageBytes = 2ULL << 30U;
constexpr std::uint64_t kLargestCount = INT64_MAX;

std::string line_of(const UsageBook::Share& share) {
  std::string line = fmt::format(R"({{"tenant":{},"key":{},"model":{},"listed":{},"router":{},"day":{},"since":{})",
                                 json_string(share.names.tenant), json_string(share.names.key),
                                 json_string(share.names.model), share.is_listed, share.router, share.day, share.since);
  for (std::size_t i = 0; i < Tally::kNames.size(); ++i) {
    if (const std::uint64_t count = share.tally.counts.at(i); count != 0)
      line += fmt::format(R"(,"{}":{})", Tally::kNames.at(i), count);
  }
  return line + "}";
}

UsageBook::Share read_share(const Setting& entry) {
  UsageBook::Share share{
      {text_at(entry.json(), "tenant"), text_at(entry.json(), "key"), text_at(entry.json(), "model")}};
  entry.object([&](Setting::Keys& keys) {
    for (const char* name : {"tenant", "key", "model"}) {
      if (!keys[name].json().is_string()) keys[name].fail("must be a string");
    }
    keys["listed"].flag(share.is_listed);
    keys["router"].integer(share.router, 0, kLargestCount);
    keys["day"].integer(share.day, 0, UINT32_MAX);
    keys["since"].integer(share.since, 0, kLargestCount);
    for (std::size_t i = 0; i < Tally::kNames.size(); ++i)
      keys[std::string(Tally::kNames.at(i)).c_str()].integer(share.tally.counts.at(i), 0, kLargestCount);
  });
  return share;
}

TokenBudgets::Charge read_bucket(const Setting& entry, double idle_s) {
  TokenBudgets::Charge bucket{.tenant = text_at(entry.json(), "tenant"), .is_total = true};
  entry.object([&](Setting::Keys& keys) {
    if (!keys["tenant"].json().is_string()) keys["tenant"].fail("must be a string");
    keys["per_minute"].integer(bucket.per_minute, 1, kLargestCount);
    keys["tokens"].number(bucket.tokens, 0, 1e18);
  });
  bucket.tokens -= idle_s * static_cast<double>(bucket.per_minute) / 60;
  return bucket;
}

}  // namespace

UsageFile::UsageFile(const std::string& state_file, Accounts& accounts, io::Loop& loop)
    : accounts_(accounts),
      file_(state_file.empty() ? "" : state_file + ".usage",
            {[this] { return accounts_.usage.revision() + accounts_.budgets.revision(); }, [this] { return text(); },
             "the tenants' usage"},
            loop) {
  try {
    if (!file_.path().empty() && std::filesystem::exists(file_.path())) read();
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("{}: {}; mend it, or move it away to count from zero", file_.path(), error.what()));
  }
}

void UsageFile::read() {
  const std::string content = read_text_file(file_.path(), kMaxUsageBytes);
  if (trim(content).empty()) return log::warn("{} is empty, so the tenants' usage is counted from zero", file_.path());
  const Json document = parse_document(content, "its text", RepeatedKeys::refuse);
  if (member(document, "version") != kUsageVersion)
    throw InputError(fmt::format("it is not a usage file of version {}", kUsageVersion));
  const double now = io::unix_seconds();
  double saved = now;
  Setting(member(document, "saved"), "saved").number(saved, 0, 1e12);
  for (const Setting& each : Setting(member(document, "usage"), "usage").list())
    accounts_.usage.merge(read_share(each), day_of(now));
  for (const Setting& each : Setting(member(document, "buckets"), "buckets").list())
    accounts_.budgets.apply(read_bucket(each, std::max(now - saved, 0.0)), io::now());
}

std::string UsageFile::text() const {
  std::string usage, buckets;
  for (const UsageBook::Share& share : accounts_.usage.shares())
    usage.append(usage.empty() ? "\n" : ",\n").append(line_of(share));
  for (const TokenBudgets::Charge& each : accounts_.budgets.totals(io::now())) {
    buckets += fmt::format(R"({}{{"tenant":{},"per_minute":{},"tokens":{:.1f}}})", buckets.empty() ? "\n" : ",\n",
                           json_string(each.tenant), each.per_minute, each.tokens);
  }
  return fmt::format("{{\"version\":{},\"saved\":{:.3f},\"usage\":[{}\n],\"buckets\":[{}\n]}}\n", kUsageVersion,
                     io::unix_seconds(), usage, buckets);
}

}  // namespace kvroute
