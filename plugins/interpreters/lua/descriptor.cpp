// The interpreter's entry: it runs a script once to see what it declares, and makes a descriptor of that.
#include "fields.hpp"
#include "instance.hpp"
#include "kvroute/interpreter.h"

namespace script {
namespace {

Instance& instance(void* self) { return *static_cast<Instance*>(self); }

// No exception may leave a call, and a lack of memory outside Lua is the only one left.
template <class Work>
bool succeeds(const kvr_writer& error, Work work) noexcept {
  try {
    const std::string problem = work();
    if (!problem.empty()) error.write(error.sink, {problem.data(), problem.size()});
    return problem.empty();
  } catch (const std::exception& thrown) {
    error.write(error.sink, kvr_text(thrown.what()));
    return false;
  }
}

class Descriptor : public kvr_strategy {
 public:
  explicit Descriptor(Source source) : kvr_strategy{}, source_(std::move(source)) {}

  // Returns the error, or nothing.
  std::string read() {
    Machine machine(source_, parameters_, nullptr);
    if (!machine.load() || !machine.run(Machine::kStepsToLoad, [&](lua_State* lua) { read_globals(lua, machine); }))
      return machine.error();
    parameters_.is_open = false;
    for (const Parameter& each : parameters_.all) {
      views_.push_back({sizeof(kvr_param), each.type, each.name.c_str(), each.description.c_str(), each.number,
                        each.min, each.max, each.text.c_str()});
    }
    for (const kvr_param& view : views_) pointers_.push_back(&view);
    struct_size = sizeof(kvr_strategy);
    abi_major = KVR_ABI_MAJOR;
    abi_minor = KVR_ABI_MINOR;
    name = source_.file_name.c_str();
    description = description_.c_str();
    params = pointers_.data();
    param_count = static_cast<std::uint32_t>(pointers_.size());
    create = create_instance;
    destroy = [](void* self) { delete &instance(self); };
    return "";
  }

 private:
  static kvr_status create_instance(const kvr_config* config, const kvr_host* host, const kvr_writer* error,
                                    void** self) {
    const auto start = [&] {
      const auto& descriptor = static_cast<const Descriptor&>(*config->descriptor);
      Parameters parameters = descriptor.parameters_;
      for (std::size_t i = 0; i < parameters.all.size(); ++i) {
        parameters.all[i].number = config->numbers[i];
        parameters.all[i].text.assign(config->texts[i].data, config->texts[i].size);
      }
      auto made = std::make_unique<Instance>(descriptor.source_, std::move(parameters), *host);
      std::string problem = made->start();
      if (problem.empty()) *self = made.release();
      return problem;
    };
    return succeeds(*error, start) ? KVR_OK : KVR_ERROR;
  }

  void read_globals(lua_State* lua, Machine& machine) {
    lua_pushglobaltable(lua);
    if (push_member(lua, 1, "description", LUA_TSTRING)) description_ = text_at(lua, -1);
    for (const auto& [global, flag] :
         {std::pair("shortlist", KVR_FLAG_SHORTLIST), std::pair("adds_delay", KVR_FLAG_ADDS_DELAY)}) {
      if (push_member(lua, 1, global, LUA_TBOOLEAN) && lua_toboolean(lua, -1) != 0) flags |= flag;
    }
    read_if_none(lua);
    add_calls([&](const char* function) {
      lua_settop(lua, 0);
      return machine.push_function(function);
    });
    if (select == nullptr && filter == nullptr && score == nullptr)
      raise(lua, "it defines no global function called filter, score or pick; a local one does not count");
  }

  // The host spares itself the calls that are null.
  void add_calls(const std::function<bool(const char*)>& has) {
    using Candidates = const kvr_candidates*;
    if (has("pick"))
      select = [](void* s, Candidates c, kvr_context* x, kvr_decision* d) { return instance(s).select(*c, x, *d); };
    if (has("filter"))
      filter = [](void* s, Candidates c, kvr_context* x, kvr_filtering* f) { return instance(s).filter(*c, x, *f); };
    if (has("score"))
      score = [](void* s, Candidates c, kvr_context* x, kvr_scoring* d) { return instance(s).score(*c, x, *d); };
    if (has("placed"))
      placed = [](void* s, Candidates c, kvr_context* x, const kvr_placement* p) { instance(s).placed(*c, x, *p); };
    if (has("first_token"))
      first_token = [](void* s, const kvr_progress* p) { instance(s).progressed("first_token", *p); };
    if (has("done")) done = [](void* s, const kvr_progress* p) { instance(s).progressed("done", *p); };
    if (has("debug_json")) debug_json = [](void* s, const kvr_writer* out) { instance(s).debug_json(*out); };
    if (!has("node_joined") && !has("node_left")) return;
    node_joined = [](void* s, std::uint32_t kind, const kvr_node* node) { instance(s).node_joined(kind, *node); };
    node_left = [](void* s, std::uint32_t kind, const kvr_node* node) { instance(s).node_left(kind, *node); };
  }

  Source source_;
  std::string description_;
  Parameters parameters_;
  std::vector<kvr_param> views_;
  std::vector<const kvr_param*> pointers_;
};

const kvr_strategy* open_script(kvr_str file_name, kvr_str source, const kvr_writer* error) {
  std::unique_ptr<Descriptor> made;
  const auto read = [&] {
    made = std::make_unique<Descriptor>(Source{{file_name.data, file_name.size}, {source.data, source.size}});
    return made->read();
  };
  return succeeds(*error, read) ? made.release() : nullptr;
}

void close_script(const kvr_strategy* descriptor) { delete static_cast<const Descriptor*>(descriptor); }

}  // namespace
}  // namespace script

const kvr_interpreter* kvr_interpreter_entry(uint32_t host_major, uint32_t host_minor) {
  static constexpr kvr_interpreter kTable{sizeof kTable, 0, script::open_script, script::close_script};
  return host_major == KVR_ABI_MAJOR && host_minor >= KVR_ABI_MINOR ? &kTable : nullptr;
}
