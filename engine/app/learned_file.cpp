#include "engine/app/learned_file.hpp"

#include <filesystem>

#include "base/files.hpp"

namespace kvroute {
namespace {

constexpr int kLearnedVersion = 1;
constexpr std::size_t kMaxLearnedBytes = 8ULL << 30U;
constexpr std::size_t kRoomForOtherFiles = 4 << 20;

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
    : block_bytes_(block_bytes),
      dispatcher_(dispatcher),
      file_(state_file.empty() ? "" : state_file + ".learned",
            {[this] { return activity(); }, [this] { return content(); }, "the prefix index", kRoomForOtherFiles},
            loop) {}

void LearnedFile::read() {
  std::string bytes = read_file(file_.path(), kMaxLearnedBytes);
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
    if (!file_.path().empty() && std::filesystem::exists(file_.path())) read();
    for (const Json& entry : workers_) {
      dispatcher_.with([&](Router& router, Time) {
        const Worker* worker = router.registry().workers().find(text_at(entry, "id"));
        if (worker == nullptr || !worker->healthy || basis_of(*worker) != entry.at("basis")) return;
        router.restore(*worker, read_learned(entry, worker->stated_costs()));
        unchanged.insert(worker->spec->id);
      });
    }
  } catch (const std::exception& error) {
    log::warn("{} is left out, and the workers' caches and costs are learned afresh: {}", file_.path(), error.what());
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

std::uint64_t LearnedFile::activity() {
  return dispatcher_.with([](const Router& router, Time) {
    std::uint64_t activity = router.registry().objects().notes();
    for (const Worker* worker : router.registry().workers().all())
      activity = mix(mix(activity, worker->placements),
                     router.registry().prefixes().use(*worker).cached_tokens + worker->booked);
    return activity;
  });
}

// One worker at a time, so that requests get the lock in between.
std::string LearnedFile::content() {
  std::vector<WorkerHandle> handles;
  dispatcher_.with([&](const Router& router, Time) {
    for (const Worker* worker : router.registry().workers().all()) handles.push_back(worker->handle);
  });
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
  return index;
}

}  // namespace kvroute
