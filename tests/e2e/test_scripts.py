"""Policies in Lua, as their authors and operators meet them."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mocks
from connector_mocks import Engine, Wire
from harness import BENCH, KVROUTE, PATIENCE_S, ROOT, call, chat_body, run, wait_until

WORKER = "x-kvroute-worker"
GOLD = 'function filter(request, worker)\n  return worker.labels.tier ~= "fast" or request.tenant == "gold"\nend\n'


@pytest.fixture
def scripted(serve, worker, tmp_path):
    """Starts a router with the text as mine.lua. A pause of this machine is no fault in it."""
    def started(text, *flags, **config):
        (tmp_path / "mine.lua").write_bytes(text if isinstance(text, bytes) else text.encode())
        tiers = [{"id": tier, "url": worker.url, "labels": {"tier": tier}} for tier in ("fast", "slow")]
        return serve("--plugin-dir", tmp_path, *flags, **{"workers": tiers, "plugins": {"slow_s": 10}, **config})
    return started


def used(router, tenant="tin"):
    return {router.chat(str(n), {"x-tenant-id": tenant}).headers[WORKER] for n in range(4)}


def state(router):
    return router.control("/v1/strategy").json


def debug(router):
    return router.control("/debug/strategy").json["strategy_debug"]


@pytest.mark.parametrize("text", [GOLD, "\ufeff" + GOLD.replace("\n", "\r\n"), "#!/usr/bin/lua\n\n" + GOLD.strip()],
                         ids=["clean", "windows", "shebang"])
def test_a_filter_works_however_its_file_is_saved(scripted, text):
    router = scripted(text, strategy={"name": "round_robin", "with": ["mine"]})
    assert (used(router), used(router, "gold")) == ({"slow"}, {"fast", "slow"})


def test_parameters_are_listed_checked_and_given(scripted, tmp_path):
    router = scripted("""
        description = "Says its parameters"
        local n = parameter("n", 3, {min = 1, max = 9, integer = true, description = "A count"})
        local on, zone, names = parameter("on", false), parameter("zone", "x"), parameter("names", {"a"})
        function pick(request, workers) return workers[1] end
        function debug_json() return ('[%s, %s, "%s", "%s"]'):format(n, on, zone, table.concat(names, "+")) end
        """, strategy="mine")
    assert debug(router) == [3, False, "x", "a"]
    assert router.swap("mine", n=9, on=True, zone="y", names=["b", "c"]).status == 200
    for wrong in ({"n": 10}, {"n": 1.5}, {"on": 3}, {"zoen": "z"}):
        refused = router.swap("mine", **wrong)
        assert refused.status == 422 and next(iter(wrong)) in refused.json["detail"]
    assert debug(router) == [9, True, "y", "b+c"]
    listed = run(KVROUTE, "plugin", "list", "--plugin-dir", tmp_path).stdout
    assert "Says its parameters" in listed and re.search("n = 3.*A count", listed)


def members(struct):
    header = "".join(path.read_text() for path in (ROOT / "plugin_api/include/kvroute").glob("*.h"))
    body = re.search(rf"typedef struct {struct} {{(.*?)}}", re.sub(r"/\*.*?\*/", "", header, flags=re.S), re.S)[1]
    names = re.findall(r"(\w+)\)\([^;]*;|(\w+);", body)
    return [name for pair in names if not re.match("struct_size|reserved|node$|count$", name := "".join(pair))]


def test_a_script_can_read_every_field_of_the_abi(scripted, start):
    owners = {"request": ["kvr_request", "kvr_evidence", "kvr_conversation"], "worker": ["kvr_worker", "kvr_prefix"],
              "source": ["kvr_worker"], "kdn": ["kvr_kdn", "kvr_coverage"]}
    records = {"worker.curve": "kvr_curve", "worker:pair(kdn)": "kvr_pairs",
               'worker:transfer("split", source)': "kvr_transfer"}
    reads = [f"_ = {owner}.{name}" for owner, structs in owners.items() for each in structs for name in members(each)]
    reads += [f"assert({owner}.{name} ~= nil)" for owner, each in records.items() for name in members(each)]
    assert len(reads) > 100
    wire, kdn, lines = Wire(), start(mocks.Kdn({"doc": {"content": "word " * 50}})), "\n".join(reads)
    engines = [start(Engine(wire, "nixl", role)).entry(role) for role in ("prefill", "decode")]
    router = scripted(f"""
        function pick(request, workers)
          if request.headers["X-Read"] ~= "all" then return workers[1] end
          local worker, source, kdn = workers[1], nil, request.kdns[1]
          for _, each in ipairs(request.sources) do source = each.can_prefill and each or source end
          {lines}
          assert(#request.blocks > 0 and request.reply_tokens > 0 and worker.eviction.short_tokens == 0)
          assert(request:return_chance("tool_call", 1, 1) >= 0 and request.headers.authorization == nil)
          said = ('["%s", "%s", "%s"]'):format(request.knowledge[1].id, worker.id, source.id)
          return worker, {{prefill_worker = source}}
        end
        function debug_json() return said end
        """, strategy="mine", kdns=[kdn.url], workers=engines)
    router.await_weights().await_indexes()
    router.chat("word " * 4000, {"x-read": "all", "authorization": "Bearer x"}, knowledge_ids=["doc"])
    assert state(router)["last_fault"] is None and debug(router) == ["doc", "decode", "prefill"]


@pytest.mark.threads
def test_a_strategy_hears_of_nodes_and_placements_and_can_refuse(scripted, worker):
    router = scripted("""
        local heard = {}
        local function hear(...) heard[#heard + 1] = '"' .. table.concat({...}, " ") .. '"' end
        function node_joined(kind, node) hear("joined", kind, node.id) end
        function node_left(kind, node) hear("left", node.id) end
        function pick(request, workers)
          if request.tenant == "banned" then return nil, {action = "reject"} end
          return workers[1], {word = 7}
        end
        function placed(request, workers, placement) hear("placed", placement.worker.id, placement.word) end
        function done(progress) hear("done", progress.worker.id, progress.word, progress.outcome) print("over") end
        function debug_json() return "[" .. table.concat(heard, ",") .. "]" end
        """, strategy="mine", workers=[{"id": "a", "url": worker.url}])
    assert (router.chat().status, router.chat(headers={"x-tenant-id": "banned"}).status) == (200, 503)
    router.logs("mine: over")
    router.reload(strategy="mine", plugins={"slow_s": 10})
    assert debug(router) == ["joined worker a", "placed a 7", "done a 7 ok", "left a"]


@pytest.mark.parametrize("text, words", [
    (b"function filter(request, worker)\n  return worker.id != 'a'\nend", "mine.lua:2:"),
    (b"\n\nwhile true do end", "mine.lua:3: it ran into the limit"),
    (b"function fitler() end", "no global function called filter"), (b"", "no global function"),
    (GOLD.encode() + b"function start() error('no') end", "mine.lua:4: no"),
    (GOLD.encode() + b"function node_joined() error('no') end", "mine.lua:4: no"),
    (GOLD.replace("labels", "lables").encode(), "mine.lua:2: a worker has no field 'lables'"),
    (b"\x1bLuaT\x00", "binary"), (GOLD.encode("utf-16"), "UTF-16"), (b" " * (2 ** 20 + 1), "over the limit")],
    ids=lambda each: each if isinstance(each, str) else "")
def test_a_script_that_does_not_load_never_replaces_one_that_works(scripted, tmp_path, text, words):
    router = scripted(GOLD, strategy={"with": ["mine"]})
    (tmp_path / "mine.lua").write_bytes(text)
    put = call(router.control_port, "PUT", "/v1/strategy", {"name": "random"})
    for refused in (router.control("/admin/reload", {}), put):
        assert refused.status == 422 and words in refused.json["detail"]
    assert used(router) == {"slow"}


def test_watch_takes_up_an_edited_script(scripted, tmp_path):
    router = scripted(GOLD, "--watch", strategy={"with": ["mine"]})
    assert used(router) == {"slow"} and router.metric("reloads_total") == 0
    (tmp_path / "mine.lua").write_text(GOLD.replace("fast", "slow"))
    wait_until(lambda: used(router) == {"fast"})


LIMIT = "it ran into the limit"
MISDEEDS = {
    "while true do end": LIMIT,
    "while true do pcall(function() while true do end end) end": LIMIT,
    "local function f() return f() end f()": LIMIT,
    "local function f() return 1 + f() end f()": f"{LIMIT}|stack overflow",
    "local function f() return ('a'):gsub('a', f) end f()": "stack overflow",
    "local t = {} while true do t[#t + 1] = {} end": LIMIT,
    "hoard = hoard or {} for i = 1, 1e9 do hoard[#hoard + 1] = ('x'):rep(1e3):rep(100) end": LIMIT,
    "local s = 'x' while true do s = s .. s end": "128 KiB",
    "local s = ('x'):rep(1e12)": "128 KiB",
    "local s = (''):rep(1e18)": LIMIT,
    "local s = ('a'):rep(60):find(('a*'):rep(30) .. 'b')": LIMIT,
    "local s = ('('):rep(1e5):find('%b()')": LIMIT,
    "local t = {} for i = 1, 131073 do t[i * 262143] = true end": LIMIT,
    "table.move({}, 1, 1e15, 2)": LIMIT,
    "local s = ('a'):rep(1e5) local t = s:sub(2) .. 'b' while s < t do end": LIMIT,
    "error('my words')": "my words",
    "error({})": "it raised a table",
    "return 0": "must be true or false",
    "return worker.inflihgt": "no field 'inflihgt'",
    "worker.inflight = 0": "cannot be changed",
    "os.exit()": "global 'os'",
    "io.open('/etc/passwd')": "global 'io'",
    "require('socket')": "global 'require'",
    "load('return 1')": "global 'load'",
    "local s = ('').dump(filter)": "field 'dump'",
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_filters_misdeed_is_named_and_costs_no_other_tenant_a_request(scripted, misdeed):
    router = scripted(f"""function filter(request, worker)
                            if request.tenant == "bad" then {misdeed} end
                            return worker.id == "slow"
                          end""", strategy={"with": ["mine"]})
    assert used(router) == {"slow"}
    assert {router.chat(headers={"x-tenant-id": "bad"}).status for _ in range(12)} == {503}
    [stage] = state(router)["stages"]
    assert stage["quarantined_tenants"] == ["bad"] and used(router) == used(router, "newcomer") == {"slow"}
    # A sanitizer can make any of them run out of time first.
    line = 1 if misdeed == "return 0" or "keys in one table" in stage["last_fault"] else 2
    assert re.match(f"mine.lua:{line}: .*({MISDEEDS[misdeed]}|limit on time)", stage["last_fault"])
    assert router.logs("stage mine of pool default: mine.lua:")
    assert f"mine.lua:{line}:".encode() in router.control("/dashboard/state").body


@pytest.mark.parametrize("use", ["for _ in pairs(seen) do end", "seen[-count - 1] = true"], ids=["sweep", "add"])
def test_state_that_one_tenant_has_made_too_large_is_dropped_and_a_mere_loop_drops_none(scripted, use):
    router = scripted(f"""local seen, count = {{}}, 0
        function filter(request, worker)
          while request.tenant == "looping" do end
          {use}
          return true
        end
        function placed(request)
          if request.tenant ~= "greedy" then return end
          for i = count + 1, count + 2048 do seen[-i] = true end
          count = count + 2048
        end
        function debug_json() return tostring(count) end""", strategy={"with": ["mine"]})

    def count_after(*tenants):
        for tenant in tenants:
            assert router.chat(headers={"x-tenant-id": tenant}).status == (503 if tenant == "looping" else 200)
        return router.control("/debug/strategy").json["stages_debug"][0]
    assert count_after("greedy", "looping", "modest") == 2048
    # Any request may be the one at which it starts afresh, so the last one must add to the count.
    assert 0 < count_after(*["modest", "greedy"] * 40) < 2048 * 40
    assert "has started afresh" in state(router)["stages"][0]["last_fault"]


def test_the_manuals_filter_with_state_holds_a_fifth_request(scripted, start):
    gate, held = threading.Event(), start(mocks.Worker())
    held.answer(lambda _: {"over": gate.wait(PATIENCE_S)})
    _, capping = re.findall(r"```lua\n(.*?)```", (ROOT / "docs/scripts.md").read_text(), re.S)
    router = scripted(capping, strategy={"name": "random", "with": ["mine"]}, workers=[held.url],
                      queue={"max_wait_s": PATIENCE_S})
    with ThreadPoolExecutor(5) as clients:
        replies = [clients.submit(router.chat) for _ in range(5)]
        wait_until(lambda: (router.inflight(), router.metric("queue_length")) == (4, 1))
        gate.set()
    assert [each.result().status for each in replies] == [200] * 5 and state(router)["stages"][0]["faults"] == 0


@pytest.mark.parametrize("answer", ["nil", "1", "{}", "request", "workers[1], 5", "workers[1], {action = 'x'}",
                                    "workers[1], {priority = 0/0}", "lowest(workers, function() return 0/0 end)"])
def test_a_strategys_nonsense_costs_no_request_and_others_keep_the_strategy(scripted, answer):
    router = scripted(f"""function pick(request, workers)
                            if request.tenant == "bad" then return {answer} end
                            return lowest(workers, function(worker) return worker.id == "slow" and 0 or 1 end)
                          end""", strategy="mine")
    assert used(router) == {"slow"}
    assert {router.chat(headers={"x-tenant-id": "bad"}).status for _ in range(12)} == {200}
    assert state(router)["quarantined_tenants"] == ["bad"] and used(router) == {"slow"}
    assert [each["score"] for each in router.explain(chat_body())["workers"]] == [1, 0]


def figures(folder, strategies, *flags):
    done = run(BENCH, "compare", "--plugin-dir", folder, "--strategies", strategies, "--json", "-", *flags)
    assert done.returncode == 0, done.stderr
    return [{key: row[key] for key in ("hit_rate", "ttft_ms", "reply_ms")}
            for row in json.loads(done.stdout)["results"]]


@pytest.mark.unsanitized
@pytest.mark.parametrize("workload", ["chat", "agents"])
def test_lmetric_in_lua_has_the_figures_of_the_original(tmp_path, workload):
    shutil.copy(ROOT / "plugins/lmetric/lmetric.lua", tmp_path / "mine.lua")
    script, native = figures(tmp_path, "mine,lmetric", "--workload", workload, "--workers", 16, "--requests", 2000)
    assert script == native


def test_a_simulation_repeats_with_chance_time_and_the_order_of_a_table(tmp_path):
    (tmp_path / "mine.lua").write_text("""
        function pick(request, workers)
          local by_id, turn = {}, (math.random(100) + math.floor(now_s() * 1000)) % #workers
          for _, worker in ipairs(workers) do by_id[worker.id] = worker end
          for _, worker in pairs(by_id) do
            if turn == 0 then return worker end
            turn = turn - 1
          end
        end""")
    first, again, other = (figures(tmp_path, "mine", "--requests", 200, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_sandboxs_own_library_functions_answer_as_luas_do(scripted):
    source = (ROOT / "tests/fixtures/library_calls.lua").read_text()
    expected = run("lua5.4", "-", stdin=source + "for _ = 1, 60 do print(debug_json()) end")
    assert expected.returncode == 0, expected.stderr
    router = scripted(source, strategy="mine")
    rounds = [json.loads(line) for line in expected.stdout.splitlines()]
    assert [debug(router) for _ in range(60)] == rounds
    assert sum(answer.split(" : ")[2] not in ("nil", "fails") for each in rounds for answer in each) > 500
