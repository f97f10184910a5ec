package simulation

import (
	"context"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// restingMB is what a sandbox uses while it is at rest.
const restingMB = 16

// append adds a line to the file, and counts the processes that ended with that.
func (s *sandbox) append(line string, ended int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file += line + "\n"
	s.stored = ""
	s.background -= ended
}

func (s *sandbox) appendLater(args string) {
	delay, line, _ := strings.Cut(args, " ")
	seconds, _ := strconv.Atoi(delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.background++
	time.AfterFunc(time.Duration(seconds)*time.Second, func() { s.append(line, 1) })
}

func (s *sandbox) look() (file, stored string, resting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.file, s.stored, s.background == 0
}

func (s *sandbox) Resting(context.Context) (int, bool, error) {
	_, _, resting := s.look()
	return restingMB, resting, nil
}

func (s *sandbox) Save(_ context.Context, to io.Writer) error {
	file, _, _ := s.look()
	_, err := io.WriteString(to, file)
	return err
}

func (s *sandbox) Restore(_ context.Context, from io.Reader) error {
	file, err := io.ReadAll(from)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file = string(file)
	return err
}

func (s *sandbox) SaveTree(_ context.Context, changes sandboxes.Changes, to sandboxes.Objects) (sandboxes.Tree, bool, error) {
	s.backend.add(&s.backend.counts.Saves, 1)
	file, stored, resting := s.look()
	if strings.HasSuffix(file, "unsavable\n") {
		return sandboxes.Tree{}, false, sandboxes.ErrDiskFull
	}
	if stored != "" && stored == changes.Since.Listing {
		return changes.Since, resting, nil
	}
	name, content := to.Create()
	if _, err := io.WriteString(content, file); err != nil {
		return sandboxes.Tree{}, false, err
	}
	s.mu.Lock()
	if s.file == file {
		s.stored = name
	}
	s.mu.Unlock()
	return sandboxes.Tree{Listing: name}, resting, content.Close()
}

func (s *sandbox) RestoreTree(ctx context.Context, tree sandboxes.Tree, from sandboxes.Objects) error {
	return from.Read(tree.Listing, func(content io.Reader) error { return s.Restore(ctx, content) })
}
