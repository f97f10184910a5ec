package confine

import (
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Changes is what differs between a writable root and its template.
type Changes struct {
	// Dir is an open folder that holds each changed file at its own path. As in an overlay's upper folder, a
	// character device stands for something that has been removed.
	Dir int
	// left lists the paths that are no part of it.
	left []string
	// made holds what the set-up put there, by folder and name.
	made map[string]map[string]unix.Stat_t
}

func (c *Changes) remember(made []string) {
	c.made = map[string]map[string]unix.Stat_t{}
	for _, name := range made {
		var stat unix.Stat_t
		if unix.Fstatat(c.Dir, strings.TrimPrefix(name, "/"), &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue // It is behind a link, and will count as a change.
		}
		dir := path.Dir(name)
		if c.made[dir] == nil {
			c.made[dir] = map[string]unix.Stat_t{}
		}
		c.made[dir][path.Base(name)] = stat
	}
}

// Excludes reports whether an absolute path is one that is never part of the changes.
func (c *Changes) Excludes(name string) bool { return slices.Contains(c.left, name) }

// Untouched reports whether an entry of a folder is a file or link that is as the set-up made it.
func (c *Changes) Untouched(dir, name string, now *unix.Stat_t) bool {
	was, ok := c.made[dir][name]
	return ok && now.Mode&unix.S_IFMT != unix.S_IFDIR && now.Ino == was.Ino && now.Ctim == was.Ctim && now.Size == was.Size &&
		now.Mode == was.Mode && now.Uid == was.Uid && now.Gid == was.Gid
}

// Made returns, in order, the names that the set-up put in a folder. Nothing marks the removal of one.
func (c *Changes) Made(dir string) []string { return slices.Sorted(maps.Keys(c.made[dir])) }

// Opaque reports whether an open folder of the changes hides all that the template has at its path.
func (*Changes) Opaque(fd int) bool {
	value := make([]byte, 1)
	return slices.ContainsFunc([]string{"trusted.overlay.opaque", "user.overlay.opaque"}, func(attribute string) bool {
		n, err := unix.Fgetxattr(fd, attribute, value)
		return err == nil && n == 1 && value[0] == 'y'
	})
}
