package broker

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
)

type right struct{ send, hear []string }

// allRights joins the tables of rights_test.go, by subject.
func allRights(t *testing.T) map[string]right {
	all := map[string]right{}
	add := func(subject, send, hear string) { all[subject] = right{strings.Fields(send), strings.Fields(hear)} }
	for _, r := range subjectRights {
		add(r.subject, r.send, r.hear)
	}
	for subject, send := range queueRights {
		for _, backend := range request.Backends {
			add(strings.Replace(subject, "BACKEND", backend, 1), send, "")
		}
	}
	for _, stream := range store.Streams() {
		r, listed := streamRights[stream.Name]
		if !listed {
			t.Errorf("streamRights does not list %s", stream.Name)
		}
		for subject, send := range apiRights(r.info, r.read, r.follow, r.take) {
			add(strings.Replace(subject, "NAME", stream.Name, 1), send, "")
		}
		for _, pattern := range stream.Subjects {
			if !covers(all, pattern) {
				t.Errorf("subjectRights has nothing under %s", pattern)
			}
		}
	}
	return all
}

func covers(rights map[string]right, pattern string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(rights)), func(subject string) bool {
		return server.SubjectsCollide(subject, pattern)
	})
}

// A member is one login, connected.
type member struct {
	*nats.Conn
	name string
}

// The server has no streams and no stages, so a message that gets through does nothing.
// The owner, who may do anything in Sluice's account, sees what arrives there.
func TestEveryRoleAgainstEverySubject(t *testing.T) {
	t.Setenv("PASSWORD", "a password")
	login := func(name string) config.Login { return config.Login{Name: name, PasswordEnv: "PASSWORD"} }
	settings := config.Config{
		Tenants: map[string]config.Tenant{
			"acme":   {Users: []config.Login{login("ada"), login("bob")}},
			"globex": {Users: []config.Login{login("gus")}},
		},
	}
	for _, role := range adminapi.Roles {
		settings.Operators = append(settings.Operators, config.Operator{Login: login(role), Role: role})
	}
	s, err := Start(Options{Config: settings, Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer s.Close()
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	connect := func(name string) member {
		user := nats.UserInfo(name, "a password")
		if name != adminapi.Admin && s.passwords[name] != "" {
			user = nats.UserInfo(LoginName(name), s.passwords[name])
		}
		conn, err := nats.Connect("", nats.InProcessServer(s.nats), user, quiet, nats.Timeout(time.Minute))
		check(t, err)
		t.Cleanup(conn.Close)
		return member{conn, name}
	}
	rights := allRights(t)
	subjects := slices.Sorted(maps.Keys(rights))
	names := slices.Concat([]string{"ada", "bob", "gus"}, adminapi.Roles,
		slices.DeleteFunc(slices.Clone(BuiltinRoles), func(role string) bool { return role == adminapi.Admin }))

	for _, name := range names {
		var others []member
		for _, other := range names {
			if other != name {
				others = append(others, connect(other))
			}
		}
		me := connect(name)
		arrived := exchange(t, me, subjects, append(others, connect(Owner)))
		for _, subject := range subjects {
			may := slices.Contains(rights[subject].send, name)
			if arrived[Owner][subject] != may {
				t.Errorf("%s sends to %s: %v, and should be %v", name, subject, !may, may)
			}
			for _, other := range others {
				if arrived[other.name][subject] && (!may || !slices.Contains(rights[subject].hear, other.name)) {
					t.Errorf("%s overhears %s on %s", other.name, name, subject)
				}
			}
		}
		for subject, allowed := range systemRights {
			me := connect(name)
			check(t, me.Publish(subject, nil))
			check(t, me.FlushTimeout(time.Minute))
			if may := allowed && name == System; (me.LastError() == nil) != may {
				t.Errorf("%s sends to %s: %v, and should be %v", name, subject, !may, may)
			}
			me.Close()
		}
	}

	var everyone []member
	for _, name := range names {
		everyone = append(everyone, connect(name))
	}
	for name, heard := range exchange(t, connect(Owner), subjects, everyone) {
		for _, subject := range subjects {
			if may := slices.Contains(rights[subject].hear, name); heard[subject] != may {
				t.Errorf("%s hears %s: %v, and should be %v", name, subject, !may, may)
			}
		}
	}
}

// exchange has one member send to every subject while the others listen in every way, and returns what each heard.
func exchange(t *testing.T, sender member, subjects []string, listeners []member) map[string]map[string]bool {
	inboxes := map[string]chan *nats.Msg{}
	for _, listener := range listeners {
		inboxes[listener.name] = make(chan *nats.Msg, 16*len(subjects))
		for _, subject := range append([]string{">", "*.>", "sluice.>"}, subjects...) {
			_, err := listener.ChanSubscribe(subject, inboxes[listener.name])
			check(t, err)
		}
		check(t, listener.FlushTimeout(time.Minute))
	}
	for _, subject := range subjects {
		check(t, sender.Publish(subject, []byte("probe")))
	}
	check(t, sender.FlushTimeout(time.Minute))
	heard := map[string]map[string]bool{}
	for _, listener := range listeners {
		check(t, listener.FlushTimeout(time.Minute)) // All that was sent to it comes before the answer.
		listener.Close()
		for heard[listener.name] = map[string]bool{}; len(inboxes[listener.name]) > 0; {
			if msg := <-inboxes[listener.name]; string(msg.Data) == "probe" {
				heard[listener.name][msg.Subject] = true
			}
		}
	}
	return heard
}

// Without this, a right to a new subject could be granted and never tried.
func TestEveryRightIsListed(t *testing.T) {
	rights := allRights(t)
	for subject := range systemRights {
		rights[subject] = right{}
	}
	for _, role := range BuiltinRoles {
		granted := permissionsOf(role)
		patterns := slices.Concat(granted.Publish.Allow, granted.Subscribe.Allow)
		if role == adminapi.Admin {
			patterns = nil
			for _, operator := range adminapi.Roles {
				patterns = append(patterns, reachOf(operator).service)
			}
		}
		for _, pattern := range patterns {
			if pattern != inbox(System)+".>" && !covers(rights, pattern) {
				t.Errorf("%s has a right to %s, and rights_test.go has nothing under it", role, pattern)
			}
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
