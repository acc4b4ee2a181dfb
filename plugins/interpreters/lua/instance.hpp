#pragma once

#include <map>

#include "machine.hpp"

namespace script {

// A script with its config, behind the calls of kvr_strategy. It reports each error to the host as a fault.
//
// What a script keeps is shared by all requests, so some of them could make it so large that all others break a limit.
// Such a call is therefore tried again on a fresh start of the script, which takes over if it succeeds there.
class Instance {
 public:
  // `source` must outlive it.
  Instance(const Source& source, Parameters parameters, const kvr_host& host);

  // Returns the error, or nothing.
  std::string start();

  kvr_status select(const kvr_candidates& candidates, kvr_context* context, kvr_decision& decision);
  kvr_status filter(const kvr_candidates& candidates, kvr_context* context, kvr_filtering& filtering);
  kvr_status score(const kvr_candidates& candidates, kvr_context* context, const kvr_scoring& scoring);
  void placed(const kvr_candidates& candidates, kvr_context* context, const kvr_placement& placement);
  void progressed(const char* function, const kvr_progress& progress);
  void node_joined(std::uint32_t kind, const kvr_node& node);
  void node_left(std::uint32_t kind, const kvr_node& node);
  void debug_json(const kvr_writer& out);

 private:
  struct Subject {
    const kvr_candidates* candidates = nullptr;
    kvr_context* context = nullptr;
    std::uint32_t leg = KVR_LEG_REPLY;
  };
  struct Node {
    std::uint32_t generation;
    std::string id;
  };

  // `work` finds the function at the bottom of the stack. Nothing happens if the script has none.
  kvr_status invoke(const char* function, Subject subject, const Machine::Work& work);
  bool attempt(const char* function, Subject subject, const Machine::Work& work);
  // Calls the function for each candidate. `take` gets its index, with the result on top.
  template <class Take>
  static void ask_about_each(lua_State* lua, Take take);
  static Machine::Work tell_of(std::uint32_t kind, const kvr_node& node);
  // In a new machine, with the present nodes. Returns whether that has worked.
  bool restart();
  // After a broken limit. Returns whether `again` has made up for the call.
  bool recover(bool had_state, const std::function<bool()>& again);
  void report(std::uint32_t level, std::string_view text) const {
    host_.log(&host_, level, {text.data(), text.size()});
  }

  const kvr_host& host_;
  const Source& source_;
  Parameters parameters_;
  std::unique_ptr<Machine> machine_;
  std::size_t bytes_at_start_ = 0;
  bool is_started_ = false;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Node> nodes_;  // By kind and slot, to tell a fresh start of them.
  std::uint64_t next_placement_ = 0, first_placement_ = 0;         // A fresh start knows of none before the second.
};

}  // namespace script
