#include <nlohmann/json.hpp>
#include <set>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/http/client.hpp"
#include "engine/probes/models.hpp"

namespace kvroute {
namespace {

struct Connection {
  std::string url, model;
  std::string key_env;  // Empty if any key will do.
  std::optional<std::uint32_t> context;

  // An agent keeps this much of the context free for its reply, and compacts when the rest is full.
  std::uint32_t output() const { return std::clamp(context.value_or(0) / 5, 1U, 32'000U); }
};

Url router_url(const ConnectFlags& flags, Environment& environment) {
  const std::string given = flags.url.empty() ? environment["KVROUTE_LISTEN"] : flags.url;
  std::string_view text = trim(given);
  for (const std::string_view end : {"/", "/v1"}) text.remove_suffix(text.ends_with(end) ? end.size() : 0);
  try {
    Url url = text.empty() ? Config().listen : (parse_number(text) ? parse_listen_address(text) : parse_url(text));
    if (url.host == "0.0.0.0" || url.host == "::") url.host = "localhost";
    return url;
  } catch (const UrlError& error) {
    throw InputError(fmt::format("--url: {}", error.what()));
  }
}

std::vector<Model> fetch_models(const Url& url, const std::string& route, std::string_view key) {
  constexpr std::size_t kMaxListBytes = 64 << 20;
  std::string headers;
  http::add_bearer(headers, printable(key, key.size()));
  const http::Call call{&url, "GET", route, headers, "", io::now() + std::chrono::seconds(30)};
  const http::Fetched reply = http::fetch_and_block(call, kMaxListBytes);
  const Json answer = try_parse_json(reply.body);
  if (reply.ok()) return read_models(member(answer, "id").is_string() ? Json{{"data", Json::array({answer})}} : answer);
  if (reply.status == 401) throw std::runtime_error("the router wants a valid key; name its variable with --key-env");
  const std::string message = text_at(member(answer, "error"), "message");
  if (!message.empty()) throw std::runtime_error(printable(message, 1024));
  throw std::runtime_error(fmt::format("{} {}; name the router's data port with --url", url.text(), reply.problem()));
}

// Adapters and further names of the same weights are no choice to make.
Model only_model(const std::vector<Model>& models) {
  if (models.empty()) throw std::runtime_error("the router has no model yet; start a worker, and try again");
  std::vector<const Model*> bases;
  std::vector<std::string> names;
  std::set<std::string> roots;
  for (const Model& model : models) {
    names.push_back(printable(model.id));
    if (model.parent.empty() && roots.insert(model.root.empty() ? model.id : model.root).second)
      bases.push_back(&model);
  }
  if (models.size() == 1) return models.front();
  if (bases.size() != 1) throw InputError(fmt::format("--model: choose one of {}", listed(names)));
  return *bases.front();
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string for_claude(const Connection& to) {
  std::string lines = fmt::format("export ANTHROPIC_BASE_URL={}\nexport ANTHROPIC_AUTH_TOKEN={}\n", shell_word(to.url),
                                  to.key_env.empty() ? "none" : fmt::format("\"${}\"", to.key_env));
  for (const char* name : {"MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL"})
    lines += fmt::format("export ANTHROPIC_{}={}\n", name, shell_word(to.model));
  if (!to.context) return lines;
  return lines + fmt::format("export CLAUDE_CODE_MAX_CONTEXT_TOKENS={}\nexport CLAUDE_CODE_MAX_OUTPUT_TOKENS={}\n",
                             *to.context, to.output());
}

std::string for_codex(const Connection& to) {
  std::string lines = fmt::format("model = {}\nmodel_provider = \"kvroute\"\n", json_string(to.model));
  if (to.context) lines += fmt::format("model_context_window = {}\n", *to.context);
  lines += fmt::format("\n[model_providers.kvroute]\nname = \"kvroute\"\nbase_url = {}\n", json_string(to.url + "/v1"));
  return to.key_env.empty() ? lines : lines + fmt::format("env_key = \"{}\"\n", to.key_env);
}

std::string for_opencode(const Connection& to) {
  Json model = Json::object();
  if (to.context) model["limit"] = {{"context", *to.context}, {"output", to.output()}};
  Json provider = {{"npm", "@ai-sdk/openai-compatible"}};
  provider["options"] = {{"baseURL", to.url + "/v1"},
                         {"apiKey", to.key_env.empty() ? "none" : fmt::format("{{env:{}}}", to.key_env)}};
  provider["models"][to.model] = model;
  return to_pretty_text({{"model", "kvroute/" + to.model}, {"provider", {{"kvroute", provider}}}}) + "\n";
}

}  // namespace

int print_connection(const ConnectFlags& flags) {
  Environment environment = process_environment();
  const auto is_of_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const std::string key(trim(environment[flags.key_env]));
  if (!flags.key_env.empty() &&
      (key.empty() || std::isdigit(flags.key_env.front()) != 0 || !std::ranges::all_of(flags.key_env, is_of_name)))
    throw InputError("--key-env: that environment variable is not set");
  const Url url = router_url(flags, environment);
  const std::string route = flags.model.empty() ? "/v1/models" : "/v1/models/" + percent_encoded(flags.model);
  const Model model = only_model(fetch_models(url, route, key));

  Connection to{url.text(), model.id, flags.key_env};
  if (model.max_length != kNoLengthLimit) to.context = model.max_length;
  if (!to.context) fmt::print(stderr, "kvroute: no worker states this model's context length, so it is left out\n");
  fmt::print("{}",
             flags.client == "claude" ? for_claude(to) : (flags.client == "codex" ? for_codex(to) : for_opencode(to)));
  return 0;
}

}  // namespace kvroute
