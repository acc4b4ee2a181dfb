// llama.cpp does not say which slot holds a prompt, and by default keeps only the latest in a slot at all. So the
// source is first asked for one token of the request, which brings the prompt into the slot that it has used last.
#include "engine/pipeline/slot_move.hpp"

#include <nlohmann/json.hpp>

#include "engine/pipeline/engine_call.hpp"
#include "engine/protocol/handoff.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"

namespace kvroute {
namespace {

using Lease = SlotLeases::Lease;

// By id, from the least recently used on.
std::vector<Json> idle_slots(const Json& slots) {
  std::vector<std::pair<double, Json>> by_use;
  for (const Json& slot : slots) {
    const Json& task = member(slot, "id_task");
    if (member(slot, "is_processing") == false && member(slot, "id").is_number_unsigned())
      by_use.emplace_back(task.is_number() ? task.get<double>() : -1, slot["id"]);
  }
  std::ranges::sort(by_use, {}, [](const auto& each) { return each.first; });
  std::vector<Json> ids;
  ids.reserve(by_use.size());
  for (const auto& [task, id] : by_use) ids.push_back(id);
  return ids;
}

class SlotMove {
 public:
  SlotMove(Transaction& txn, Reservation& reader, Time deadline)
      : txn_(txn), reader_(reader), source_(reader.leg.incoming->grant.source()), deadline_(deadline) {}

  io::Task<Lease> run(const std::string& body) {
    Lease turn;  // One move at a time, or it could not tell its slot from another's.
    const std::function<bool()> has_turn = [&] {
      return turn || (turn = leases_.take(source_.url.text())) || reader_.cancel.requested();
    };
    co_await txn_.exchange.loop.wait_for(has_turn, deadline_);
    if (!turn) co_return nullptr;
    const std::optional<std::uint32_t> tokens = co_await warm_up(body);
    if (!tokens) co_return nullptr;

    const Time began = io::now();
    const std::vector<Json> from = co_await idle_slots_of(source_);
    if (from.empty()) co_return nullptr;
    std::string file = leases_.take_file_name();
    const Json saved = co_await ask(source_, slot_route(from.back(), "save"), file);
    turn.reset();
    const Json& count = member(saved, "n_saved");
    Lease slot;
    // Otherwise another request has come between.
    if (count.is_number() && std::fabs(count.get<double>() - *tokens) <= 1) slot = co_await restore(file, count);
    if (!is_file_in_doubt_) leases_.give_back_file_name(std::move(file));
    if (slot) reader_.transfer_took(io::now() - began);
    co_return slot;
  }

  // Empty if nothing is wrong with either server.
  const std::string& problem() const { return problem_; }

 private:
  static std::string slot_route(const Json& slot, std::string_view action) {
    return fmt::format("/slots/{}?action={}", to_text(slot), action);
  }

  // Returns the prompt's tokens.
  io::Task<std::optional<std::uint32_t>> warm_up(const std::string& body) {
    const std::vector<Json> idle = co_await idle_slots_of(source_);
    if (idle.empty()) co_return std::nullopt;
    WorkerCall call = call_as_sent(txn_, source_, 0);
    call.body = one_token_body(body, txn_.route.api);
    const http::Fetched reply = co_await send(source_, std::move(call), reader_.cancel);
    const bool may_be_clients_fault = reply.status == 400 || reply.status == 401 || reply.fault == io::Fault::cancelled;
    if (!reply.ok() && !may_be_clients_fault) problem_ = "the source " + reply.problem();
    WholeReplyDecoder decoder(txn_.route.api);
    decoder.take(reply.body);
    co_return decoder.facts().usage.prompt_tokens;
  }

  io::Task<Lease> restore(const std::string& file, const Json& tokens) {
    const WorkerSpec& reader = *reader_.leg.worker;
    const std::vector<Json> idle = co_await idle_slots_of(reader);
    if (!reader_.may_take_kv()) co_return nullptr;
    for (const Json& id : idle) {
      const Lease slot = leases_.take(reader.url.text() + " " + to_text(id));
      if (!slot) continue;
      const Json restored = co_await ask(reader, slot_route(id, "restore"), file);
      if (restored.is_null()) break;
      if (member(restored, "n_restored") == tokens) co_return slot;
      // It has read an old file of its own, which other weights may have written.
      co_await ask(reader, slot_route(id, "erase"), file);
      problem_ = "the two do not share their --slot-save-path";
      break;
    }
    co_return nullptr;
  }

  // Its first slot has taken the weights signature. If that has never had a task, the server has restarted since.
  io::Task<std::vector<Json>> idle_slots_of(const WorkerSpec& worker) {
    const Json slots = co_await ask(worker, "/slots");
    const TransferGrant& grant = reader_.leg.incoming->grant;
    if (grant.source_traits().weights && slots.is_array() && !slots.empty() && !slots.front().contains("id_task"))
      txn_.services.dispatcher.update(&worker == &source_ ? grant.source_handle() : reader_.leg.handle,
                                      update::Replaced{});
    co_return idle_slots(slots);
  }

  // Null on a failure.
  io::Task<Json> ask(const WorkerSpec& worker, std::string route, std::string file = {}) {
    WorkerCall call{
        .method = file.empty() ? "GET" : "POST", .target = route, .headers = std::string(http::kJsonContentType)};
    call.body = file.empty() ? "" : to_text({{"filename", file}});
    io::Cancel never;  // A server goes on with a file even if its caller has left.
    const http::Fetched reply = co_await send(worker, std::move(call), never);
    if (reply.ok()) co_return try_parse_json(reply.body);
    is_file_in_doubt_ = is_file_in_doubt_ || (!file.empty() && reply.fault != io::Fault::none);
    problem_ = fmt::format("for {}, {} {}", route, worker.id, reply.problem());
    co_return Json();
  }

  io::Task<http::Fetched> send(const WorkerSpec& worker, WorkerCall call, io::Cancel& cancel) {
    call.stalled_at = deadline_;
    return call_aside(txn_, worker, std::move(call), cancel);
  }

  Transaction& txn_;
  Reservation& reader_;
  const WorkerSpec& source_;
  SlotLeases& leases_ = txn_.services.slots;
  Time deadline_;
  std::string problem_;
  bool is_file_in_doubt_ = false;  // A server may yet get to a call that we have given up.
};

}  // namespace

io::Task<Lease> move_slot(Transaction& txn, Reservation& reader, const std::string& body, Time deadline) {
  SlotMove move(txn, reader, deadline);
  const Lease slot = co_await move.run(body);
  if (!move.problem().empty()) {
    note_failed_transfer(reader, move.problem());
  } else if (!slot) {
    reader.transfer_missed();
  }
  co_return slot;
}

}  // namespace kvroute
