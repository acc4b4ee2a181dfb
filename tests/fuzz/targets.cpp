#include "tests/fuzz/targets.hpp"

#include <cassert>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/workload/trace_file.hpp"
#include "engine/admission/router.hpp"
#include "engine/config/capability_file.hpp"
#include "engine/config/config.hpp"
#include "engine/config/document.hpp"
#include "engine/config/key_list.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/knowledge/kdn_protocol.hpp"
#include "engine/kv_events/event_feed.hpp"
#include "engine/peers/batch.hpp"
#include "engine/picker/messages.hpp"
#include "engine/protocol/client_names.hpp"
#include "engine/protocol/client_program.hpp"
#include "engine/protocol/content_encoding.hpp"
#include "engine/protocol/plain_request.hpp"
#include "engine/protocol/prompt_marker.hpp"
#include "engine/protocol/rewrite.hpp"
#include "engine/protocol/stream_decoder.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"
#include "fingerprint/validation.hpp"
#include "tests/fuzz/wire.hpp"

namespace kvroute::fuzz {
namespace {

// What is accepted is still accepted with knowledge spliced in, and has lost the router's fields.
void request(Api api, const std::string& body) {
  ResponseHistories histories;
  const ScanContext context{.block_bytes = 16, .histories = &histories};
  const std::variant<Scan, ApiError> scanned = scan_body(body, {.api = api}, context);
  guess_api(body);
  const auto* scan = std::get_if<Scan>(&scanned);
  if (scan == nullptr) return;
  if (scan->ancestry && scan->request.stored_response)
    histories.add(*scan->request.stored_response, scan->request.prompt, *scan->ancestry, {.output_tokens = 5});
  read_plain_request(body);
  for (const auto& edited : {with_marker(body, "[m]"), find_client_names(body, "t-").tagged_body})
    assert(!edited || std::holds_alternative<Scan>(scan_body(*edited, {.api = Api::other})));
  const auto rewritten = rewrite_body(body, *scan, scan->prompt_is_text ? "a \"text\"" : "", 1 << 24);
  assert(rewritten);
  const Scan again = std::get<Scan>(scan_body(*rewritten, {.api = api}, context));
  const Prompt& prompt = again.request.prompt;
  assert(again.router_members.empty());
  assert(prompt.in_tokens || prompt.blocks.size() == std::min((prompt.size + 15) / 16, kMaxPromptBlocks));
}

// All that a relay would learn of a reply that comes in pieces of `step` bytes.
auto read_reply(Api api, std::string_view bytes, std::size_t step) {
  StreamDecoder stream(api);
  WholeReplyDecoder whole(api);
  std::string relayed;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    whole.take(bytes.substr(at, step));
    stream.buffer() += bytes.substr(at, step);
    stream.decode();
    relayed += stream.events();
    stream.drop_events();
  }
  assert(stream.is_cut() ? bytes.starts_with(relayed) : relayed + stream.buffer() == bytes);
  const bool is_whole = stream.decode_end(true);
  const Usage usage = stream.facts().usage;
  return std::tuple(relayed, is_whole, stream.token_events(), stream.error().has_value(), usage.prompt_tokens,
                    usage.cached_tokens, whole.facts().usage.prompt_tokens,
                    late_error(ClientProgram::other, api, {502, "code", "text"}, stream.facts()).events);
}

// The input is tried as a request and as a reply. Where a reply is cut makes no difference, and the error that the
// router would end it with is one in the same dialect.
void dialect(Api api, const std::string& input) {
  request(api, input);
  const auto at_once = read_reply(api, input, input.size() + 1);
  assert(at_once == read_reply(api, input, 1 + input.size() % 7));
  StreamDecoder own(api);
  own.buffer() = std::get<7>(at_once);
  own.decode();
  assert(own.error() && own.events() == own.buffer());
}

// The input is tried as a path, as a form and as a compressed body.
void upload(const std::string& input) {
  const Route route = find_route("POST", input, {});
  assert(!route.goes_to_worker() || percent_decoded(input).find("/../") == std::string::npos);
  scan_body(input, {Route::Kind::inference, Api::other}, {.content_type = "multipart/form-data; boundary=b"});
  constexpr std::size_t kLimit = 1 << 20;
  const auto check = [](std::size_t size) { return size > kLimit ? std::optional(ApiError{413}) : std::nullopt; };
  for (const char* encoding : {"gzip", "zstd"}) {
    const std::variant<std::string, ApiError> plain = decompress(input, encoding, check);
    assert(plain.index() == 1 || std::get<std::string>(plain).size() <= kLimit);
  }
}

void capabilities(const std::string& text) {
  const CapabilitiesPtr read = checked_capabilities(parse_document(text, "", RepeatedKeys::last_wins), "");
  Validator validator;
  const CapabilitiesPtr again = Capabilities::read(read->spelled_out(), validator);
  assert(again && again->fingerprint() == read->fingerprint());
}

void config(const std::string& text) {
  for (const ClientKey& key : read_key_file(text).keys)
    assert(key.digest.size() == 64 && text.find(key.name) != std::string::npos);
  // A config can name files, and a made-up path must not lead out of a folder that does not exist.
  const Json document = parse_document(text, "", RepeatedKeys::refuse);
  const std::string flat = to_text(document);
  if (flat.find("\"/") != std::string::npos || flat.find("..") != std::string::npos) return;
  const Config read = config_from(document, "no such folder/config", {});
  assert(read.pool_for("").spec.workers_of.empty() && !read.router_settings().pools.empty());
}

void trace(const std::string& text) {
  for (const bench::TraceRequest& each : bench::parse_trace(text, "", 512).requests)
    assert(each.at_s >= 0 && each.blocks.size() == (each.input_tokens + 511) / 512);
}

void url(const std::string& text) {
  const Url parsed = parse_url(text);
  assert(parsed.text().find_first_of("\r\n ") == std::string::npos);
  assert(parse_url(parsed.text()).authority() == parsed.authority());
}

// Every message in `bytes`, and the fault that ends them. The first `cut` bytes are read before the rest are sent.
std::string read_messages(http::Reader::Kind kind, std::string_view bytes, std::size_t cut) {
  Wire wire(kind);
  wire.send(bytes.substr(0, cut));
  while (wire.reader.buffered_bytes() < cut) wire.fill();
  wire.send(bytes.substr(cut));
  wire.end_sending();
  std::string messages, body;
  while (wire.run(wire.reader.read_head()) == io::Fault::none &&
         wire.run(wire.reader.read_all(body, 1000)) == io::Fault::none) {
    assert(body.size() <= 1000);
    std::string lines;
    wire.reader.head().headers.forward(lines, [](std::string_view) { return false; });
    assert(std::ranges::count(lines, '\r') == std::ranges::count(lines, '\n') &&
           lines.find("\r\n\r\n") == std::string::npos);
    messages.append(wire.reader.head().target).append(lines).append(body);
  }
  return messages;
}

// Where the bytes are cut makes no difference to the messages.
void http_reader(const std::string& input) {
  for (const auto kind : {http::Reader::Kind::requests, http::Reader::Kind::responses})
    assert(read_messages(kind, input, input.size()) == read_messages(kind, input, input.size() / 2));
}

// Whatever a peer sends, forgetting that peer leaves nothing booked.
void feed(std::string input) {
  Batch batch;
  if (!batch.decode(input, Time())) return;
  Registry registry;
  Ledger ledger(registry);
  Changes changes;
  PeerBookings peers(registry, ledger, changes);
  const Worker& worker = registry.put(WorkerSpec{.id = "a", .cache_tokens = 8000});
  for (const PeerEvent& event : batch.events) peers.apply(1, event, Time());
  for (const Batch::Prefixes& each : batch.prefixes) peers.add_prefixes(each.worker, each.newest_first);
  peers.forget(1, Time());
  assert(ledger.size() == 0 && worker.inflight() == 0 && registry.prefixes().use(worker).active_tokens == 0);
}

// Batches, each behind the byte that MessagePack never uses, and a byte for its number. A prompt is served after each.
void events(const std::string& input) {
  Registry registry;
  Worker& worker = registry.put(WorkerSpec{.id = "a", .cache_tokens = 8000});
  PrefixIndex& prefixes = registry.prefixes();
  EventFeed feed(0, true);
  const std::array<std::uint64_t, 4> blocks = {1, 2, 3, 4};
  const BlockChain prompt{blocks, 64, 256, 4};
  std::uint64_t attempt_id = 0;
  Time now;
  for (const std::string_view message : split(input, '\xC1')) {
    if (message.empty()) continue;
    const PrefixIndex::Claim claim = prefixes.insert(prompt, worker, ++attempt_id, now);
    const std::string number = std::string(7, '\0') + message.front();
    if (!feed.wanted_replay()) {
      feed.take(number, message.substr(1), 0);
    } else if (!feed.take_replayed(number, message.substr(1))) {
      feed.end_replay();
    }
    prefixes.follow(worker, feed.status(), feed.changes(), now += std::chrono::milliseconds(300));
    feed.changes().clear();
    PrefixIndex::release(claim, BlockLink::Counts{256, 64, 0, true, true}, {now});
    const PrefixIndex::Hit hit = prefixes.hit(prompt, worker);
    assert(hit.tokens < prompt.tokens && std::uint64_t{hit.offloaded.host} + hit.offloaded.storage <= hit.tokens);
  }
}

void metrics(const std::string& text) {
  for (const std::optional<std::uint32_t> rank : {std::optional<std::uint32_t>(), std::optional(1U)}) {
    const std::optional<EngineMetrics> read = read_engine_metrics(text, rank);
    assert(!read || (read->kv_use >= 0 && read->kv_use <= 1));
  }
}

// The input is tried as each of a KDN's three replies.
void kdn(const std::string& body) {
  std::size_t taken = 0;
  const std::array<std::function<void()>, 3> readers = {
      [&] {
        const SnapshotPage page = read_snapshot_page(body, 3, [&](const SnapshotItem&) { ++taken; });
        assert(page.count == taken + page.skipped);
      },
      [&] { read_texts(body); },
      [&] {
        for (const FetchedVector& each : read_embeddings(body))
          assert(std::ranges::all_of(each.values, [](float value) { return std::isfinite(value); }));
      }};
  for (const std::function<void()>& read : readers) {
    try {
      read();
    } catch (const KdnError&) {
      continue;
    }
  }
}

void picker_message(const std::string& bytes) {
  picker::read_health_check(bytes);
  const std::optional<picker::Message> message = picker::read_message(bytes);
  if (!message) return;
  std::size_t size = message->body.size();
  for (const auto& [name, value] : message->headers) size += name.size() + value.size();
  assert(size <= bytes.size());
}

}  // namespace

void run(std::string_view target, const std::string& input) {
  try {
    if (target == "chat") return dialect(Api::chat, input);
    if (target == "completions") return dialect(Api::completions, input);
    if (target == "responses") return dialect(Api::responses, input);
    if (target == "messages") return dialect(Api::messages, input);
    if (target == "generate") return dialect(Api::generate, input);
    if (target == "other") return dialect(Api::other, input);
    if (target == "upload") return upload(input);
    if (target == "capabilities") return capabilities(input);
    if (target == "config") return config(input);
    if (target == "trace") return trace(input);
    if (target == "url") return url(input);
    if (target == "http") return http_reader(input);
    if (target == "feed") return feed(input);
    if (target == "events") return events(input);
    if (target == "metrics") return metrics(input);
    if (target == "picker") return picker_message(input);
    if (target == "kdn") return kdn(input);
  } catch (const InputError&) {
    return;
  } catch (const UrlError&) {
    return;
  }
  throw std::invalid_argument("there is no such fuzz target");
}

}  // namespace kvroute::fuzz
