package broker

import (
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/admin"
	"github.com/sluice-run/sluice/internal/caller"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/proto/wire"
)

// The types below are the part of the NATS server's configuration that Sluice sets.

type account struct {
	JetStream bool     `json:"jetstream,omitempty"`
	Users     []user   `json:"users"`
	Exports   []export `json:"exports,omitempty"`
	Imports   []any    `json:"imports,omitempty"`
}

type user struct {
	User        string       `json:"user"`
	Password    string       `json:"password"`
	Permissions *permissions `json:"permissions,omitempty"`
}

type permissions struct {
	Publish   subjects  `json:"publish"`
	Subscribe *subjects `json:"subscribe,omitempty"`
}

type subjects struct {
	Allow []string `json:"allow"`
}

type export struct {
	Service  string   `json:"service,omitempty"`
	Stream   string   `json:"stream,omitempty"`
	Accounts []string `json:"accounts"`
	// ResponseThreshold outlasts any run. By default a reply is dropped after two minutes.
	ResponseThreshold string `json:"response_threshold,omitempty"`
}

const (
	serviceAccount = "SLUICE"
	// DefaultTenant is the tenant of a client that does not log in.
	DefaultTenant = "default"
)

type accounts map[string]*account

// layOut gives each tenant and each operator's role an account that imports only
// its own subjects. In a shared account they could read each other's replies.
func layOut(c config.Config, passwords map[string]string) (accounts, error) {
	all := accounts{serviceAccount: {JetStream: true}}
	for _, stage := range Stages {
		all[serviceAccount].Users = append(all[serviceAccount].Users, user{loginName(stage), passwords[stage], permissionsOf(stage)})
	}
	all[serviceAccount].Users = append(all[serviceAccount].Users, user{loginName(Owner), passwords[Owner], nil})

	tenants := slices.Sorted(maps.Keys(c.Tenants))
	if !c.HasUsers() {
		// A client that does not log in can be in one account only.
		if len(tenants) != 1 {
			tenants = []string{DefaultTenant}
		}
	}
	for _, tenant := range tenants {
		own := all.add("TENANT_"+tenant, []string{wire.Subject(tenant, "*")}, wire.EventSubject(tenant, "*"))
		// A client may send requests and nothing else, so it cannot forge an event or a reply.
		rights := &permissions{Publish: subjects{[]string{wire.Subject(tenant, "*")}}}
		if !c.HasUsers() {
			own.Users = append(own.Users, user{caller.Anonymous, passwords[caller.Anonymous], rights})
		}
		for _, login := range c.Tenants[tenant].Users {
			if err := own.admit(login, rights); err != nil {
				return nil, err
			}
		}
	}
	for _, role := range admin.Roles {
		announcements := admin.HeldSubject("*")
		if role == admin.Auditor {
			announcements = ""
		}
		own := all.add("ROLE_"+role, admin.Subjects(role), announcements)
		rights := &permissions{Publish: subjects{[]string{admin.Subject("*")}}}
		if role == admin.Admin {
			own.Users = append(own.Users, user{loginName(role), passwords[role], rights})
		}
		for _, operator := range c.Operators {
			if operator.Role != role {
				continue
			}
			if err := own.admit(operator.Login, rights); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// add makes an account that can call some services and hear one stream.
func (all accounts) add(name string, services []string, stream string) *account {
	added := &account{Users: []user{}}
	all[name] = added
	source := func(subject string) map[string]string {
		return map[string]string{"account": serviceAccount, "subject": subject}
	}
	for _, subject := range services {
		all.export(export{Service: subject, ResponseThreshold: "168h"}, name)
		// Sharing makes the server say who sent each request.
		added.Imports = append(added.Imports, map[string]any{"service": source(subject), "share": true})
	}
	if stream != "" {
		all.export(export{Stream: stream}, name)
		added.Imports = append(added.Imports, map[string]any{"stream": source(stream)})
	}
	return added
}

func (all accounts) export(e export, to string) {
	service := all[serviceAccount]
	i := slices.IndexFunc(service.Exports, func(have export) bool { return have.Service == e.Service && have.Stream == e.Stream })
	if i < 0 {
		i, service.Exports = len(service.Exports), append(service.Exports, e)
	}
	service.Exports[i].Accounts = append(service.Exports[i].Accounts, to)
}

func (a *account) admit(login config.Login, rights *permissions) error {
	password, err := login.Password()
	a.Users = append(a.Users, user{login.Name, password, rights})
	return err
}
