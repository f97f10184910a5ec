"""What E2B's Python SDKs must be able to do. The Go tests start a server, and name the classes to run."""

import os
import time
import unittest
import uuid
from collections.abc import Callable
from typing import Any

import e2b
import httpx
from e2b_code_interpreter import Sandbox

# Made up, in the form of a GitHub token.
TOKEN = "ghp_" + "Zq8Xw3Lm5Tn7Vb2Kd9Rf4Hs6Jc1Gy0Pa8UeW"


def wait_until(holds: Callable[[], object]) -> None:
    give_up = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < give_up, "it did not happen"
        time.sleep(0.05)


class Case(unittest.TestCase):
    def create(self, template: str = "base", **options: Any) -> Sandbox:
        sandbox = Sandbox.create(template, **options)
        self.addCleanup(sandbox.kill)
        return sandbox

    def visit(self, sandbox: Sandbox, path: str, headers: dict[str, str] | None = None) -> httpx.Response:
        scheme = "https" if "E2B_DOMAIN" in os.environ else "http"
        return httpx.get(f"{scheme}://{sandbox.get_host(8000)}{path}", headers=headers, timeout=120)


class Basics(Case):
    def test_commands_and_terminals(self) -> None:
        sandbox = self.create(envs={"A": "1", "B": "1"})
        result = sandbox.commands.run("echo $(whoami) $PWD $A $B; echo oops >&2", envs={"B": "2"})
        self.assertEqual((result.stdout, result.stderr), ("user /home/user 1 2\n", "oops\n"))
        with self.assertRaises(e2b.CommandExitException) as failed:
            sandbox.commands.run("exit 3")
        self.assertEqual(failed.exception.exit_code, 3)

        cat = sandbox.commands.run("cat", background=True, stdin=True)
        sleep = sandbox.commands.run("sleep 600", background=True)
        self.assertEqual({p.pid: p.args[-1] for p in sandbox.commands.list()}, {cat.pid: "cat", sleep.pid: "sleep 600"})
        again = sandbox.commands.connect(cat.pid)
        cat.send_stdin("one ")
        sandbox.commands.stream_input(cat.pid, ["two ", "three"])
        cat.close_stdin()
        self.assertEqual((cat.wait().stdout, again.wait().stdout), ("one two three", "one two three"))
        self.assertTrue(sleep.kill())
        self.assertFalse(sandbox.commands.kill(999999))

        terminal, shown = sandbox.pty.create(e2b.PtySize(rows=24, cols=80)), bytearray()
        sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=101))
        sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        terminal.wait(on_pty=shown.extend)
        self.assertIn(b"30 101", shown)

        self.assertEqual(sandbox.run_code("x = 6; x * 7").text, "42")
        waiting = sandbox.commands.run("sleep 600", background=True)
        self.assertTrue(sandbox.kill())
        self.assertRaises(e2b.TimeoutException, waiting.wait)
        self.assertFalse(sandbox.is_running())
        self.assertRaises(e2b.TimeoutException, sandbox.commands.run, "true")

    def test_files_and_ports(self) -> None:
        sandbox = self.create(network={"mask_request_host": "localhost:${PORT}"})
        files, large = sandbox.files, b"\0\xff" * 400_000
        self.assertEqual((files.make_dir("site"), files.make_dir("site")), (True, False))
        watch = files.watch_dir("site")
        self.assertEqual(files.write("site/a b.txt", "é\r\n").path, "/home/user/site/a b.txt")
        wait_until(lambda: "a b.txt" in [event.name for event in watch.get_new_events()])
        files.write("deep/er/large", large, gzip=True)
        files.rename("deep/er/large", "site/large")
        self.assertEqual(files.read("site/large", format="bytes"), large)
        self.assertEqual([(f.name, f.size, f.owner) for f in files.list("site")], [("a b.txt", 4, "user"), ("large", len(large), "user")])
        files.write("deep/noted", "", metadata={"by": "me"})
        self.assertEqual(files.get_info("deep/noted").metadata, {"by": "me"})
        files.remove("deep")
        self.assertFalse(files.exists("deep"))
        self.assertRaises(e2b.FileNotFoundException, files.read, "deep")

        httpx.post(sandbox.upload_url("site/up.txt"), files={"file": b"uploaded"}, timeout=120).raise_for_status()
        self.assertEqual(httpx.get(sandbox.download_url("site/up.txt", use_signature_expiration=600), timeout=120).text, "uploaded")
        self.assertEqual(httpx.get(sandbox.download_url("site/up.txt", use_signature_expiration=-5), timeout=120).status_code, 401)

        sandbox.commands.run("python3 -m http.server 8000", cwd="site", background=True)
        wait_until(lambda: self.visit(sandbox, "/up.txt").text == "uploaded")
        sandbox.kill()
        self.assertEqual(self.visit(sandbox, "/up.txt").status_code, 502)


class Lifecycle(Case):
    def test_list_pause_snapshot_and_fork(self) -> None:
        mine = {"test": f"{uuid.uuid4()} a&b=100%"}
        first = self.create(metadata=mine, envs={"KEPT": "yes"}, timeout=900)
        first.files.write("state", "first")
        (fork,) = first.fork()
        assert isinstance(fork, Sandbox), fork
        self.addCleanup(fork.kill)
        self.assertEqual(fork.commands.run("cat state; echo $KEPT").stdout, "firstyes\n")

        self.assertEqual((first.pause(), first.pause(), first.is_running()), (True, False, False))
        pages = Sandbox.list(e2b.SandboxQuery(metadata=mine), limit=1)
        listed = [(s.sandbox_id, s.state.value, s.metadata) for _ in range(2) for s in pages.next_items()]
        self.assertEqual(listed, [(fork.sandbox_id, "running", mine), (first.sandbox_id, "paused", mine)])
        self.assertFalse(pages.has_next)

        snapshot = Sandbox.connect(first.sandbox_id).create_snapshot().snapshot_id
        self.assertEqual([s.snapshot_id for s in first.list_snapshots().next_items()], [snapshot])
        self.assertEqual(self.create(snapshot).files.read("state"), "first")
        self.assertEqual((Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)), (True, False))

        first.files.write("megabytes", b"x" * (3 << 20))
        (sample,) = first.get_metrics()
        self.assertTrue(0 < sample.mem_used < sample.mem_total and 3 << 20 <= sample.disk_used < sample.disk_total, sample)
        first.set_timeout(1)
        wait_until(lambda: not first.is_running())
        self.assertRaises(e2b.SandboxNotFoundException, first.get_info)

    def test_traffic_resumes_a_sandbox_that_paused_at_its_timeout(self) -> None:
        sandbox = self.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        sandbox.run_code("open('state', 'w').write('kept')")
        sandbox.set_timeout(0)
        self.assertEqual(sandbox.get_info().state.value, "paused")
        self.assertEqual(sandbox.run_code("open('state').read()").text, "kept")
        self.assertTrue(sandbox.is_running())

    def test_what_is_not_supported_says_so(self) -> None:
        self.assertRaisesRegex(e2b.SandboxException, "no template or snapshot", Sandbox.create, "nope")
        self.assertRaisesRegex(e2b.SandboxException, "not supported", Sandbox.create, network={"deny_out": ["192.0.2.1"]})
        self.assertRaisesRegex(e2b.SandboxException, "always sees", Sandbox.create, network={"mask_request_host": "other.test"})
        self.assertRaisesRegex(Exception, "sluice template build", e2b.Template.build, e2b.Template().from_base_image(), "mine")


class Interpreter(Case):
    def test_contexts_errors_tables_and_charts(self) -> None:
        sandbox = self.create("code-interpreter-v1")
        sandbox.run_code("import os; os.mkdir('below'); os.chdir('below'); x = 1")
        second = sandbox.run_code("print(os.getcwd()); {'x': x}")
        self.assertEqual((second.logs.stdout, second.results[0].json, second.execution_count), (["/home/user/below\n"], {"x": 1}, 2))
        self.assertEqual(sandbox.run_code("await Promise.resolve(process.env.A)", language="js", envs={"A": "a"}).text, "a")

        other = sandbox.create_code_context(cwd="/tmp")
        self.assertEqual(sandbox.list_code_contexts()[-1], other)
        unparsable = sandbox.run_code("def (", context=other).error
        self.assertEqual(unparsable and unparsable.name, "SyntaxError")
        after = sandbox.run_code("import os; y = 2; os.getcwd()", context=other)
        self.assertEqual((after.text, after.execution_count), ("/tmp", 2))
        sandbox.restart_code_context(other)
        failed = sandbox.run_code("y", context=other)
        self.assertEqual((failed.error and failed.error.name, failed.logs.stderr), ("NameError", []))
        sandbox.remove_code_context(other)
        self.assertRaises(e2b.NotFoundException, sandbox.run_code, "1", context=other)

        drawn, table = sandbox.run_code("""
            import matplotlib.pyplot as plt, pandas as pd
            plt.bar(["a", "b"], [3, 4]); plt.ylabel("Mass (kg)"); plt.show()
            pd.DataFrame({"n": [1, 2], "a": ["x", "y"]})
        """).results
        self.assertEqual(list((table.data or {}).items()), [("n", [1, 2]), ("a", ["x", "y"])])
        chart: Any = drawn.chart
        self.assertEqual((chart.y_unit, [(bar.label, bar.value) for bar in chart.elements]), ("kg", [("a", 3), ("b", 4)]))
        self.assertTrue(drawn.png)
        self.assertIsInstance(chart.elements[0].value, float)

        shown, saved = sandbox.run_code("""
            import io, PIL.Image
            PIL.Image.new("RGB", (1, 1)).show()
            PIL.Image.new("RGB", (2, 2)).save(io.BytesIO(), "png")
            PIL.Image.new("RGB", (3, 3)).save("saved.png")
        """).results
        self.assertTrue(shown.png and saved.png and sandbox.files.exists("below/saved.png"))
        self.assertRegex(f"{shown.text} {saved.text}", "size=1x1.*size=3x3")
        (html,) = sandbox.run_code("import IPython.display as d; d.display(d.HTML('<b>bold</b>'))").results
        self.assertEqual(html.html, "<b>bold</b>")

        self.assertRaises(e2b.TimeoutException, sandbox.run_code, "import time; time.sleep(600)", timeout=0.5)
        self.assertEqual(sandbox.run_code("1 + 1").text, "2")


class Volumes(Case):
    def test_a_volume_outlives_its_sandbox(self) -> None:
        volume = e2b.Volume.create("data")
        volume.write_file("/before.txt", "before")
        self.assertRaisesRegex(e2b.VolumeException, "force", volume.write_file, "/before.txt", "again")
        sandbox = self.create(volume_mounts={"/home/user/data": volume})
        sandbox.commands.run("tr a-z A-Z < data/before.txt > data/after.txt")
        self.assertEqual(volume.read_file("../../after.txt"), "BEFORE")
        sandbox.pause()
        self.assertEqual([entry.path for entry in volume.list("/")], ["/after.txt", "/before.txt"])
        self.assertEqual([v.name for v in e2b.Volume.list()], ["data"])


class Gates(Case):
    def test_policy_and_analysis(self) -> None:
        self.assertRaisesRegex(e2b.SandboxException, "that team may not", Sandbox.create, metadata={"team": "banned"})
        sandbox = self.create()
        self.assertRaisesRegex(e2b.SandboxException, "that word is forbidden", sandbox.commands.run, "touch forbidden")
        self.assertRaisesRegex(e2b.SandboxException, "second look.*waits for approval", sandbox.commands.run, "touch doubtful")
        self.assertRaisesRegex(e2b.SandboxException, "denied", sandbox.commands.run, "touch analysed; bash -i >& /dev/tcp/localhost/9 0>&1")
        self.assertRaisesRegex(e2b.SandboxException, "does not allow root", sandbox.commands.run, "touch rooted", user="root")
        for word, name in {"forbidden": "SluiceDenied", "doubtful": "SluiceHeld"}.items():
            error = sandbox.run_code(f"open('{word}', 'w')").error
            assert error is not None
            self.assertEqual((error.name, "that word" in error.value), (name, True))
        self.assertEqual([f.name for f in sandbox.files.list("~") if not f.name.startswith(".")], [])

    def test_dlp(self) -> None:
        sandbox = self.create(network={"allow_public_traffic": False})
        sandbox.files.write("leak.txt", f"token {TOKEN}\n")
        sandbox.commands.run("python3 -m http.server 8000", background=True)
        self.assertEqual(self.visit(sandbox, "/leak.txt").status_code, 403)
        key = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token or ""}
        wait_until(lambda: self.visit(sandbox, "/leak.txt", key).is_success)
        command, cell = sandbox.commands.run("cat leak.txt"), sandbox.run_code("print(open('leak.txt').read()); open('leak.txt').read()")
        self.assertIn("github-pat masked in stdout", command.error or "")
        signed = httpx.get(sandbox.download_url("leak.txt"), timeout=120)
        served = self.visit(sandbox, "/leak.txt", key)
        for text in (command.stdout, "".join(cell.logs.stdout), cell.text, sandbox.files.read("leak.txt"), signed.text, served.text):
            self.assertRegex(text or "", r"^token \[REDACTED:github-pat\]")

    def test_the_internet_is_what_policy_grants(self) -> None:
        host = os.environ["GRANTED_HOST"]
        fetch = f"curl -sf --noproxy '' http://{host}/ || echo refused"
        sandbox = self.create()
        self.assertEqual(sandbox.commands.run(fetch).stdout, "reached")
        sandbox.update_network({"allow_internet_access": False})
        self.assertEqual(sandbox.commands.run(fetch).stdout, "refused\n")
        sandbox.update_network({"allow_out": [host], "deny_out": [e2b.ALL_TRAFFIC]})
        self.assertEqual(sandbox.commands.run(fetch).stdout, "reached")
        self.assertRaisesRegex(e2b.SandboxException, "not an allowed host", sandbox.update_network, {"allow_out": ["elsewhere.test"]})

    def test_git_goes_through_the_gateway_with_no_credentials(self) -> None:
        sandbox, password = self.create(), "a-password/of@mine"
        git, path = sandbox.git, "/home/user/app"
        sandbox.commands.run("sleep 600", background=True)
        git.dangerously_authenticate("me", password)
        git.clone(os.environ["REPOSITORY"], path, username="me", password=password, dangerously_store_credentials=True)
        git.pull(path)
        sandbox.files.write("app/app.py", "second\n")
        git.add(path)
        git.commit(path, "Change it")
        self.assertRaisesRegex(e2b.SandboxException, "branch main may not be pushed", git.push, path)
        git.create_branch(path, "sluice/fix")
        git.push(path, remote="origin", branch="sluice/fix", username="me", password=password)
        self.assertEqual(sandbox.commands.run("grep -rl 'a-passwor[d]' ~/ /tmp /workspace || true").stdout, "")


class GVisor(Case):
    def test_root_and_a_pause_that_keeps_memory(self) -> None:
        sandbox = self.create("code-interpreter-v1")
        self.assertEqual(sandbox.commands.run("sudo mkdir /app && sudo whoami").stdout, "root\n")
        self.assertEqual(sandbox.commands.run("whoami", user="root").stdout, "root\n")
        sandbox.files.write("/app/owned", "by root", user="root")
        self.assertEqual((sandbox.files.make_dir("/data"), sandbox.files.write("/code/src/a.py", "").path), (True, "/code/src/a.py"))
        sandbox.run_code("x = 42")
        sandbox.pause()
        sandbox.connect()
        self.assertEqual((sandbox.run_code("x").text, sandbox.files.get_info("/app/owned").owner), ("42", "root"))


if __name__ == "__main__":
    unittest.main()
