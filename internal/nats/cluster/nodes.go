package cluster

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"text/template"

	"github.com/sluice-run/sluice/internal/nats/broker"
)

//go:embed nats.conf.tmpl
var nodeTemplate string

func (f *Folder) configureNodes() error {
	settings, err := template.New("").Parse(nodeTemplate)
	if err != nil {
		return err
	}
	for _, node := range f.Nodes {
		var routes []string
		for _, other := range f.Nodes {
			if other.Name != node.Name {
				routes = append(routes, "nats-route://"+other.address(other.RoutePort))
			}
		}
		var text bytes.Buffer
		if err := settings.Execute(&text, map[string]any{
			"Name":         node.Name,
			"Listen":       node.listener(node.Port),
			"RouteListen":  node.listener(node.RoutePort),
			"Routes":       routes,
			"MaxPayload":   broker.MaxPayload,
			"RouteAddress": node.address(node.RoutePort),
			"Monitor":      node.monitorPort(),
			"Store":        node.store(),
		}); err != nil {
			return err
		}
		key := fmt.Appendf(nil, "# This node's data cannot be read without this key.\nkey: %q\n", rand.Text()+rand.Text())
		dir := f.NodeDir(node)
		if err := errors.Join(writeFile(filepath.Join(dir, "nats.conf"), text.Bytes()),
			writeFile(filepath.Join(dir, "storage-key.conf"), key)); err != nil {
			return err
		}
	}
	return nil
}

// listener returns the address to listen on: every interface, unless the node is reached by loopback.
func (n Node) listener(port int) string {
	if broker.IsLoopback(n.Host) {
		return n.address(port)
	}
	return net.JoinHostPort("0.0.0.0", strconv.Itoa(port))
}

// store returns a node's data folder. It is the one that the files in deploy/ use, unless the nodes share a host
// on loopback.
func (n Node) store() string {
	if broker.IsLoopback(n.Host) {
		return "data"
	}
	return "/var/lib/sluice-nats"
}

// monitorPort is for a host's own probes. Nodes on loopback share a host, and get none.
func (n Node) monitorPort() int {
	if broker.IsLoopback(n.Host) || n.Port+4000 > 65535 {
		return 0
	}
	return n.Port + 4000
}

// accounts returns the nodes' accounts, and the tag by which a node shows that it has loaded them.
func (f *Folder) accounts() (text, tag string, err error) {
	text, err = broker.Accounts(f.Logins)
	return text, fmt.Sprintf("sluice-accounts:%.8x", sha256.Sum256([]byte(text))), err
}

// WriteAccounts writes every node's accounts.conf, with the permissions of this release.
func (f *Folder) WriteAccounts() error {
	accounts, tag, err := f.accounts()
	text := fmt.Appendf(nil, "# Written by `sluice cluster`, which replaces any edit.\nserver_tags: [%q]\n%s", tag, accounts)
	for _, node := range f.Nodes {
		if err == nil {
			err = writeFile(filepath.Join(f.NodeDir(node), "accounts.conf"), text)
		}
	}
	return err
}
