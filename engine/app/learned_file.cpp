#include "engine/app/learned_file.hpp"

#include <filesystem>

#include "base/files.hpp"

namespace kvroute {
namespace {

constexpr int kLearnedVersion = 1;
constexpr std::size_t kMaxLearnedBytes = 8ULL << 30U;
// The file is written once a second while it is small, and no faster than this once it is large.
constexpr double kBytesPerSecond = 256 << 10;

// What was learned of a worker holds for as long as these stay the same.
Json basis_of(const Worker& worker) {
  const CostModel costs = worker.stated_costs();
  return {{"url", worker.spec->url.text()},
          {"fingerprint", worker.spec->identity.fingerprint()},
          {"cache_tokens", worker.stated_cache_tokens()},
          {"token_s", costs.token_s}};
}

constexpr std::array<std::pair<const char*, double CostModel::*>, 6> kCosts = {
    {{"step_s", &CostModel::step_s},
     {"token_s", &CostModel::token_s},
     {"attention_s", &CostModel::attention_s},
     {"decode_s", &CostModel::decode_s},
     {"context_s", &CostModel::context_s},
     {"lag_s", &CostModel::lag_s}}};

Json describe(const CostModel& costs) {
  Json out = {{"chunk_tokens", costs.chunk_tokens}, {"prompt_s", costs.prompt_s}};
  for (const auto& [name, cost] : kCosts) out[name] = costs.*cost;
  return out;
}

Json describe(const Worker& worker, const Learned& learned) {
  return {{"id", worker.spec->id},
          {"basis", basis_of(worker)},
          {"cost_factor", 1},
          {"prompt_s", learned.costs.prompt_s},
          {"costs", describe(learned.costs)},
          {"stated_costs", describe(worker.stated_costs())},
          {"cache_factor", learned.cache_factor},
          {"bytes_per_token", learned.bytes_per_token}};
}

// `cost_factor` multiplies the stated costs, and `costs` may then replace any of them, unless others are stated now.
Learned read_learned(const Json& entry, const CostModel& stated) {
  CostModel costs = stated.slowed(entry.at("cost_factor"));
  const bool are_same = !entry.contains("stated_costs") || entry.at("stated_costs") == describe(stated);
  if (are_same && !entry.at("prompt_s").is_null()) costs.prompt_s = entry.at("prompt_s");
  const Json given = are_same ? entry.value("costs", Json::object()) : Json::object();
  for (const auto& [name, cost] : kCosts) costs.*cost = given.value(name, costs.*cost);
  costs.chunk_tokens = std::max(given.value("chunk_tokens", costs.chunk_tokens), 1U);
  return {costs, entry.at("cache_factor"), entry.at("bytes_per_token").get<std::map<std::string, double>>()};
}

std::string checksum_of(std::string_view bytes) { return fmt::format("{:016x}\n", hash64(bytes)); }

}  // namespace

LearnedFile::LearnedFile(const std::string& state_file, std::uint32_t block_bytes, Dispatcher& dispatcher,
                         io::Loop& loop)
    : path_(state_file.empty() ? "" : state_file + ".learned"),
      block_bytes_(block_bytes),
      dispatcher_(dispatcher),
      loop_(loop) {}

void LearnedFile::read() {
  std::string bytes = read_file(path_, kMaxLearnedBytes);
  const std::size_t head = bytes.find('\n') + 1, body = bytes.find('\n', head) + 1;
  if (bytes.substr(0, head) != checksum_of(std::string_view(bytes).substr(head)))
    throw std::runtime_error("it is damaged");
  const Json header = parse_json(std::string_view(bytes).substr(head, body - head));
  if (member(header, "version") != kLearnedVersion)
    throw std::runtime_error(fmt::format("it is not of version {}", kLearnedVersion));
  workers_ = header.at("workers");
  if (!index_.decode(bytes.erase(0, body), io::now())) throw std::runtime_error("it is damaged");
  if (header.at("block_bytes") != block_bytes_) index_.prefixes.clear();
}

void LearnedFile::restore_estimates() {
  std::set<std::string> unchanged;
  try {
    if (!path_.empty() && std::filesystem::exists(path_)) read();
    for (const Json& entry : workers_) {
      dispatcher_.with([&](Router& router, Time) {
        const Worker* worker = router.registry().workers().find(text_at(entry, "id"));
        if (worker == nullptr || !worker->healthy || basis_of(*worker) != entry.at("basis")) return;
        router.restore(*worker, read_learned(entry, worker->stated_costs()));
        unchanged.insert(worker->spec->id);
      });
    }
  } catch (const std::exception& error) {
    log::warn("{} is left out, and the workers' caches and costs are learned afresh: {}", path_, error.what());
  }
  workers_ = nullptr;
  std::erase_if(index_.prefixes, [&](const Batch::Prefixes& each) { return !unchanged.contains(each.worker); });
}

void LearnedFile::restore_prefixes() {
  dispatcher_.with([&](Router& router, Time now) {
    for (const PeerEvent& object : std::exchange(index_.events, {})) router.peers().apply(0, object, now);
  });
  for (const Batch::Prefixes& each : std::exchange(index_.prefixes, {}))
    dispatcher_.with([&](Router& router, Time) { router.peers().add_prefixes(each.worker, each.newest_first); });
}

// One worker at a time, so that requests get the lock in between.
std::size_t LearnedFile::save() {
  std::vector<WorkerHandle> handles;
  std::uint64_t activity = 0;
  dispatcher_.with([&](const Router& router, Time) {
    activity = router.registry().objects().notes();
    for (const Worker* worker : router.registry().workers().all()) {
      handles.push_back(worker->handle);
      activity = mix(mix(activity, worker->placements),
                     router.registry().prefixes().use(*worker).cached_tokens + worker->booked);
    }
  });
  if (activity == saved_activity_) return 0;
  Json workers = Json::array();
  const Batch objects{
      .events = dispatcher_.with([](Router& router, Time now) { return router.peers().stored_objects(now); })};
  std::string index = objects.encode(io::now());
  for (const WorkerHandle handle : handles) {
    Batch batch;
    dispatcher_.with([&](const Router& router, Time) {
      const Worker* worker = router.registry().workers().find(handle);
      if (worker == nullptr) return;
      workers.push_back(describe(*worker, router.registry().learned(*worker)));
      batch.prefixes.push_back({worker->spec->id, router.registry().prefixes().contents(*worker)});
    });
    index += batch.encode(io::now());
  }
  index.insert(
      0,
      to_text({{"version", kLearnedVersion}, {"block_bytes", block_bytes_}, {"workers", std::move(workers)}}) + "\n");
  index.insert(0, checksum_of(index));
  try {
    replace_file(path_, index);
    saved_activity_ = activity;
    is_failing_ = false;
  } catch (const std::runtime_error& error) {
    if (!std::exchange(is_failing_, true)) log::warn("a restart would lose the prefix index: {}", error.what());
  }
  return index.size();
}

void LearnedFile::keep_saving() {
  if (path_.empty()) return;
  saved_activity_ = 0;
  saver_.start("the saving of the prefix index", [this] { return save_on_writer(); });
}

io::Task<Time> LearnedFile::save_on_writer() {
  std::size_t bytes = 0;
  const std::function<void()> work = [&] { bytes = save(); };
  co_await writer_.run(loop_, work);
  co_return io::now() + from_seconds(std::max(static_cast<double>(bytes) / kBytesPerSecond, 1.0));
}

void LearnedFile::save_last() {
  if (saved_activity_) save();
}

}  // namespace kvroute
