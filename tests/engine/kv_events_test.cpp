#include "bench/model/worker_model.hpp"
#include "bench/sim/runs.hpp"
#include "bench/workload/generators.hpp"
#include "engine/config/event_sources.hpp"
#include "engine/kv_events/event_feed.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

std::string packed(const std::string& json) {
  std::string bytes;
  Json::to_msgpack(parse_json(json), bytes);
  return bytes;
}

std::string frame_of(std::uint64_t number) {
  std::string frame;
  for (int shift = 56; shift >= 0; shift -= 8) frame += static_cast<char>(number >> shift);
  return frame;
}

TEST(EventDecoder, both_encodings_give_the_same_events_and_unknown_ones_are_passed_over) {
  for (
      const char* json : {
          R"([1.5, [["BlockStored", [18446744073709551615, 2], -7, [1, 2], 16, null, "CPU", "lora", [null], 3, "mamba", 0, 1],
              ["Later", "text", {"a": [1]}], ["BlockRemoved", [2], "DISK", 3], ["AllBlocksCleared"]], 4, "more"])",
          R"({"events": [{"block_hashes": [-1, 2], "type": "BlockStored", "parent_block_hash": -7, "block_size": 16,
                    "medium": "cpu", "group_idx": 3, "kv_cache_spec_kind": "mamba", "later": {"a": [[]]}},
                   {"type": "Later", "block_hashes": ["text"]},
                   {"type": "BlockRemoved", "block_hashes": [2], "medium": "STORAGE", "group_idx": 3},
                   {"type": "AllBlocksCleared"}], "ts": 1.5, "data_parallel_rank": 4})"}) {
    PublishedBatch batch;
    ASSERT_TRUE(decode_events(packed(json), batch));
    ASSERT_EQ(batch.events.size(), 3);
    const KvEvent &stored = batch.events[0], &removed = batch.events[1];
    EXPECT_THAT(batch.hashes, ElementsAre(UINT64_MAX, 2, 2));
    EXPECT_EQ(std::tuple(batch.sent_at, batch.rank), std::tuple(1.5, 4));
    EXPECT_EQ(std::tuple(stored.tier, stored.parent, stored.block_tokens, stored.group, stored.is_dense),
              std::tuple(Tier::host, UINT64_MAX - 6, 16, 3, false));
    EXPECT_EQ(std::tuple(removed.kind, removed.tier, removed.group, removed.first),
              std::tuple(KvEvent::Kind::removed, Tier::storage, 3, 2));
    EXPECT_EQ(batch.events[2].kind, KvEvent::Kind::cleared);
  }
}

TEST(EventDecoder, a_malformed_or_cut_batch_is_refused_whole) {
  PublishedBatch batch;
  for (const char* json : {"7", "[1]", R"([1, [["BlockStored"]]])", R"([1, [["BlockRemoved", ["text"]]]])",
                           R"([1, [["BlockStored", [1], "text"]]])"})
    EXPECT_FALSE(decode_events(packed(json), batch)) << json;
  const std::string whole = packed(R"([1.5, [["BlockStored", [100000], null, [1], 16]]])");
  for (std::size_t size = 0; size <= whole.size(); ++size)
    EXPECT_EQ(decode_events(whole.substr(0, size), batch), size == whole.size());
  EXPECT_FALSE(decode_events(std::string(1 << 20, '\x91'), batch));
}

std::string store_of(std::uint64_t hash, double sent_at) {
  return packed(fmt::format(R"([{}, [["BlockStored", [{}], null, [], 16]], 0])", sent_at, hash));
}

TEST(EventFeed, a_gap_is_filled_by_a_replay_or_else_all_is_forgotten) {
  // The batches that the engine repeats, by number and time, and the blocks that are known in the end.
  using Replay = std::vector<std::pair<std::uint64_t, double>>;
  for (const auto& [replay, blocks] : std::vector<std::pair<Replay, std::size_t>>{{{{5, 5}, {6, 6}, {7, 7}, {8, 8}}, 4},
                                                                                  {{{6, 6}, {7, 7}}, 4},
                                                                                  {{{7, 7}}, 1},
                                                                                  {{{5, 99}, {6, 100}, {7, 101}}, 1},
                                                                                  {{}, 1}}) {
    EventFeed feed(0, true);
    feed.take(frame_of(5), store_of(5, 5), 0);
    feed.take(frame_of(8) + std::string(16, 'i'), store_of(8, 8), 0);
    ASSERT_EQ(feed.wanted_replay(), 5);
    for (const auto& [number, sent_at] : replay) {
      if (!feed.take_replayed(frame_of(number), store_of(number, sent_at))) break;
    }
    feed.end_replay();
    EXPECT_EQ(std::tuple(feed.status().blocks, feed.status().gaps), std::tuple(blocks, blocks == 1 ? 1 : 0));
  }
}

TEST(EventFeed, a_step_back_is_a_restart_and_garbage_or_another_rank_changes_nothing) {
  EventFeed feed(0, false);
  feed.take(frame_of(5), store_of(5, 5), 0);
  feed.take(frame_of(0), "garbage", 0);
  feed.take(frame_of(0), packed("[1, [], 1]"), 0);
  feed.take(frame_of(6), store_of(6, 6), 0);
  EXPECT_EQ(std::tuple(feed.status().blocks, feed.status().undecodable), std::tuple(2, 2));
  feed.take(frame_of(0), store_of(7, 7), 0);
  EXPECT_EQ(std::tuple(feed.status().blocks, feed.status().gaps), std::tuple(1, 0));
}

TEST(EventFeed, it_counts_references_and_follows_one_dense_group) {
  EventFeed feed({}, false);
  auto blocks_after = [&, number = 0](const std::string& event) mutable {
    feed.take(frame_of(number++), packed("[0, [" + event + "]]"), 0);
    return feed.status().blocks;
  };
  const std::string store = R"({"type": "BlockStored", "block_size": 16, "block_hashes": )",
                    removal = R"({"type": "BlockRemoved", "block_hashes": [1], "group_idx": )";
  EXPECT_EQ(blocks_after(store + R"([7, 8], "group_idx": 0, "kv_cache_spec_kind": "sliding_window"})"), 0);
  EXPECT_EQ(
      blocks_after(store + R"([9, 1], "group_idx": 1},)" + store + R"([1], "parent_block_hash": 9, "group_idx": 1})"),
      2);
  EXPECT_EQ(blocks_after(removal + "0}," + removal + "1}"), 2);
  EXPECT_EQ(blocks_after(removal + "1}"), 1);
}

TEST(EventSources, an_engine_cannot_send_us_to_another_host_and_ranks_add_to_ports) {
  const auto listed = [](const char* url, const char* endpoint) {
    const auto source = listed_event_source({.url = parse_url(url)}, endpoint, "");
    return source ? source->live : EventAddress();
  };
  EXPECT_EQ(listed("gpu:8000", "tcp://*:5557"), (EventAddress{"gpu", 5557}));
  EXPECT_EQ(listed("gpu:8000", "tcp://elsewhere:5557"), (EventAddress{"gpu", 5557}));
  EXPECT_EQ(listed("gpu:8000", "ipc:///run/x"), EventAddress());
  EXPECT_EQ(listed("127.0.0.1:8000", "ipc:///run/x"), EventAddress{.path = "/run/x"});
  EXPECT_EQ(listed("gpu:8000", "inproc://x"), EventAddress());
  EXPECT_EQ(stated_event_source(
                {.url = parse_url("gpu:8000"),
                 .rank = 3,
                 .events = EventSource{parse_event_address("TCP://*:5557"), parse_event_address("tcp://[::1]:5657")}}),
            (EventSource{{"gpu", 5560}, EventAddress{"::1", 5660}}));
}

// A modelled engine behind a router that is told ten times its cache size.
class HeardEngine {
 public:
  static constexpr std::uint32_t kBlock = 512, kCacheBlocks = 40;

  HeardEngine(std::uint64_t host_blocks, bool has_attempt_id, bool is_hybrid = false)
      : model_({}, cache_, {.has_memory = true, .is_hybrid = is_hybrid}, {host_blocks * kBlock}),
        has_attempt_id_(has_attempt_id) {
    if (is_hybrid) fleet_.update(worker_, update::Setup{model_.shape()}, now_);
    hand_over();
  }

  // Returns the tokens that were cached.
  std::uint32_t serve(const Request& request, bool is_ours) {
    now_ += std::chrono::seconds(1);
    const std::optional<Leg> leg = is_ours ? std::optional(fleet_.place(request, now_)) : std::nullopt;
    const auto tokens = static_cast<std::uint32_t>(request.prompt.size);
    model_.add({.input_tokens = tokens,
                .output_tokens = 1,
                .blocks = request.prompt.blocks,
                .attempt_id = leg && has_attempt_id_ ? leg->attempt_id : 0});
    std::uint32_t cached = 0;
    while (model_.has_work()) {
      model_.begin_step();
      for (const bench::WorkerModel::Started& each : model_.end_step().first_tokens) cached = each.cached_tokens;
    }
    tree_.apply(std::exchange(*events_, {}));
    hand_over();
    if (leg)
      fleet_.finish(leg->booking, Outcome::ok, now_,
                    {.prompt_tokens = tokens, .cached_tokens = cached, .output_tokens = 1});
    return cached;
  }
  Explanation::WorkerOffer offer(const Request& request) {
    return std::get<Explanation>(fleet_.explain(request, now_)).workers[0];
  }
  std::uint64_t on_gpu(const Request& request) const { return cache_.held_tokens(request.prompt.blocks); }

 private:
  void hand_over() {
    fleet_.update(worker_,
                  update::Events{{.state = FeedStatus::State::live, .tokens = tree_.tokens()}, tree_.changes()}, now_);
    tree_.changes().clear();
  }

  TestFleet fleet_{"round_robin"};
  WorkerHandle worker_ = fleet_.put(WorkerSpec{.id = "a", .cache_tokens = 10UL * kCacheBlocks * kBlock}).handle;
  bench::BlockCache cache_{kCacheBlocks, kBlock};
  bench::WorkerModel model_;
  std::shared_ptr<KvBatch> events_ = model_.publish_events();
  BlockTree tree_;
  bool has_attempt_id_;

  Time now_ = kStart;
};

TEST(KvEvents, predicted_hits_and_their_tiers_are_the_engines_whatever_other_clients_do) {
  check_property([] {
    HeardEngine engine(any_below(2) == 0 ? 0 : 70, any_below(2) == 0);
    std::array<std::uint32_t, 9> blocks{};
    for (int turn = 0; turn < 50; ++turn) {
      const auto session = static_cast<std::size_t>(any_below(9));
      if (blocks.at(session) > 24) continue;
      const Request request = prompt_of((blocks.at(session) += any_below(6, 2)) * HeardEngine::kBlock, session);
      const bool is_ours = session % 3 != 0;
      const Explanation::WorkerOffer offer = engine.offer(request);
      const std::uint64_t on_gpu = engine.on_gpu(request);
      const std::uint32_t cached = engine.serve(request, is_ours);
      if (!is_ours) continue;
      RC_ASSERT(offer.cached_tokens == cached);
      RC_ASSERT(offer.cached_tokens - offer.offloaded.host == on_gpu);
      RC_ASSERT(offer.is_exact || cached == 0);
    }
  });
}

TEST(KvEvents, a_hybrid_is_never_credited_with_a_state_that_it_lacks) {
  check_property([] {
    HeardEngine engine(0, true, true);
    std::array<std::uint32_t, 6> blocks{};
    for (int turn = 0; turn < 50; ++turn) {
      const auto session = static_cast<std::size_t>(any_below(6));
      // Now and then a history is cut back.
      std::uint32_t& length = blocks.at(session);
      length = length > 20 || any_below(5) == 0 ? 1 + any_below(8) : length + any_below(5, 2);
      Request request = prompt_of(length * HeardEngine::kBlock + 1, session);
      request.prompt.blocks.back() ^= 1U;  // A partial block is in no longer prompt.
      const Explanation::WorkerOffer offer = engine.offer(request);
      const std::uint32_t cached = engine.serve(request, true);
      RC_ASSERT(!offer.is_exact || offer.cached_tokens <= cached);
    }
  });
}

TEST(Tiers, running_requests_must_fit_the_gpu_and_idle_ones_the_whole) {
  for (const bool takes_evicted : {false, true}) {
    TestFleet fleet("round_robin");
    const Worker& worker = fleet.worker("a");
    fleet.update(worker.handle,
                 update::Setup{{.gpu_tokens = 10240, .host_tokens = 20480, .host_takes_evicted = takes_evicted}},
                 kStart);
    for (std::uint64_t session = 0; session < 6; ++session) fleet.serve(prompt_of(5120, session));
    const auto offer = [&](std::uint64_t session) {
      const auto found = std::get<Explanation>(fleet.explain(prompt_of(6000, session), kStart)).workers[0];
      return std::pair(found.cached_tokens, found.offloaded.host);
    };
    EXPECT_EQ(offer(4), std::pair(5120U, 0U));
    EXPECT_EQ(offer(2), std::pair(5120U, 5120U));
    EXPECT_EQ(offer(0).first, takes_evicted ? 5120 : 0);
    fleet.place(prompt_of(5120, 5));
    std::vector<PrefixCache::Victim> victims;
    EXPECT_EQ(fleet.registry().prefixes().victims(1024, 5120, worker, victims), 1024);
  }
}

TEST(Tiers, in_simulation_events_lose_no_turns_and_neither_does_admission_below_the_cliff) {
  const bench::Workload workload = bench::generate_sessions(1);
  const auto turns = [&](const char* strategy, double events) {
    bench::Setting setting = bench::Setting::defaults(true);
    std::tie(setting.workers, setting.users, setting.host_tokens, setting.events) =
        std::tuple(4, 44, 1'600'000, events);
    return bench::run_strategy(workload, setting, Catalog({}), StrategyChoice{strategy}, 1).turns_per_s.value_or(0);
  };
  const double inferred = turns("least_delay", 0);
  EXPECT_GT(turns("least_delay", 1), 0.99 * inferred);
  EXPECT_GT(inferred, 0.99 * turns("sticky", 0));
}

TEST(KvEvents, in_simulation_they_make_up_for_a_wrong_cache_size_with_no_usage) {
  const bench::Workload workload = bench::generate_workload("chat", 1, 4000);
  const auto hit_rate = [&](double told, double events, double loss) {
    return bench::run_strategy(workload,
                               {.workers = 8, .events = events, .event_loss = loss, .told_cache = told, .usage = 0},
                               Catalog({}), StrategyChoice(), 1)
        .hit_rate.value_or(0);
  };
  const double right = hit_rate(1, 0, 0);
  EXPECT_LT(hit_rate(0.25, 0, 0), 0.9 * right);
  for (const double told : {0.25, 4.0}) EXPECT_GT(hit_rate(told, 1, 0), 0.97 * right) << told;
  EXPECT_GT(hit_rate(1, 1, 0.05), 0.95 * right);
}

}  // namespace
}  // namespace kvroute
