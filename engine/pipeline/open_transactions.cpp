#include "engine/pipeline/open_transactions.hpp"

#include <boost/intrusive/list.hpp>

#include "engine/pipeline/retries.hpp"

namespace kvroute {
namespace {

namespace intrusive = boost::intrusive;

using TransactionHook = intrusive::member_hook<Transaction, decltype(Transaction::in_open_transactions),
                                               &Transaction::in_open_transactions>;
thread_local intrusive::list<Transaction, TransactionHook, intrusive::constant_time_size<false>> open_transactions;

}  // namespace

void add_open_transaction(Transaction& txn) { open_transactions.push_back(txn); }

void leave_frozen_worker(WorkerHandle worker, Time silent_since) {
  const auto shows_life = [&](const Transaction& each) {
    return each.handle == worker && each.relayed_at > silent_since;
  };
  if (std::ranges::any_of(open_transactions, shows_life)) return;
  for (const Transaction& txn : open_transactions) {
    if (txn.legs == nullptr) continue;
    for (Reservation& each : *txn.legs) {
      if (each.leg.handle != worker) continue;
      if (each.leg.kind != LegKind::prefill && !txn.is_relaying && !could_move(txn)) continue;
      each.is_worker_frozen = true;
      each.cancel.request();
    }
  }
}

void survey_open_streams(Traffic& traffic) {
  const Time silent_since = io::now() - OpenStreams::kSilence;
  for (const Transaction& txn : open_transactions) {
    if (txn.is_relaying && txn.legs != nullptr && txn.scan.request.streamed && !txn.exchange.is_sending())
      traffic.note_stream(txn.worker->id, txn.relayed_at != Time() && txn.relayed_at < silent_since);
  }
}

void abort_open_transactions(const Abort& abort) {
  for (Transaction& txn : open_transactions) {
    // Until then, another thread may be reading its body.
    if (!txn.is_planning || !txn.route.writes_tokens() || txn.arrived > abort.at) continue;
    const Scan& scan = txn.scan;
    const bool is_meant = abort.is_for_all
                              ? abort.model.empty() || abort.model == scan.request.model || scan.request.model.empty()
                              : abort.tenant == txn.who.name && std::ranges::count(scan.rids, abort.rid) != 0;
    txn.is_aborted = txn.is_aborted || is_meant;
    if (is_meant && txn.legs == nullptr && !txn.is_relaying) txn.cancel.request();
  }
}

void cut_off_open_transactions() {
  for (Transaction& txn : open_transactions) {
    txn.is_cut_off = !txn.cancel.requested();
    txn.routers_stop.request();
    txn.cancel.request();
  }
}

}  // namespace kvroute
