"""The package, the scaffolds and `plugin check`, as a plugin's author meets them."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, FIXTURES, KVROUTE, ROOT, run
from pages import follow

pytestmark = pytest.mark.unsanitized  # These are about compilers, and the build that ships.
SHIPPED = sorted([*BUILD.glob("lib/kvroute/*.so"), *BUILD.glob("lib/kvroute/stages/*.so")])
OUTPUT_FOLDERS = {"lua": ".", "rust": "target/release"}


def shell(script, folder, **env):
    done = subprocess.run(["bash", "-euc", script], cwd=folder, capture_output=True, text=True, timeout=600,
                          env={**os.environ, **env})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shell(f"cpack --config {BUILD}/CPackConfig.cmake -B . && mkdir moved && tar xf *.tar.gz -C moved --strip 1", folder)
    return folder / "moved"


def test_both_packages_hold_everything(unpacked):
    listing = shell("dpkg-deb --contents *.deb", unpacked.parent)
    for path in ["bin/kvroute", "bin/kvroute-bench", "lib/kvroute/least_delay.so", "include/kvroute/strategy.h",
                 "lib/kvroute/stages/reserve.so", "lib/kvroute/interpreters/lua.so",
                 "share/kvroute/plugins/least_delay/least_delay.cpp",
                 "lib/cmake/kvroute/kvrouteConfig.cmake", "lib/systemd/system/kvroute.service",
                 "share/kvroute/kvroute.yaml", "share/bash-completion/completions/kvroute"]:
        assert (unpacked / path).is_file() and f"./usr/{path}\n" in listing
    assert "ok" in shell("bin/kvroute config check share/kvroute/kvroute.yaml", unpacked)
    flags = shell("pkg-config --cflags kvroute", unpacked, PKG_CONFIG_PATH=str(unpacked / "share/pkgconfig"))
    assert os.path.samefile(flags.strip()[2:], unpacked / "include")


@pytest.mark.parametrize("language", ["lua", "c", "cpp", "rust"])
def test_a_scaffold_builds_passes_is_measured_and_serves(unpacked, serve, worker, tmp_path, language):
    if language == "rust" and not shutil.which("cargo"):
        pytest.skip("needs cargo")
    path = f"{unpacked}/bin:{os.environ['PATH']}"
    steps = shell(f"kvroute plugin new mine --lang {language}", tmp_path, PATH=path).split("\n\n")[1]
    assert shell(steps, tmp_path, PATH=path).endswith("passed\n")
    built = tmp_path / "mine" / OUTPUT_FOLDERS.get(language, "build")
    assert "inflight_tokens = 100" in run(unpacked / "bin/kvroute", "plugin", "list", "--plugin-dir", built).stdout
    compared = run(unpacked / "bin/kvroute-bench", "compare", "--plugin-dir", built, "--strategies", "mine,random",
                   "--requests", 500, "--json", "-")
    rates = {row["strategy"]: row["hit_rate"] for row in json.loads(compared.stdout)["results"]}
    assert rates["mine"] > rates["random"]
    router = serve(program=unpacked / "bin/kvroute", workers=[worker.url], plugin_dirs=[str(built)],
                   plugins={"slow_s": 10})
    assert router.swap("mine", inflight_tokens=-1).status == 422
    assert router.swap("mine", inflight_tokens=5).status == 200
    assert router.chat().status == 200 and router.control("/v1/strategy").json["faults"] == 0


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_fetch_content_gives_the_sdk_alone(tmp_path, language):
    shell(f"""mkdir source && cp -r {ROOT}/{{CMakeLists.txt,plugin_api}} source && cd source && git init -qb main
              git add . && git -c user.name=test -c user.email=test@localhost commit -qm Copy
              cd .. && {KVROUTE} plugin new mine --lang {language}""", tmp_path)
    (tmp_path / "mine/CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.21)
        project(mine {"C" if language == "c" else "CXX"})
        include(FetchContent)
        FetchContent_Declare(kvroute GIT_REPOSITORY file://{tmp_path}/source GIT_TAG main)
        FetchContent_MakeAvailable(kvroute)
        kvroute_add_strategy(mine mine.{language})""")
    shell(f"cmake -B build && cmake --build build && {KVROUTE} plugin check build/mine.so", tmp_path / "mine")
    assert not list(tmp_path.rglob("libkvr_*"))


@pytest.mark.parametrize("kind", ["filter", "score"])
@pytest.mark.parametrize("language", ["lua", "c", "cpp", "rust"])
def test_a_scaffolded_stage_builds_passes_and_keeps_requests_off_the_fast_worker(unpacked, serve, worker, tmp_path,
                                                                                 language, kind):
    if language == "rust" and not shutil.which("cargo"):
        pytest.skip("needs cargo")
    path = f"{unpacked}/bin:{os.environ['PATH']}"
    steps = shell(f"kvroute plugin new mine --lang {language} --kind {kind}", tmp_path, PATH=path).split("\n\n")[1]
    assert shell(steps, tmp_path, PATH=path).endswith("passed\n")
    built = tmp_path / "mine" / OUTPUT_FOLDERS.get(language, "build")
    router = serve(program=unpacked / "bin/kvroute", plugin_dirs=[str(built)], plugins={"slow_s": 10},
                   strategy={"name": "round_robin", "with": ["mine"]},
                   workers=[{"id": tier, "url": worker.url, "labels": {"tier": tier}} for tier in ("fast", "slow")])
    used = [{router.chat(headers={"x-tenant-id": tenant}).headers["x-kvroute-worker"] for _ in range(4)}
            for tenant in ("tin", "gold")]
    assert used == [{"slow"}, {"fast", "slow"} if kind == "filter" else {"slow"}]


@pytest.mark.parametrize("shipped, choice", [("least_delay", "{}"), ("prefer", "least_delay+{}")])
def test_a_copy_of_a_shipped_plugin_does_as_the_original(unpacked, tmp_path, shipped, choice):
    path = f"{unpacked}/bin:{os.environ['PATH']}"
    shell(f"kvroute plugin new mine --from {shipped} && cd mine && cmake -B build && cmake --build build", tmp_path,
          PATH=path)
    assert ', "mine",' in (tmp_path / "mine/mine.cpp").read_text()
    copy, original = json.loads(shell(
        f"kvroute-bench compare --plugin-dir mine/build --strategies {choice.format('mine')},{choice.format(shipped)} "
        "--requests 300 --json -", tmp_path, PATH=path))["results"]
    assert copy["ttft_ms"] == original["ttft_ms"]


@pytest.mark.parametrize("flags, words", [(["--kind", "x"], "--kind"), (["--from", "least_dela"], "least_delay"),
                                          (["--from", "prefer", "--lang", "c"], "C++")])
def test_a_wrong_scaffold_is_refused(tmp_path, flags, words):
    done = run(KVROUTE, "plugin", "new", tmp_path / "mine", *flags)
    assert done.returncode == 2 and words in done.stderr and not (tmp_path / "mine").exists()


def test_the_tutorial_of_a_native_strategy_works(unpacked, worker, tmp_path):
    output = follow("plugins.md", tmp_path, [worker.port], unpacked)
    assert '"name":"canary"' in output and re.search(r'"name":"mine",[^\n]*"pool":"stable"', output)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_the_header_is_c99(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    done = run(compiler, "-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc",
               "-I", ROOT / "plugin_api/include", "-", stdin="#include <kvroute/strategy.h>\n")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name, step, words", [
    ("no_symbol", "exports", "kvr_strategy_entry"), ("wrong_major", "ABI version", "99"),
    ("newer_minor", "ABI version", "ABI"), ("crashes_on_load", "ABI version", "crashed"),
    ("crashes", "answers in range", "crashed"), ("hangs", "answers in range", "hung"),
    ("throws", "answers in range", "faults"), ("unrepeatable", "same seed, same answers", "differ"),
    ("leaks", "memory growth", "grows")])
def test_check_names_the_step_that_fails(name, step, words):
    done = run(KVROUTE, "plugin", "check", FIXTURES / f"{name}.so", "--timeout", 1 if name == "hangs" else 30)
    assert done.returncode == 1 and re.search(f"FAIL +{step} .*{words}", done.stdout), done.stdout


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_each_shipped_plugin_passes_check(path):
    done = run(KVROUTE, "plugin", "check", path, "--timeout", 30)
    assert done.returncode == 0, done.stdout
