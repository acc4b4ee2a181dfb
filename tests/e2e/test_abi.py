"""Holds today's header and host against the header of each release."""

import hashlib
import re
import shutil

import pytest

from connector_mocks import Engine, Wire
from harness import BUILD, KVROUTE, ROOT, run

CURRENT = ROOT / "plugin_api/include"
# A release's copy is never edited.
RELEASED = {"1.0": "4a4c3879ce2a8880", "1.1": "b4df2a6aa109bdc8", "1.2": "d7022c78a24685db"}


def headers(include, pattern="*.h"):
    return sorted((include / "kvroute").glob(pattern))


def declared(include, pattern):
    """The headers' structs, each with the names of its fields, and the names of their constants."""
    text = re.sub(r"/\*.*?\*/", "", "".join(each.read_text() for each in headers(include, pattern)), flags=re.S)
    structs = {struct: [(re.search(r"\(\*(\w+)\)", each) or re.search(r"(\w+)$", each))[1]
                        for each in body.split(";")[:-1]]
               for struct, body in re.findall(r"struct (kvr_\w+) \{(.*?)\n\}", text, re.S)}
    return structs, [name for name in re.findall(r"#define (KVR_\w+) (?:\d|UINT)", text) if "MINOR" not in name]


def layout(released, include, folder, pattern="*.h"):
    """What `include` makes of each field and constant that the `released` headers have."""
    structs, constants = declared(released, pattern)
    lines = []
    for struct, fields in structs.items():
        for field in fields:
            lines.append(f'printf("{struct}.{field} %zu %s\\n", offsetof({struct}, {field}), '
                         f'typeid(decltype({struct}::{field})).name());')
        # These are held by value in others, or have no size of their own, so they cannot grow.
        if "struct_size" not in fields:
            lines.append(f'printf("{struct} %zu\\n", sizeof({struct}));')
    lines += [f'printf("{name} %lld\\n", (long long){name});' for name in constants]
    included = ["cstdio", "typeinfo", *(f"kvroute/{each.name}" for each in headers(released, pattern))]
    source = "".join(f"#include <{name}>\n" for name in included) + "int main() {\n" + "\n".join(lines) + "\n}\n"
    built = run("c++", "-x", "c++", "-I", include, "-o", folder / "layout", "-", stdin=source)
    assert built.returncode == 0, built.stderr
    return run(folder / "layout").stdout.splitlines()


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", RELEASED)
def test_every_released_field_keeps_its_offset_and_type(version, tmp_path):
    released = ROOT / "tests/abi" / version
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in headers(released)))
    assert digest.hexdigest()[:16] == RELEASED[version]
    then = layout(released, released, tmp_path)
    assert len(then) > 150 and "kvr_worker.inflight 4 j" in then
    assert layout(released, CURRENT, tmp_path) == then


@pytest.mark.unsanitized
def test_a_field_put_in_the_middle_would_be_noticed(tmp_path):
    released = ROOT / "tests/abi/1.0"
    (tmp_path / "kvroute").mkdir()
    (tmp_path / "kvroute/strategy.h").write_text(
        (CURRENT / "kvroute/strategy.h").read_text().replace("  double step_s;", "  double extra; double step_s;"))
    assert layout(released, tmp_path, tmp_path) != layout(released, released, tmp_path)


def rust_layout(bindings, folder):
    """As layout() gives it for today's header, with Rust's names of types."""
    structs, constants = declared(CURRENT, "strategy.h")
    lines = [f'println!("{name} {{}}", abi::{name[4:]});' for name in constants]
    for struct, fields in structs.items():
        name = "abi::" + struct[4:].capitalize()
        lines.append(f'let made = std::mem::MaybeUninit::<{name}>::uninit(); let at = made.as_ptr();')
        lines += [f'show("{struct}.{field}", at, unsafe {{ std::ptr::addr_of!((*at).r#{field}) }});'
                  for field in fields]
        if "struct_size" not in fields:
            lines.append(f'println!("{struct} {{}}", std::mem::size_of::<{name}>());')
    (folder / "abi.rs").write_text(bindings)
    (folder / "main.rs").write_text("""#![allow(dead_code)]
        mod abi;
        fn show<S, F>(name: &str, start: *const S, field: *const F) {
            println!("{} {} {}", name, field as usize - start as usize, std::any::type_name::<F>());
        }
        fn main() {""" + "\n".join(lines) + "}")
    built = run("rustc", "--edition", 2021, "-o", folder / "rust_layout", folder / "main.rs")
    assert built.returncode == 0, built.stderr
    return run(folder / "rust_layout").stdout.splitlines()


def in_common_terms(lines):
    """Numbers and pointers to numbers keep their types. Of any other field, the offset is compared."""
    numbers = {"a": "i8", "h": "u8", "i": "i32", "j": "u32", "l": "i64", "m": "u64", "d": "f64"}
    of_c = {pointer + letter: word + name for letter, name in numbers.items()
            for pointer, word in (("", ""), ("P", "*mut "), ("PK", "*const "))}
    known = {**of_c, **{name: name for name in of_c.values()}, "usize": "u64"}
    fields = {name: (int(value), known.get("".join(kind)))
              for name, value, *kind in (line.split(" ", 2) for line in lines)}
    # The languages differ on the sign of a char.
    return {name: (value, None if kind in ("*const i8", "*const u8") else kind)
            for name, (value, kind) in fields.items()}


@pytest.mark.unsanitized
def test_the_rust_bindings_agree_with_the_header(tmp_path):
    if not shutil.which("rustc"):
        pytest.skip("needs rustc")
    bindings = (ROOT / "plugin_api/templates/rust/src/kvroute/abi.rs").read_text()
    header = in_common_terms(layout(CURRENT, CURRENT, tmp_path, "strategy.h"))
    assert header["kvr_scoring.delay_s"] == (8, "*mut f64")
    assert in_common_terms(rust_layout(bindings, tmp_path)) == header
    assert in_common_terms(rust_layout(bindings.replace("added_s: f64", "added_s: u64"), tmp_path)) != header


def build_released(version, folder, include=None):
    released = ROOT / "tests/abi" / version
    built = run("cc", "-std=c99", "-shared", "-fPIC", "-fvisibility=hidden", "-I", include or released, "-o",
                folder / "released.so", released / "released.c")
    assert built.returncode == 0, built.stderr
    checked = run(KVROUTE, "plugin", "check", folder / "released.so", timeout=300)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    return checked.stdout


def test_a_strategy_built_against_1_0_serves(tmp_path, serve, worker):
    build_released("1.0", tmp_path)
    router = serve("--plugin-dir", tmp_path, strategy={"name": "released", "config": {"weight": 2}},
                   workers=[{"id": name, "url": worker.url} for name in "abc"])
    assert len({router.chat("long " * 999).headers["x-kvroute-worker"] for _ in range(5)}) == 1
    state = router.control("/debug/strategy").json
    assert (state["faults"], state["strategy_debug"]) == (0, {"weight": 2, "nodes": 3, "placed": 5, "done": 5})


def test_a_strategy_built_against_1_0_serves_a_pool_that_splits(tmp_path, serve, start):
    build_released("1.0", tmp_path)
    wire = Wire()
    router = serve("--plugin-dir", tmp_path, strategy="released",
                   workers=[start(Engine(wire, "nixl", role)).entry(role) for role in ("prefill", "decode")])
    reply = router.await_weights().chat("word " * 8000)
    assert (reply.headers["x-kvroute-prefill-worker"], reply.headers["x-kvroute-worker"]) == ("prefill", "decode")
    assert len(wire.transfers) == 1 and router.control("/debug/strategy").json["strategy_debug"]["done"] == 1


def test_a_stage_built_against_1_1_serves(tmp_path, serve, worker):
    build_released("1.1", tmp_path)
    router = serve("--plugin-dir", tmp_path,
                   strategy={"with": [{"name": "released", "config": {"labels": ["x", "y"]}}]},
                   workers=[{"id": name, "url": worker.url, "labels": dict.fromkeys(name, "1")}
                            for name in ("x", "y", "xy", "xyz")])
    explained = router.explain({"prompt": "hi"})
    assert explained["stages"][0]["removed"] == ["x", "y"] and explained["decision"]["worker"] == "xy"
    assert router.chat().headers["x-kvroute-worker"] == "xy"


@pytest.mark.unsanitized
def test_a_plugin_that_uses_nothing_new_asks_for_no_newer_host(tmp_path):
    assert "1.0, on a host with 1.2" in build_released("1.0", tmp_path, CURRENT)
    assert "1.0, on a host with 1.2" in run(KVROUTE, "plugin", "check", BUILD / "lib/kvroute/lmetric.so").stdout
