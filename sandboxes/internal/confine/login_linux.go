package confine

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// nameUser gives the programs' user and group the name that was asked for.
func (l *layout) nameUser() error {
	return errors.Join(
		l.replaceAccount("/etc/passwd", wire.UserID, fmt.Sprintf("%d::%s:/bin/bash", wire.GroupID, wire.Home(l.Login))),
		l.replaceAccount("/etc/group", wire.GroupID, ""),
	)
}

// replaceAccount rewrites a list of users or groups, in which rest follows the id.
func (l *layout) replaceAccount(file string, id int, rest string) error {
	// Until the new root is entered, a link could lead out of it.
	for _, name := range []string{"/etc", file} {
		if info, err := os.Lstat(viewDir + name); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			return fmt.Errorf("the template's %s is missing, or is a link", name)
		}
	}
	old, err := os.ReadFile(viewDir + file)
	if err != nil {
		return err
	}
	var list []byte
	for line := range strings.Lines(string(old)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] != l.Login && fields[2] != strconv.Itoa(id) {
			list = fmt.Appendln(list, strings.TrimSuffix(line, "\n"))
		}
	}
	list = fmt.Appendf(list, "%s:x:%d:%s\n", l.Login, id, rest)
	if l.Sudo {
		l.made = append(l.made, file)
		return os.WriteFile(viewDir+file, list, 0o644)
	}
	copied := diskDir + "/" + strings.TrimPrefix(file, "/etc/")
	return errors.Join(os.WriteFile(copied, list, 0o444), bind(copied, viewDir+file), readOnly(viewDir+file))
}
