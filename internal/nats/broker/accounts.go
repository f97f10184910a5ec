package broker

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/proto/wire"
)

// A Login is one user of a NATS server: a tenant's client, or the holder of a role.
type Login struct {
	Name   string `json:"name"`
	Tenant string `json:"tenant,omitempty"`
	Role   string `json:"role,omitempty"`
	// Password may be a bcrypt hash.
	Password string `json:"password"`
}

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
	ResponseType      string `json:"response_type,omitempty"`
}

const (
	serviceAccount = scrub.Account
	systemAccount  = "SYSTEM"
	// DefaultTenant is the tenant of a client that does not log in.
	DefaultTenant = "default"
)

type accounts map[string]*account

// Accounts returns the part of a NATS server's configuration that admits the logins.
func Accounts(logins []Login) (string, error) {
	tokens, err := marshal(authorization())
	if err != nil {
		return "", err
	}
	text, err := marshal(layOut(logins))
	return "system_account: " + systemAccount + "\nauthorization: " + tokens + "accounts: " + text, err
}

// layOut builds the accounts. It gives each client and operator an account that imports only the subjects of its
// tenant or role. Logins that shared one could read each other's requests and replies, and forge each other's
// events by naming them as a reply subject. The tenants are further ones, which need have no login.
func layOut(logins []Login, tenants ...string) accounts {
	all := accounts{serviceAccount: {JetStream: true}, systemAccount: {}}
	// Every node answers this with how much JetStream may store on it, and does.
	all.fromSystem(export{Service: "$SYS.REQ.SERVER.PING.JSZ", ResponseType: "Stream", ResponseThreshold: "2s"}, store.NodesSubject)
	// The node that a request names answers this with how far back its Raft logs reach.
	all.fromSystem(export{Service: "$SYS.REQ.SERVER.PING.RAFTZ"}, scrub.RaftSubject)
	all.fromSystem(export{Stream: FailedLoginSubject}, "")
	for _, login := range logins {
		switch own := serviceAccount; {
		case login.Tenant != "":
			all.add("TENANT_"+login.Tenant, reachOfTenant(login.Tenant), login)
			tenants = append(tenants, login.Tenant)
		case slices.Contains(adminapi.Roles, login.Role):
			all.add("ROLE_"+login.Role, reachOf(login.Role), login)
		default:
			if login.Role == System {
				own = systemAccount
			}
			all[own].Users = append(all[own].Users, user{login.Name, login.Password, permissionsOf(login.Role)})
		}
	}
	all.admitTokens(tenants)
	return all
}

// fromSystem gives Sluice's account a service of the system account under the subject to, or a stream under its own.
func (all accounts) fromSystem(e export, to string) {
	e.Accounts = []string{serviceAccount}
	source := map[string]string{"account": systemAccount, "subject": cmp.Or(e.Service, e.Stream)}
	imported := map[string]any{"stream": source}
	if e.Service != "" {
		imported = map[string]any{"service": source, "to": to}
	}
	all[systemAccount].Exports = append(all[systemAccount].Exports, e)
	all[serviceAccount].Imports = append(all[serviceAccount].Imports, imported)
}

// configuredLogins lists the clients and operators of the embedded server.
func configuredLogins(c config.Config, anonymousPassword string) (logins []Login, err error) {
	tenants := slices.Sorted(maps.Keys(c.Tenants))
	if !c.HasUsers() {
		logins = append(logins, Login{Name: rpc.Anonymous, Tenant: OpenTenant(c), Password: anonymousPassword})
	}
	admit := func(login config.Login, tenant, role string) {
		if err == nil {
			var password string
			password, err = login.Password()
			logins = append(logins, Login{login.Name, tenant, role, password})
		}
	}
	for _, tenant := range tenants {
		for _, login := range c.Tenants[tenant].Users {
			admit(login, tenant, "")
		}
	}
	for _, operator := range c.Operators {
		admit(operator.Login, "", operator.Role)
	}
	return logins, err
}

// A reach has the subjects on which a login sends requests, those on which they arrive, and the one stream that
// it can hear.
type reach struct {
	publish, service, stream string
	// files is a second subject for requests, the same at both ends, or is empty.
	files string
}

// reachOfTenant lets a client send requests and nothing else, so it cannot forge an event or a reply.
func reachOfTenant(tenant string) reach {
	requests := wire.Subject(tenant, "*")
	return reach{requests, requests, wire.EventSubject(tenant, "*"), wire.FileSubject(tenant, "*")}
}

func reachOf(role string) reach {
	operator := reach{publish: adminapi.Subject("*"), service: adminapi.Subject("*")}
	if role != adminapi.Admin {
		operator.service = adminapi.RoleSubject(role, "*")
	}
	if role != adminapi.Auditor {
		operator.stream = adminapi.HeldSubject("*")
	}
	return operator
}

// add makes the account of one login. Its name depends on no other login, so a
// reload that adds or removes one leaves the others' connections alone.
func (all accounts) add(group string, r reach, login Login) {
	name := fmt.Sprintf("%s_%.16x", group, sha256.Sum256([]byte(login.Name)))
	allowed := slices.DeleteFunc([]string{r.publish, r.files}, func(subject string) bool { return subject == "" })
	all.open(name, r, []user{{login.Name, login.Password, &permissions{Publish: subjects{allowed}}}})
}

// open makes an account that imports what a reach names.
func (all accounts) open(name string, r reach, users []user) {
	added := &account{Users: users}
	all[name] = added
	source := func(subject string) map[string]string {
		return map[string]string{"account": serviceAccount, "subject": subject}
	}
	serve := func(service, publish string) {
		all.export(export{Service: service, ResponseThreshold: "168h"}, name)
		// With the share option, the server adds a header that says who sent each request.
		added.Imports = append(added.Imports, map[string]any{"service": source(service), "to": publish, "share": true})
	}
	serve(r.service, r.publish)
	if r.files != "" {
		serve(r.files, r.files)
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
