package request

import (
	"fmt"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// login checks the name of the programs' user.
func login(r *sluicev1.Request) error {
	switch {
	case r.Login == "root":
		return fmt.Errorf("login cannot be %q: ask for `root`, and use sudo", r.Login)
	case r.Login != "" && !sandboxes.ValidLogin(r.Login):
		return fmt.Errorf(`login is %.40q, and must be 1 to 32 lower-case letters, digits, "_" and "-", and start with a letter or "_"`, r.Login)
	}
	return nil
}
