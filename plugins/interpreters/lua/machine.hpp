#pragma once

#include <functional>
#include <memory>

#include "budget.hpp"
#include "objects.hpp"
#include "parameters.hpp"

namespace script {

struct Source {
  std::string file_name, text;
};

// A sandboxed Lua state, and the one way into it.
class Machine {
 public:
  using Work = std::function<void(lua_State*)>;

  static constexpr std::int64_t kStepsToLoad = 10'000'000;

  // Both references must outlive it.
  Machine(const Source& source, Parameters& parameters, const kvr_host* host);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  // Runs the script from its top in a new state, and keeps the functions that it defines.
  bool load();
  // Runs `work` on an empty stack. After false, error() has the file, the line and the cause.
  bool run(std::int64_t steps, const Work& work);
  const std::string& error() const { return error_; }

  // For `work`. Pushes a function that the script had defined once it was loaded, and returns whether there is one.
  bool push_function(const char* name);

  Call& call() { return call_; }
  const Budget& budget() const { return budget_; }
  void collect_garbage() { lua_gc(state_.get(), LUA_GCCOLLECT); }

 private:
  static int describe_error(lua_State* lua);
  void fail(int line, std::string_view cause);

  const Source& source_;
  Parameters& parameters_;
  Call call_;
  Budget budget_;
  std::unique_ptr<lua_State, decltype(&lua_close)> state_{nullptr, lua_close};
  int function_line_ = 1;  // Stands in where no line is running, as for a wrong result.
  std::string error_;
};

}  // namespace script
