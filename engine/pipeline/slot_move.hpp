#pragma once

#include "engine/pipeline/transaction.hpp"

namespace kvroute {

// Moves a prompt's KV from one llama.cpp server to the reader, through a file in the folder that they share. `body` is
// the reader's request. Returns the lease of the reader's slot that has it now, or null; either way the request can be
// sent.
io::Task<SlotLeases::Lease> move_slot(Transaction& txn, Reservation& reader, const std::string& body, Time deadline);

}  // namespace kvroute
