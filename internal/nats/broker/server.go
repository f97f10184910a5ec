// Package broker runs the embedded NATS server, with an account for each tenant and a role for each stage, and
// connects to that server or another.
package broker

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/store"
)

// MaxPayload is above the limit of a request, so that a request that is too large reaches Sluice and gets a clear
// error.
const MaxPayload = 8 << 20

// noStoreLimit takes the place of JetStream's own limit, which is fixed at start and stops every write alike.
// [store.Space] keeps the disk from filling.
const noStoreLimit = 1 << 60

// Options says where the embedded server listens and keeps its data. With
// neither, it serves its own process only and nothing is written.
type Options struct {
	Config  config.Config
	Listen  string
	DataDir string
	// Tokens has the server ask the admission stage about logins that it does not know.
	Tokens bool
	Log    *slog.Logger
	// Done, if it closes, ends the wait for room on a disk that is full.
	Done <-chan struct{}
}

// A Server is the embedded NATS server.
type Server struct {
	nats      *server.Server
	passwords map[string]string
	release   func()
	stopped   sync.Once
	// disk is nil if there is no data folder.
	disk *diskGuard
	// private says that it has no listener and no data folder.
	private bool
}

// Start starts the server and returns when it takes connections.
func Start(options Options) (_ *Server, err error) {
	s := &Server{passwords: map[string]string{Owner: rand.Text(), rpc.Anonymous: rand.Text()}, release: func() {}}
	s.private = options.Listen == "" && options.DataDir == ""
	if options.DataDir != "" {
		if s.release, err = lockDir(options.DataDir); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if options.DataDir != "" {
		if s.disk, err = newDiskGuard(options.DataDir, options.Done, options.Log); err != nil {
			return nil, err
		}
		if err := s.disk.folder.Settled(func() error { return nil }); err != nil {
			return nil, err
		}
	}
	for _, role := range BuiltinRoles {
		if s.passwords[role], err = localPassword(options.DataDir, role); err != nil {
			return nil, err
		}
	}
	settings, err := s.settings(options)
	if err != nil {
		return nil, err
	}
	if s.nats, err = server.NewServer(settings); err != nil {
		return nil, err
	}
	log := &logger{log: options.Log.With("from", "nats"), fatal: make(chan error, 1), disk: s.disk}
	s.nats.SetLoggerV2(log, false, false, false)
	s.nats.Start()
	select {
	case err := <-log.fatal:
		return nil, err
	default:
	}
	if !s.nats.ReadyForConnections(time.Minute) {
		return nil, errors.New("the embedded NATS server did not start")
	}
	if s.disk == nil {
		return s, nil
	}
	if err := checkStreams(s.nats); err != nil { // A stream that is missing would be created anew.
		return nil, fmt.Errorf("opening %s: %w", options.DataDir, err)
	}
	if err := s.disk.start(s); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) settings(options Options) (*server.Options, error) {
	logins, err := configuredLogins(options.Config, s.passwords[rpc.Anonymous])
	if err != nil {
		return nil, err
	}
	for _, role := range append([]string{Owner}, BuiltinRoles...) {
		logins = append(logins, Login{Name: LoginName(role), Role: role, Password: s.passwords[role]})
	}
	all := layOut(logins, slices.Sorted(maps.Keys(options.Config.Tenants))...)
	document := map[string]any{"accounts": all, "system_account": systemAccount, "max_payload": MaxPayload}
	if options.Tokens {
		document["authorization"] = authorization()
	}
	if !options.Config.HasUsers() {
		document["no_auth_user"] = rpc.Anonymous
	}
	if tls := options.Config.NATS; tls.CertFile != "" && options.Listen != "" {
		document["tls"] = map[string]string{"cert_file": tls.CertFile, "key_file": tls.KeyFile}
	}
	text, err := marshal(document)
	settings := &server.Options{
		NoSigs: true, JetStream: true, SyncAlways: true, DontListen: options.Listen == "", DisableJetStreamBanner: true,
		JetStreamMaxStore: noStoreLimit, ServerName: store.EmbeddedName,
	}
	if err == nil {
		err = settings.ProcessConfigString(text)
	}
	if err != nil {
		return nil, fmt.Errorf("configuring NATS: %w", err)
	}
	settings.StoreDir = options.DataDir
	if options.DataDir == "" {
		// The server wants a folder even when every stream is in memory.
		if settings.StoreDir, err = os.MkdirTemp("", "sluice-nats-"); err != nil {
			return nil, err
		}
		s.release = func() { _ = os.RemoveAll(settings.StoreDir) }
	}
	if options.Listen == "" {
		return settings, nil
	}
	host, port, err := net.SplitHostPort(options.Listen)
	if err == nil {
		settings.Port, err = strconv.Atoi(port)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen %s: write it as HOST:PORT, such as 127.0.0.1:4222", options.Listen)
	}
	settings.Host = host
	if settings.Port == 0 {
		settings.Port = server.RANDOM_PORT
	}
	if !IsLoopback(host) && !options.Config.HasUsers() {
		return nil, fmt.Errorf("--listen %s would let anyone on the network run code: "+
			"listen on 127.0.0.1, or add users under `tenants` in the configuration", options.Listen)
	}
	return settings, nil
}

// IsLoopback reports whether a host is this machine and no other.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && addr.IsLoopback())
}

// URL returns where clients connect.
func (s *Server) URL() string { return s.nats.ClientURL() }

// Connect connects from within this process, as a stage, the owner, the local administrator or [rpc.Anonymous].
func (s *Server) Connect(role string, options ...nats.Option) (*nats.Conn, error) {
	name := LoginName(role)
	if role == rpc.Anonymous {
		name = role
	}
	return nats.Connect("",
		append(options, nats.InProcessServer(s.nats), nats.UserInfo(name, s.passwords[role]), nats.CustomInboxPrefix(inbox(role)))...)
}

// InProcessConn implements [nats.InProcessConnProvider].
func (s *Server) InProcessConn() (net.Conn, error) { return s.nats.InProcessConn() }

// Drain says that the process is stopping, so that the last of the disk's reserve may go to what it has to save.
func (s *Server) Drain() {
	if s.disk != nil {
		s.disk.drain()
	}
}

// WriteFailure says why the streams take no writes, and is empty if they do.
func (s *Server) WriteFailure() string {
	if s.disk == nil {
		return ""
	}
	return s.disk.report().Failure
}

// Close stops the server.
func (s *Server) Close() {
	s.stopped.Do(func() {
		if s.disk != nil {
			s.disk.close()
		}
		if s.nats != nil {
			if s.private { // A normal shutdown would pause to notify clients that are waiting for work.
				_ = s.nats.DisableJetStream()
			}
			s.nats.Shutdown()
			s.nats.WaitForShutdown()
		}
		if s.disk != nil {
			s.disk.keepRoomToStart()
		}
		s.release()
	})
}

// CredentialsDir is where a data folder keeps the logins of the stages and the local administrator.
func CredentialsDir(dataDir string) string { return filepath.Join(dataDir, "credentials") }

// logger passes on the server's warnings, and catches failed writes and the error that stops it from starting.
type logger struct {
	log   *slog.Logger
	fatal chan error
	disk  *diskGuard
}

func (l *logger) Noticef(string, ...any) {}
func (l *logger) Debugf(string, ...any)  {}
func (l *logger) Tracef(string, ...any)  {}

func (l *logger) Warnf(format string, args ...any) {
	// This warning does not apply: the passwords are random, and are in no configuration file.
	if format != "Plaintext passwords detected, use nkeys or bcrypt" {
		l.log.Warn(fmt.Sprintf(format, args...))
	}
}

func (l *logger) Errorf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.log.Error(text)
	// The log is the only place where the server tells of this as it happens.
	if l.disk != nil && strings.Contains(strings.ToLower(format), "critical write error") {
		cause := text[strings.LastIndex(text, ":")+1:] // It leaves out the path, since health checks need no login.
		l.disk.fail("a write to the data disk failed:" + cause)
	}
}

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}

// marshal writes JSON that the server's own parser reads, which knows no \u escapes.
func marshal(document any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(document)
	return text.String(), err
}
