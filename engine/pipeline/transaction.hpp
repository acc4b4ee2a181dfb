#pragma once

#include <boost/intrusive/list_hook.hpp>

#include "engine/config/live_config.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/http/server.hpp"
#include "engine/knowledge/kv_loader.hpp"
#include "engine/knowledge/retriever.hpp"
#include "engine/knowledge/text_source.hpp"
#include "engine/pipeline/accepted_keys.hpp"
#include "engine/pipeline/next_step.hpp"
#include "engine/pipeline/resumption.hpp"
#include "engine/pipeline/retry_budget.hpp"
#include "engine/pipeline/slot_leases.hpp"
#include "engine/protocol/client_program.hpp"
#include "engine/protocol/rewrite.hpp"
#include "engine/telemetry/recorder.hpp"
#include "engine/telemetry/request_history.hpp"
#include "engine/telemetry/tracer.hpp"
#include "engine/telemetry/traffic.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

class ReplySink;

// Runs the plans that begin with one kind of leg. A flow sets the result of each leg that it has run, and either
// commits a reply to the sink or leaves a fallback there. Flows know nothing of each other.
using Flow = io::Task<Next>(Transaction& txn, ReservedPlan& legs, ReplySink& sink);

// What every request uses. Thread: any.
struct Services {
  const LiveConfig& config;
  Dispatcher& dispatcher;
  TextSource& texts;
  KvLoader& kv;
  Retriever& retriever;
  io::WorkPool& pool;
  Counters& counters;
  ResponseHistories& histories;
  Accounts& accounts;
  Traffic& traffic;
  RequestHistory& requests;
  Tracer& tracer;
  Flow& proxied_flow;
  Recorder* recorder;                              // Null unless recording.
  std::function<void(WorkerHandle)> measure_soon;  // For a worker whose epoch has ended.
  std::function<void(const std::function<void()>&)> on_data_threads;
  RetryBudget retries;
  RetryBudget second_opinions;  // Apart, so that clients with wrong keys cannot use up the retries.
  SlotLeases slots;
  AcceptedKeys accepted_keys;  // Of requests with one choice.
};

// How the limit of a request's reply has been lowered.
struct ContextFit {
  std::optional<std::uint32_t> cap;    // By the config.
  std::optional<std::uint32_t> limit;  // For the latest attempt's worker.
  std::uint32_t prompt_tokens = 0;     // By the refusals so far.
  std::size_t refits = 0;
};

// One client's request, through all of its phases and attempts. Thread: the exchange's loop.
struct Transaction {
  Services& services;
  const Config& config;  // As it was when the request came.
  http::Client& client;
  http::Exchange& exchange;
  const Route& route;
  std::string request_id;
  Time arrived;
  Principal who;

  io::Cancel cancel{&exchange.cancel};  // Also requested when the router stops.
  io::Cancel routers_stop{nullptr};     // For work that goes on when the client leaves.
  bool is_cut_off = false;              // By the router's stop.
  bool is_planning = false;             // From then on, no other thread writes its scan.
  bool is_aborted = false;              // By a call of a client's.
  RequestSummary summary;               // Filled in as it goes.
  Scan scan;
  const ModelRule* rule = nullptr;         // Of the model that the client has named, if the config has one.
  std::shared_ptr<const Config> reloaded;  // Holds the rule, if a reload has changed that since the request came.
  ContextFit fit;
  std::vector<MemberEdit> edits;  // That its tenant's policy makes to the body.
  std::string target;             // That workers get, if it is not the client's.
  std::string stream_name;        // Under which a worker may keep its stream, with the tenant's tag.
  bool is_metered = false;        // Its tenant has a key or a limit, so the worker must show what it uses.
  std::size_t audio_bytes = 0;    // That it uploads to be transcribed.
  // The tokens that it has taken of its tenant's budget.
  struct Charged {
    double prompt = 0, of_minute = 0;
    std::uint64_t of_day = 0;
  };
  std::optional<Charged> charged;
  // The leg that a worker has been at work on and has not failed: its model, and what was predicted of it.
  struct Served {
    std::string model;
    std::uint32_t tokens = 0, cached_tokens = 0;
    Time writes_from;
    double step_s = 0;
    Engine engine = Engine::unnamed;
    // Of a split. Its decoder counts all that it was sent as cached.
    bool was_split = false;
    std::optional<std::uint32_t> cached_at_source;
  };
  std::optional<Served> served;
  Permit permit;
  std::uint64_t serial = 0;  // Counts the requests that could be parsed, from 1.
  bool is_parsed() const { return serial != 0; }

  ReservedPlan* legs = nullptr;              // While they run.
  std::size_t attempts = 0;                  // Since the stream last broke, if it has.
  std::vector<Url> broken;                   // The servers that were sound until they were given this request.
  std::shared_ptr<const WorkerSpec> worker;  // Of the latest attempt's last leg, as are the next two.
  WorkerHandle handle;
  std::uint32_t max_length = kNoLengthLimit;
  std::vector<WorkerHandle> suspects;  // Their errors count against them only if another worker serves the request.
  std::vector<std::pair<WorkerHandle, Duration>> busy;  // Likewise their 429s, each with the pause that it asks for.
  Time relayed_at;                                      // When a stream last asked its worker for more.

  std::size_t lacking_workers = 0;  // That have had no route for its API.

  Time silent_since = arrived;  // When the client last got an event.
  bool is_relaying = false;     // The client gets the reply of the latest attempt.

  // Set once a good reply has begun.
  std::unique_ptr<Recorded> record;
  std::optional<std::uint64_t> stored_as;  // The hash of the id under which the worker stores the response.

  std::unique_ptr<Resumption> resumption;  // Null unless its stream is of a kind that can be resumed.

  bool is_keyed() const { return config.tenants.do_keys_decide(); }
  // A gateway sends a request to one worker, and to no other after that.
  bool has_one_choice() const { return exchange.gateway != nullptr; }
  bool has_used_its_choice() const { return has_one_choice() && exchange.gateway->has_forwarded(); }
  ClientProgram program() const { return program_of(exchange.head.headers); }
  Duration age() const { return io::now() - arrived; }
  // Whether the worker is asked to end its stream with usage, and whether that is kept from the client.
  bool adds_usage() const {
    const Request& request = scan.request;
    return (is_metered && request.streamed && scan.is_json && route.takes_stream_options()) ||
           (config.include_usage && request.streamed && !request.needs_server && !scan.stream_options);
  }
  bool hides_usage() const { return is_metered && adds_usage() && !scan.asks_for_usage; }
  // Likewise in each chunk, so that a hang-up hides nothing.
  bool adds_running_usage(Engine engine) const {
    return is_metered && adds_usage() && !scan.asks_for_running_usage && engine_kind(engine).has_running_usage;
  }

  // There is no other attempt from here on, and a stream may last for minutes.
  void let_request_go() {
    exchange.drop_body();
    if (!stored_as) scan.request.prompt = {};
  }

  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> in_open_transactions;
};

}  // namespace kvroute
