package sudo

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// An account is a user, with the groups that a command of that user gets.
type account struct {
	name, home, shell string
	user, group       uint32
	groups            []uint32
}

// A table is a list of users or groups: a name, a password, an id and so on.
type table [][]string

func readTable(file string, columns int) (rows table) {
	text, _ := os.ReadFile(file) // An image need not have one.
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(row) >= columns {
			rows = append(rows, row)
		}
	}
	return rows
}

// find looks up a name, or an id that follows "#". An id needs no row.
func (t table) find(name string) (id uint32, row []string, ok bool) {
	number, isID := strings.CutPrefix(name, "#")
	if i := slices.IndexFunc(t, func(row []string) bool { return row[0] == name || isID && row[2] == number }); i >= 0 {
		row, number = t[i], t[i][2]
	} else if !isID {
		return 0, nil, false
	}
	parsed, err := strconv.ParseUint(number, 10, 31)
	return uint32(parsed), row, err == nil
}

// lookUp finds the account of a user, with another primary group if one is named.
func lookUp(user, group string) (account, error) {
	users := append(readTable("/etc/passwd", 7), []string{"root", "x", "0", "0", "", "/root", "/bin/sh"})
	groups := append(readTable("/etc/group", 4), []string{"root", "x", "0", ""})
	id, row, ok := users.find(user)
	if !ok {
		return account{}, fmt.Errorf("unknown user %s", user)
	}
	a := account{name: user, home: "/", shell: "/bin/sh", user: id, group: id}
	if row != nil {
		a.name, a.home, a.shell = row[0], cmp.Or(row[5], a.home), cmp.Or(row[6], a.shell)
		a.group, _, _ = groups.find("#" + row[3])
	}
	a.groups = []uint32{a.group}
	for _, row := range groups {
		if id, _, ok := groups.find(row[0]); ok && slices.Contains(strings.Split(row[3], ","), a.name) {
			a.groups = append(a.groups, id)
		}
	}
	if group != "" {
		if a.group, _, ok = groups.find(group); !ok {
			return account{}, fmt.Errorf("unknown group %s", group)
		}
	}
	return a, nil
}
