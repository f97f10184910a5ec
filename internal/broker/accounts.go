package broker

import (
	"maps"
	"slices"
	"strconv"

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

// layOut gives each login an account that imports only the subjects of its tenant
// or role. Logins that shared one could read each other's requests and replies,
// and forge each other's events by naming them as a reply subject.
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
		// A client may send requests and nothing else, so it cannot forge an event or a reply.
		client := reach{services: []string{wire.Subject(tenant, "*")}, publish: wire.Subject(tenant, "*"), stream: wire.EventSubject(tenant, "*")}
		if !c.HasUsers() {
			all.add("TENANT_"+tenant, client, caller.Anonymous, passwords[caller.Anonymous])
		}
		for _, login := range c.Tenants[tenant].Users {
			if err := all.admit("TENANT_"+tenant, client, login); err != nil {
				return nil, err
			}
		}
	}
	all.add("ROLE_"+admin.Admin, reachOf(admin.Admin), loginName(admin.Admin), passwords[admin.Admin])
	for _, operator := range c.Operators {
		if err := all.admit("ROLE_"+operator.Role, reachOf(operator.Role), operator.Login); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// A reach is the services that a login can call, and the one stream that it can hear.
type reach struct {
	services        []string
	publish, stream string
}

func reachOf(role string) reach {
	operator := reach{services: admin.Subjects(role), publish: admin.Subject("*")}
	if role != admin.Auditor {
		operator.stream = admin.HeldSubject("*")
	}
	return operator
}

func (all accounts) admit(group string, r reach, login config.Login) error {
	password, err := login.Password()
	all.add(group, r, login.Name, password)
	return err
}

// add makes the account of one login.
func (all accounts) add(group string, r reach, login, password string) {
	name := group + "_" + strconv.Itoa(len(all))
	added := &account{Users: []user{{login, password, &permissions{Publish: subjects{[]string{r.publish}}}}}}
	all[name] = added
	source := func(subject string) map[string]string {
		return map[string]string{"account": serviceAccount, "subject": subject}
	}
	for _, subject := range r.services {
		all.export(export{Service: subject, ResponseThreshold: "168h"}, name)
		// Sharing makes the server say who sent each request.
		added.Imports = append(added.Imports, map[string]any{"service": source(subject), "share": true})
	}
	if r.stream != "" {
		all.export(export{Stream: r.stream}, name)
		added.Imports = append(added.Imports, map[string]any{"stream": source(r.stream)})
	}
}

func (all accounts) export(e export, to string) {
	service := all[serviceAccount]
	i := slices.IndexFunc(service.Exports, func(have export) bool { return have.Service == e.Service && have.Stream == e.Stream })
	if i < 0 {
		i, service.Exports = len(service.Exports), append(service.Exports, e)
	}
	service.Exports[i].Accounts = append(service.Exports[i].Accounts, to)
}
