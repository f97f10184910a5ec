package broker

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/textfile"
)

// lockDir creates a data folder and keeps a second server out of it.
func lockDir(dir string) (release func(), err error) {
	if err := os.MkdirAll(CredentialsDir(dir), 0o700); err != nil {
		return nil, fmt.Errorf("the data folder: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("the data folder: %w", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf(
			"another `sluice serve` is using %s: give this one its own --data, or join that one with --server", dir), file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// localPassword returns a role's password from the data folder, making it at first use.
func localPassword(dataDir, role string) (string, error) {
	if dataDir == "" {
		return rand.Text(), nil
	}
	path := filepath.Join(CredentialsDir(dataDir), role+".login")
	_, password, err := readLogin(path)
	if errors.Is(err, fs.ErrNotExist) {
		password = rand.Text()
		if err = os.WriteFile(path+".new", []byte(LoginName(role)+":"+password+"\n"), 0o600); err == nil {
			err = os.Rename(path+".new", path)
		}
	}
	return password, err
}

func readLogin(path string) (name, password string, err error) {
	text, err := textfile.Read(path)
	name, password, ok := strings.Cut(strings.TrimSpace(string(text)), ":")
	if err == nil && (!ok || strings.Contains(password, "\n")) {
		err = fmt.Errorf("%s must hold one line, NAME:PASSWORD, or be a NATS .creds file", path)
	}
	return name, password, err
}

// A Remote is a NATS server of another process.
type Remote struct {
	// URL may list several servers, and may hold a name and password.
	URL string
	// Credentials is a login file or a NATS .creds file, or a folder that has one
	// for each role, named after it.
	Credentials string
	// DataDir, if set, supplies the credentials for a server on this machine.
	DataDir string
	CAFile  string
	// Key, if set, is the API key with which a client logs in when it has no other login.
	Key string
	// InProcess, if set, takes the place of the network. Only tests set it.
	InProcess nats.InProcessConnProvider
}

// Connect connects as a role. If there are no credentials for the role, it connects without a login.
func (r Remote) Connect(role string, options ...nats.Option) (*nats.Conn, error) {
	login, err := r.login(role)
	if err != nil {
		return nil, err
	}
	if login != nil {
		options = append(options, login)
	}
	if r.InProcess != nil {
		options = append(options, nats.InProcessServer(r.InProcess))
	}
	if r.CAFile != "" {
		options = append(options, nats.RootCAs(r.CAFile))
	}
	if slices.Contains(BuiltinRoles, role) {
		options = append(options, nats.CustomInboxPrefix(inbox(role)))
	}
	conn, err := nats.Connect(r.URL, append(options, nats.Timeout(5*time.Second))...)
	switch {
	case errors.Is(err, nats.ErrAuthorization) && r.usesKey():
		return nil, fmt.Errorf("%s refused the API key: it is wrong, has expired or was revoked", r)
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("%s refused the login: give --credentials FILE, or nats://NAME:PASSWORD@HOST", r)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return nil, fmt.Errorf("%s has a certificate of an unknown authority: give --ca FILE: %w", r, err)
	case err != nil && !Unreachable(err):
		return nil, fmt.Errorf("connecting to %s: %w", r, err)
	case err != nil:
		return nil, fmt.Errorf("cannot reach %s (is `sluice serve` running?): %w", r, err)
	}
	return conn, nil
}

// Unreachable reports whether connecting failed only because no server answered.
func Unreachable(err error) bool {
	return errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) ||
		errors.Is(err, os.ErrDeadlineExceeded) || errors.As(err, new(*net.OpError))
}

// Host returns the host and port of the first server.
func (r Remote) Host() string { return r.first().Host }

// Loopback reports whether the first server is on this machine.
func (r Remote) Loopback() bool { return IsLoopback(r.first().Hostname()) }

func (r Remote) first() *url.URL {
	first, _, _ := strings.Cut(r.URL, ",")
	if !strings.Contains(first, "://") {
		first = "nats://" + first
	}
	if parsed, err := url.Parse(first); err == nil {
		return parsed
	}
	return new(url.URL)
}

// String names the server without its password.
func (r Remote) String() string { return "the NATS server at " + r.first().Host }

func (r Remote) usesKey() bool { return r.Key != "" && r.Credentials == "" && r.first().User == nil }

func (r Remote) login(role string) (nats.Option, error) {
	if r.usesKey() {
		return sluice.APIKey(r.Key), nil
	}
	path := r.Credentials
	server := r.first()
	if path == "" && r.DataDir != "" && server.User == nil && IsLoopback(server.Hostname()) && !strings.Contains(r.URL, ",") {
		path = CredentialsDir(r.DataDir)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil && r.Credentials == "":
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("--credentials: %w", err)
	case info.IsDir():
		path = filepath.Join(path, role)
		if _, err := os.Stat(path + ".creds"); err == nil {
			path += ".creds"
		} else {
			path += ".login"
		}
	}
	if strings.HasSuffix(path, ".creds") {
		return nats.UserCredentials(path), nil
	}
	name, password, err := readLogin(path)
	return nats.UserInfo(name, password), err
}
