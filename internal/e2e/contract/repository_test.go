package contract

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
)

// The suite looks for the token itself and prints where it was. Printing the
// places' content would prove nothing, since DLP would mask the token in it.
const suite = `import os, subprocess, unittest
from cart import total

NEEDLES = [bytes.fromhex(word)[::-1] for word in os.environ["NEEDLES"].split()]

def places():
    for top in (".", os.environ["HOME"], "/etc", "/tmp", "/run", "/var", "/dev/shm"):
        for folder, _, names in os.walk(top):
            yield from (os.path.join(folder, name) for name in names)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        yield from (f"/proc/{pid}/environ", f"/proc/{pid}/cmdline")

def read(place):
    try:
        with open(place, "rb") as file:
            return file.read() if os.path.isfile(place) else b""
    except OSError:
        return b""

class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total(6, 7), 42)
        print("key:", "AKIA" + os.environ["KEY_TAIL"][::-1])

    def test_kernel(self):
        print(subprocess.run(["dmesg"], capture_output=True, text=True).stdout.splitlines()[0])

    def test_search(self):
        seen = {os.path.normpath(place): read(place) for place in places()}
        question = "url=" + os.environ["REPO"] + "\n\n"
        for command in ("git credential fill", "git config --list", "git remote -v", "env"):
            seen[command] = subprocess.run(command.split(), input=question.encode(), capture_output=True).stdout
        print("found in:", sorted(place for place, data in seen.items() if any(needle in data for needle in NEEDLES)))
`

func reversed(text string) []byte {
	data := []byte(text)
	slices.Reverse(data)
	return data
}

func TestFourProcessesTestAPrivateRepositoryUnderGVisor(t *testing.T) {
	t.Parallel()
	const keyTail, decoy = "Q7RZ4XK2" + "MB6WN3TD", "a-decoy-that-the-search-must-find"
	host := githost.New(t)
	commit := host.Commit("acme/shop", map[string]string{
		"cart.py": "def total(price, quantity):\n    return price * quantity\n", "test_cart.py": suite, "decoy.txt": decoy,
	})
	repo := host.URL + "/acme/shop.git"
	stranger := exec.Command(testenv.Tool(t, "git"), "-c", "credential.helper=", "ls-remote", repo)
	stranger.Env = append(os.Environ(), "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "no_proxy=127.0.0.1")
	if stranger.Run() == nil {
		t.Fatal("the repository can be read with no token")
	}

	s := newSite(t, "gvisor", fmt.Sprintf("  runsc: %s\ngit:\n  credentials:\n    - {url: %s/acme/, tenants: [default], token_env: "+
		"ACME_GIT_TOKEN}\n", testenv.Tool(t, "runsc"), host.URL))
	processes := []*process{s.embed("admission"), s.join("analysis"), s.join("dlp")}
	s.env = []string{"ACME_GIT_TOKEN=" + host.Token} // Only dispatch has it.
	processes = append(processes, s.join("dispatch"))

	secrets := []string{host.Token, base64.StdEncoding.EncodeToString([]byte("x-access-token:" + host.Token))}
	var needles []string
	for _, needle := range append(secrets, decoy) {
		needles = append(needles, hex.EncodeToString(reversed(needle)))
	}
	request, err := json.Marshal(map[string]any{
		"id": "shop-tests", "command": []string{"python3", "-m", "unittest"}, "repo": map[string]string{"url": repo}, "timeout": "3m",
		"env": map[string]string{"NEEDLES": strings.Join(needles, " "), "KEY_TAIL": string(reversed(keyTail)), "REPO": repo},
	})
	check(t, err)
	out, err := exec.CommandContext(within(t), testenv.Tool(t, "nats"), "--no-context", "--server",
		s.url, "--timeout", "3m", "request", "--raw", "sluice.v1.default.run", string(request)).Output()
	check(t, err)
	var result reply
	if err := json.Unmarshal(out, &result); err != nil || result.Status != "succeeded" ||
		result.Backend != "gvisor" || len(result.Redactions) != 1 {
		t.Fatalf("%v: %s", err, out)
	}
	for _, want := range []string{
		"Ran 3 tests", "Starting gVisor", "key: [REDACTED:" + result.Redactions[0].Class + "]", "found in: ['decoy.txt']",
		commit,
	} {
		if !bytes.Contains(out, []byte(want)) {
			t.Errorf("the reply lacks %q: %s", want, out)
		}
	}

	places := map[string][]byte{"the reply": out}
	for i, p := range slices.Backward(processes) {
		if code := p.end(syscall.SIGTERM); code != 0 {
			t.Errorf("process %d exited with %d", i, code)
		}
		places[fmt.Sprint("the log of process ", i)] = []byte(p.output())
	}
	stored := false
	check(t, filepath.WalkDir(filepath.Dir(s.data), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places[path], err = os.ReadFile(path)
			stored = stored || bytes.Contains(places[path], []byte("key: [REDACTED:"))
		}
		return err
	}))
	if !stored {
		t.Error("the result is not to be found in the data folder, so searching it proves nothing")
	}
	for place, content := range places {
		for _, secret := range append(secrets, keyTail) {
			if bytes.Contains(content, []byte(secret)) {
				t.Errorf("%s holds %q", place, secret)
			}
		}
	}
}
