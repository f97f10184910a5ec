// Package config reads Sluice's one configuration file. A secret is named by a variable or a file, and is never
// written in it.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/sandboxes/docker"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// Config is the whole file. docs/operators/configuration.md describes each field.
type Config struct {
	Access    egress.Config            `yaml:",inline"`
	Tenants   map[string]Tenant        `yaml:"tenants"`
	Operators []Operator               `yaml:"operators"`
	NATS      NATS                     `yaml:"nats"`
	HTTP      HTTP                     `yaml:"http"`
	Analysis  Analysis                 `yaml:"analysis"`
	Dispatch  Dispatch                 `yaml:"dispatch"`
	Prices    map[string]pricing.Price `yaml:"prices"`
	Sessions  Sessions                 `yaml:"sessions"`
	Retention Retention                `yaml:"retention"`
	Previews  Previews                 `yaml:"previews"`
	Tracing   Tracing                  `yaml:"tracing"`
	Metrics   Metrics                  `yaml:"metrics"`
	Signing   Signing                  `yaml:"signing"`
	// MaxBacklog bounds each tenant's unfinished executions.
	MaxBacklog int `yaml:"max_backlog"`
	// MaxUploadMB bounds what each tenant uploads in a day.
	MaxUploadMB int `yaml:"max_upload_mb"`
}

// A Tenant is a group of users who share results, events and objects.
type Tenant struct {
	Users []Login `yaml:"users"`
}

// A Login is a NATS user.
type Login struct {
	Name         string `yaml:"name"`
	PasswordEnv  string `yaml:"password_env"`
	PasswordFile string `yaml:"password_file"`
}

// An Operator is a login with a role.
type Operator struct {
	Login `yaml:",inline"`
	Role  string `yaml:"role"`
}

// NATS holds the settings of the embedded server, and of connections to another.
type NATS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	CAFile   string `yaml:"ca_file"`
	Replicas int    `yaml:"replicas"`
}

// Analysis limits each plugin. Zero means the plugin host's default.
type Analysis struct {
	Timeout  Duration `yaml:"timeout"`
	MemoryMB int      `yaml:"memory_mb"`
}

// Dispatch sets up the back ends of this worker.
type Dispatch struct {
	Name        string             `yaml:"name"`
	Region      string             `yaml:"region"`
	Backends    []string           `yaml:"backends"`
	Slots       int                `yaml:"slots"`
	MemoryMB    int                `yaml:"memory_mb"`
	Pool        Pool               `yaml:"pool"`
	Templates   string             `yaml:"templates"`
	StateDir    string             `yaml:"state_dir"`
	Agent       string             `yaml:"agent"`
	Runsc       string             `yaml:"runsc"`
	Docker      docker.Config      `yaml:"docker"`
	Firecracker firecracker.Config `yaml:"firecracker"`
	Providers   `yaml:",inline"`
	// ReservedSlots of the slots are kept for tenants that have nothing running. Nil leaves the number to Sluice.
	ReservedSlots *int `yaml:"reserved_slots"`
	// VolumeCacheMB bounds the cache of volumes. Zero turns it off, and nil leaves the number to Sluice.
	VolumeCacheMB *int     `yaml:"volume_cache_mb"`
	Drain         Duration `yaml:"drain"`
	Lease         Duration `yaml:"lease"`
	DLPWait       Duration `yaml:"dlp_wait"`
	WorkerWait    Duration `yaml:"worker_wait"`
}

// Pool sizes the warm pool of each back end. A Max of zero turns it off.
type Pool struct {
	Min       int      `yaml:"min"`
	Max       int      `yaml:"max"`
	Languages []string `yaml:"languages"`
	Template  string   `yaml:"template"`
}

// Retention says how long each kind of thing is kept.
type Retention struct {
	Requests  Duration `yaml:"requests"`
	Output    Duration `yaml:"output"`
	Audit     Duration `yaml:"audit"`
	Snapshots Duration `yaml:"snapshots"`
}

// Signing names the keys of the audit log, and those that must sign what is pushed.
type Signing struct {
	AuditKeyFile string   `yaml:"audit_key_file"`
	PolicyKeys   []string `yaml:"policy_keys"`
	PluginKeys   []string `yaml:"plugin_keys"`
}

const day = Duration(24 * time.Hour)

// Default returns the configuration of an empty file.
func Default() Config {
	host, _ := os.Hostname()
	return Config{
		Dispatch: Dispatch{
			Name:       cmp.Or(host, "sluice"),
			Slots:      max(16, 4*runtime.NumCPU()),
			Pool:       Pool{Min: 2, Max: 8},
			Drain:      Duration(time.Minute),
			Lease:      Duration(15 * time.Second),
			DLPWait:    Duration(30 * time.Second),
			WorkerWait: Duration(5 * time.Minute),
		},
		Retention:  Retention{Requests: 7 * day, Output: 7 * day, Audit: defaultAudit, Snapshots: 7 * day},
		Sessions:   Sessions{PerWorker: 128},
		Tracing:    Tracing{Sample: 1},
		MaxBacklog: 100_000, MaxUploadMB: 10 << 10,
	}
}

// Load reads a file over the defaults. An empty path means the defaults alone.
func Load(path string) (Config, error) {
	config := Default()
	if path == "" {
		return config, nil
	}
	err := decodeFile(path, &config)
	if err == nil {
		err = config.validate()
	}
	if err != nil {
		return config, fmt.Errorf("configuration %s: %w", path, err)
	}
	return config, nil
}

// DefaultDataDir is where `sluice serve` keeps its data unless told otherwise.
func DefaultDataDir() string {
	home, _ := os.UserHomeDir()
	return cmp.Or(os.Getenv("SLUICE_DATA"),
		filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "sluice", "data"))
}

// HasUsers reports whether clients must log in.
func (c Config) HasUsers() bool {
	for _, tenant := range c.Tenants {
		if len(tenant.Users) > 0 {
			return true
		}
	}
	return false
}

func oneOf(field, value string, known []string) error {
	if !slices.Contains(known, value) {
		return fmt.Errorf("%s: there is no %s: %s", field, suggest.Quote(value), suggest.Hint(value, known))
	}
	return nil
}

func (c Config) validate() error {
	faults := []error{
		c.Access.Validate(), c.Previews.validate(), c.Dispatch.validate(), c.validateLogins(), c.validateTelemetry(),
		c.HTTP.validate(), c.Retention.validate(),
	}
	for _, name := range c.Dispatch.Backends {
		faults = append(faults, oneOf("dispatch.backends", name, Backends))
	}
	for name, price := range c.Prices {
		faults = append(faults, oneOf("prices", name, request.Backends))
		if min(price.Execution, price.Second, price.CPUSecond, price.GBSecond) < 0 {
			faults = append(faults, fmt.Errorf("prices.%s: a price may not be negative", name))
		}
	}
	for _, key := range slices.Concat(c.Signing.PolicyKeys, c.Signing.PluginKeys) {
		if err := signing.CheckPublic(key); err != nil {
			faults = append(faults, fmt.Errorf("signing: %s is %w", suggest.Quote(key), err))
		}
	}
	for field, value := range map[string]int{
		"dispatch.slots":      c.Dispatch.Slots,
		"sessions.per_worker": c.Sessions.PerWorker,
		"max_backlog":         c.MaxBacklog,
		"max_upload_mb":       c.MaxUploadMB,
	} {
		if value < 1 {
			faults = append(faults, fmt.Errorf("%s is %d, and must be at least 1", field, value))
		}
	}
	if c.Dispatch.MemoryMB < 0 {
		faults = append(faults, fmt.Errorf("dispatch.memory_mb is %d: leave it out to use the host's memory", c.Dispatch.MemoryMB))
	}
	if reserved := c.Dispatch.ReservedSlots; reserved != nil && (*reserved < 0 || *reserved >= c.Dispatch.Slots) {
		faults = append(faults, fmt.Errorf("dispatch.reserved_slots is %d, and must be from 0 to %d, which is one less than dispatch.slots",
			*reserved, c.Dispatch.Slots-1))
	}
	if c.Dispatch.Lease < Duration(time.Second) {
		faults = append(faults, errors.New("dispatch.lease must be at least 1s, or live runs would be taken for lost"))
	}
	if c.NATS.Replicas < 0 || c.NATS.Replicas > 5 {
		faults = append(faults, fmt.Errorf("nats.replicas is %d, and must be from 1 to 5", c.NATS.Replicas))
	}
	if (c.NATS.CertFile == "") != (c.NATS.KeyFile == "") {
		faults = append(faults, errors.New("nats: cert_file and key_file go together"))
	}
	return errors.Join(faults...)
}

func (c Config) validateLogins() error {
	var faults []error
	seen := map[string]bool{}
	check := func(field string, login Login) {
		switch person, _, _ := strings.Cut(login.Name, "+"); {
		case person == "" || person == "anonymous" || strings.HasPrefix(login.Name, "sluice-") || strings.ContainsAny(login.Name, ": \t\n"):
			faults = append(faults,
				fmt.Errorf(`%s: %q cannot be a name: it may not be empty or "anonymous", begin with "sluice-", or hold a space or colon`,
					field, login.Name))
		case seen[login.Name]:
			faults = append(faults,
				fmt.Errorf(`%s: the name %s is taken; a person's second login is written "%[2]s+something"`, field, login.Name))
		case (login.PasswordEnv == "") == (login.PasswordFile == ""):
			faults = append(faults, fmt.Errorf("%s: %s needs one of password_env and password_file", field, login.Name))
		}
		seen[login.Name] = true
	}
	for name, tenant := range c.Tenants {
		faults = append(faults, request.CheckName("tenants: a name", name))
		for _, login := range tenant.Users {
			check("tenants."+name+".users", login)
		}
	}
	for _, operator := range c.Operators {
		check("operators", operator.Login)
		faults = append(faults, oneOf("operators: role", operator.Role, adminapi.Roles))
	}
	return errors.Join(faults...)
}
