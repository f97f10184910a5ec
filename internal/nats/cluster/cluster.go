// Package cluster writes the folder that sets up stock NATS servers for Sluice: their configuration, certificates
// and keys, and every login. It also asks running servers how they are set up.
package cluster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/internal/textfile"
)

const (
	format    = 1
	stateFile = "cluster.json"
)

// A Folder is an open cluster folder. Its state holds hashes of the passwords, and no secret.
type Folder struct {
	Format int            `json:"format"`
	Nodes  []Node         `json:"nodes"`
	Logins []broker.Login `json:"logins"`

	dir  string
	lock *os.File
}

// A Node is one NATS server.
type Node struct {
	Name string `json:"name"`
	// Host is how the other nodes and the stages reach it. Aliases are its further names.
	Host      string   `json:"host"`
	Aliases   []string `json:"aliases,omitempty"`
	Port      int      `json:"port"`
	RoutePort int      `json:"route_port"`
}

var (
	nodePattern = regexp.MustCompile(`^(\[[^\]]*\]|[^:]*)(?::(\d+))?(?::(\d+))?$`)
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?$`)
)

func checkHost(host string) error {
	if addr, err := netip.ParseAddr(host); addr.IsUnspecified() || addr.Zone() != "" || (err != nil && !hostPattern.MatchString(host)) {
		return fmt.Errorf("%s is not a host name or address that others can reach", suggest.Quote(host))
	}
	return nil
}

// ParseNodes reads addresses of the form HOST[:PORT[:ROUTE_PORT]]. Every node gets the aliases.
func ParseNodes(addresses, aliases []string) (nodes []Node, err error) {
	if n := len(addresses); n != 1 && n != 3 && n != 5 {
		return nil, fmt.Errorf("give 1, 3 or 5 nodes, not %d: a majority must survive a loss", n)
	}
	for _, alias := range aliases {
		if err := checkHost(alias); err != nil {
			return nil, err
		}
	}
	taken := map[string]bool{}
	for i, address := range addresses {
		parts := nodePattern.FindStringSubmatch(strings.TrimSpace(address))
		if parts == nil {
			return nil, fmt.Errorf("write the node %s as HOST, HOST:PORT or HOST:PORT:ROUTE_PORT", suggest.Quote(address))
		}
		node := Node{Name: fmt.Sprint("nats-", i), Host: strings.Trim(parts[1], "[]"), Aliases: aliases, Port: 4222}
		if err := checkHost(node.Host); err != nil {
			return nil, err
		}
		if parts[2] != "" {
			node.Port, _ = strconv.Atoi(parts[2]) // One that overflows is out of range below.
		}
		node.RoutePort = node.Port + 2000
		if parts[3] != "" {
			node.RoutePort, _ = strconv.Atoi(parts[3])
		}
		for _, port := range []int{node.Port, node.RoutePort} {
			listener := node.address(port)
			if port < 1 || port > 65535 || taken[listener] {
				return nil, fmt.Errorf("the node %s needs port %d, which is out of range or another node's", suggest.Quote(address), port)
			}
			taken[listener] = true
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (n Node) address(port int) string { return net.JoinHostPort(n.Host, strconv.Itoa(port)) }

// URL returns where clients reach the node.
func (n Node) URL() string { return "tls://" + n.address(n.Port) }

// Create writes a new folder, with the built-in logins and those given. It leaves nothing if it fails.
func Create(dir string, nodes []Node, logins []broker.Login) (err error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf(
			"%s is not empty, and new keys would lock the nodes out of their data: choose another folder, or use `sluice cluster add`", dir)
	}
	f := &Folder{Format: format, Nodes: nodes, dir: dir}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	defer func() {
		if entries, _ := os.ReadDir(dir); err != nil {
			for _, entry := range entries {
				err = errors.Join(err, os.RemoveAll(f.path(entry.Name())))
			}
		}
	}()
	if err := writeFile(f.path(".gitignore"), []byte("# This folder holds keys and passwords.\n*\n")); err != nil {
		return err
	}
	for _, role := range broker.BuiltinRoles {
		f.Logins = append(f.Logins, broker.Login{Name: broker.LoginName(role), Role: role})
		if err := f.issue(&f.Logins[len(f.Logins)-1]); err != nil {
			return err
		}
	}
	if _, err := signing.CreateKey(filepath.Join(broker.CredentialsDir(dir), "audit.key")); err != nil {
		return err
	}
	if err := writeFile(filepath.Join(broker.CredentialsDir(dir), "metrics.token"), []byte(rand.Text()+"\n")); err != nil {
		return err
	}
	for _, login := range logins {
		if err := f.admit(login); err != nil {
			return err
		}
	}
	for _, step := range []func() error{f.createAuthority, f.Renew, f.configureNodes, f.save} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// Open reads a folder, and keeps other writers out until it is closed.
func Open(dir string) (f *Folder, err error) {
	f = &Folder{dir: dir}
	var text []byte
	if f.lock, err = os.Open(dir); err == nil {
		if err = unix.Flock(int(f.lock.Fd()), unix.LOCK_EX); err == nil {
			text, err = textfile.Read(f.path(stateFile))
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s is not a cluster's folder: `sluice cluster init` makes one", dir)
	case err != nil:
	case json.Unmarshal(text, f) != nil, len(f.Nodes) == 0:
		err = fmt.Errorf("%s is damaged: restore it from a copy", f.path(stateFile))
	case f.Format > format:
		err = fmt.Errorf("%s has format %d, and this Sluice reads up to %d: upgrade it", f.path(stateFile), f.Format, format)
	}
	for _, login := range f.Logins {
		if fault := checkLogin(login); err == nil && fault != nil && !builtin(login) {
			err = fmt.Errorf("%s: %w", f.path(stateFile), fault)
		}
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close lets other writers in.
func (f *Folder) Close() { _ = f.lock.Close() }

func (f *Folder) path(names ...string) string { return filepath.Join(f.dir, filepath.Join(names...)) }

// NodeDir returns the folder that one node runs in. It needs no other.
func (f *Folder) NodeDir(node Node) string { return f.path("nodes", node.Name) }

// Remote returns how to reach the cluster under any built-in role.
func (f *Folder) Remote() broker.Remote {
	var urls []string
	for _, node := range f.Nodes {
		urls = append(urls, node.URL())
	}
	return broker.Remote{URL: strings.Join(urls, ","), Credentials: broker.CredentialsDir(f.dir), CAFile: f.path(authorityCert)}
}

// save writes the state, and each node's accounts from it.
func (f *Folder) save() error {
	state, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	if err := writeFile(f.path(stateFile), append(state, '\n')); err != nil {
		return err
	}
	return f.WriteAccounts()
}

// writeFile replaces a file in one step. Only its owner can read it.
func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func builtin(login broker.Login) bool {
	return login.Tenant == "" && slices.Contains(broker.BuiltinRoles, login.Role) && login.Name == broker.LoginName(login.Role)
}
