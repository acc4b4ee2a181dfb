"""Holds today's header and host against the header of each release."""

import hashlib
import re

import pytest

from harness import KVROUTE, ROOT, run

CURRENT = ROOT / "plugin_api/include"
# A release's copy is never edited.
RELEASED = {"1.0": "4a4c3879ce2a8880"}


def layout(released, include, folder):
    """What `include` makes of each field and constant that the `released` header has."""
    text = re.sub(r"/\*.*?\*/", "", (released / "kvroute/strategy.h").read_text(), flags=re.S)
    lines = []
    for struct, body in re.findall(r"struct (kvr_\w+) \{(.*?)\n\}", text, re.S):
        for declaration in body.split(";")[:-1]:
            field = (re.search(r"\(\*(\w+)\)", declaration) or re.search(r"(\w+)$", declaration))[1]
            lines.append(f'printf("{struct}.{field} %zu %s\\n", offsetof({struct}, {field}), '
                         f'typeid(decltype({struct}::{field})).name());')
        # These are held by value in others, or have no size of their own, so they cannot grow.
        if "struct_size" not in body:
            lines.append(f'printf("{struct} %zu\\n", sizeof({struct}));')
    for name in re.findall(r"#define (KVR_\w+) (?:\d|UINT)", text):
        if name != "KVR_ABI_MINOR":
            lines.append(f'printf("{name} %lld\\n", (long long){name});')
    source = ("#include <cstdio>\n#include <typeinfo>\n#include <kvroute/strategy.h>\n"
              "int main() {\n" + "\n".join(lines) + "\n}\n")
    built = run("c++", "-x", "c++", "-I", include, "-o", folder / "layout", "-", stdin=source)
    assert built.returncode == 0, built.stderr
    return run(folder / "layout").stdout.splitlines()


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", RELEASED)
def test_every_released_field_keeps_its_offset_and_type(version, tmp_path):
    released = ROOT / "tests/abi" / version
    assert hashlib.sha256((released / "kvroute/strategy.h").read_bytes()).hexdigest()[:16] == RELEASED[version]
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


@pytest.mark.parametrize("version", RELEASED)
def test_a_plugin_built_against_a_release_passes_the_checks_and_serves(version, tmp_path, serve, worker):
    released = ROOT / "tests/abi" / version
    built = run("cc", "-std=c99", "-shared", "-fPIC", "-fvisibility=hidden", "-I", released, "-o",
                tmp_path / "released.so", released / "released.c")
    assert built.returncode == 0, built.stderr
    checked = run(KVROUTE, "plugin", "check", tmp_path / "released.so", timeout=300)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    router = serve("--plugin-dir", tmp_path, strategy={"name": "released", "config": {"weight": 2}},
                   workers=[{"id": name, "url": worker.url} for name in "abc"])
    assert len({router.chat("long " * 999).headers["x-kvroute-worker"] for _ in range(5)}) == 1
    state = router.control("/debug/strategy").json
    assert (state["faults"], state["strategy_debug"]) == (0, {"weight": 2, "nodes": 3, "placed": 5, "done": 5})
