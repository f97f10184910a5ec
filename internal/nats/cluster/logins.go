package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/suggest"
)

// A login's name is also used as a file name.
var loginPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@+-]{0,127}$`)

// LoginFile returns where the name and password of a login were written.
func (f *Folder) LoginFile(login broker.Login) string {
	if builtin(login) {
		return filepath.Join(broker.CredentialsDir(f.dir), login.Role+".login")
	}
	return f.path("users", login.Name+".login")
}

// Add admits a tenant's user or an operator, under a new password.
func (f *Folder) Add(login broker.Login) error {
	if err := f.admit(login); err != nil {
		return err
	}
	return f.save()
}

// checkLogin checks a client or an operator. Any other role would be put in the stages' account.
func checkLogin(login broker.Login) error {
	if login.Role == "" || login.Tenant != "" {
		if err := request.CheckName("a tenant's name", login.Tenant); err != nil {
			return err
		}
	} else if !slices.Contains(adminapi.Roles, login.Role) {
		return fmt.Errorf("there is no role %s: %s", suggest.Quote(login.Role), suggest.Hint(login.Role, adminapi.Roles))
	}
	person, _, _ := strings.Cut(login.Name, "+")
	if !loginPattern.MatchString(login.Name) || person == rpc.Anonymous || strings.HasPrefix(login.Name, "sluice-") {
		return fmt.Errorf(
			`%s cannot be a login's name: use up to 128 letters, digits and "_.@+-", and neither "anonymous" nor "sluice-" at the start`,
			suggest.Quote(login.Name))
	}
	return nil
}

func (f *Folder) admit(login broker.Login) error {
	if err := checkLogin(login); err != nil {
		return err
	}
	if slices.ContainsFunc(f.Logins, func(have broker.Login) bool { return strings.EqualFold(have.Name, login.Name) }) {
		return fmt.Errorf(`the name %s is taken; a person's second login is written "%[1]s+something"`, login.Name)
	}
	if err := f.issue(&login); err != nil {
		return err
	}
	f.Logins = append(f.Logins, login)
	return nil
}

// issue writes a new password to the login's file, and keeps its hash. The lowest cost
// will do, since 130 random bits cannot be guessed, and it keeps a reload quick.
func (f *Folder) issue(login *broker.Login) error {
	password := rand.Text()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		return err
	}
	login.Password = string(hash)
	return writeFile(f.LoginFile(*login), []byte(login.Name+":"+password+"\n"))
}

func (f *Folder) find(name string) (*broker.Login, error) {
	var names []string
	for i, login := range f.Logins {
		names = append(names, login.Name)
		if login.Name == name {
			return &f.Logins[i], nil
		}
	}
	return nil, fmt.Errorf("there is no login %s: %s", suggest.Quote(name), suggest.Hint(name, names))
}

// Rotate gives a login a new password.
func (f *Folder) Rotate(name string) (broker.Login, error) {
	login, err := f.find(name)
	if err == nil {
		err = f.issue(login)
	}
	if err != nil {
		return broker.Login{}, err
	}
	return *login, f.save()
}

// Revoke removes one login.
func (f *Folder) Revoke(name string) ([]broker.Login, error) {
	login, err := f.find(name)
	if err != nil {
		return nil, err
	}
	if builtin(*login) {
		return nil, fmt.Errorf("%s is built in: `sluice cluster rotate` replaces its password", name)
	}
	return f.remove([]broker.Login{*login})
}

// RevokeTenant removes every login of a tenant.
func (f *Folder) RevokeTenant(tenant string) ([]broker.Login, error) {
	var revoked []broker.Login
	var tenants []string
	for _, login := range f.Logins {
		if login.Tenant != "" && login.Tenant == tenant {
			revoked = append(revoked, login)
		} else if login.Tenant != "" && !slices.Contains(tenants, login.Tenant) {
			tenants = append(tenants, login.Tenant)
		}
	}
	if len(revoked) == 0 {
		return nil, fmt.Errorf("the tenant %s has no login: %s", suggest.Quote(tenant), suggest.Hint(tenant, tenants))
	}
	return f.remove(revoked)
}

func (f *Folder) remove(revoked []broker.Login) ([]broker.Login, error) {
	f.Logins = slices.DeleteFunc(f.Logins, func(login broker.Login) bool { return slices.Contains(revoked, login) })
	faults := []error{f.save()}
	for _, login := range revoked {
		if err := os.Remove(f.LoginFile(login)); !errors.Is(err, fs.ErrNotExist) {
			faults = append(faults, err)
		}
	}
	return revoked, errors.Join(faults...)
}
