package userfs

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// describe says what is at a place now.
func describe(p place) (wire.Info, error) {
	stat, err := p.stat()
	if err != nil {
		return wire.Info{}, err
	}
	info := infoOf(p, &stat)
	if typeOf(&stat) != unix.S_IFLNK {
		return info, nil
	}
	target, _ := p.readlink() // It may just have gone.
	info.Target = []byte(target)
	if end, err := resolve(p.path, followLast); err == nil {
		defer end.close()
		if stat, err := end.stat(); err == nil {
			info.TargetMode = stat.Mode
		}
	}
	return info, nil
}

func infoOf(p place, stat *unix.Stat_t) wire.Info {
	return wire.Info{
		Path: []byte(p.path), Mode: stat.Mode, Size: stat.Size, Modified: stat.Mtim.Nano(),
		Owner: users.name(stat.Uid), Group: groups.name(stat.Gid), Version: versionOf(stat),
		Attributes: attributesOf(p, stat),
	}
}

func versionOf(stat *unix.Stat_t) string {
	return fmt.Sprintf("%x-%x-%x-%x", stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}

var users, groups = &accounts{file: "/etc/passwd"}, &accounts{file: "/etc/group"}

// accounts holds the names in a file of users or groups. It reads that again for an unknown id, at most once a second.
type accounts struct {
	file string

	mu     sync.Mutex
	names  map[string]string
	readAt time.Time
}

func (a *accounts) name(id uint32) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	number := strconv.FormatUint(uint64(id), 10)
	if a.names[number] == "" && time.Since(a.readAt) > time.Second {
		a.read()
	}
	if name := a.names[number]; name != "" {
		return name
	}
	return number
}

func (a *accounts) read() {
	const largest, longestName = 1 << 20, 64
	a.names, a.readAt = map[string]string{}, time.Now()
	p, err := resolve(a.file, followLast)
	if err != nil {
		return
	}
	defer p.close()
	fd, _, err := p.openContent(unix.O_RDONLY, unix.S_IFREG)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), a.file)
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, largest)) // Numbers stand in for the names that are missed.
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && len(fields[0]) <= longestName && a.names[fields[2]] == "" {
			a.names[fields[2]] = fields[0]
		}
	}
}
