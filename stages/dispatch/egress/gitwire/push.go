package gitwire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

const (
	// MaxUpdates bounds the refs of one push.
	MaxUpdates = 256
	// maxCommandBytes also has room for the roots of a shallow clone.
	maxCommandBytes = 1 << 20
	// maxReportLine keeps a reason within a packet, and readable.
	maxReportLine = 1000
)

// forwarded are the capabilities of a push that reach the host. They are all
// fixed words, so they carry nothing of the program's.
var forwarded = []string{
	"report-status", "report-status-v2", "side-band-64k", "quiet", "atomic", "object-format=sha1", "object-format=sha256",
}

// An Update is one command of a push.
type Update struct {
	Ref      string
	Old, New gitpack.ID
}

// A Push is what comes before the pack in a request to git-receive-pack. Git
// probes with one that has no updates.
type Push struct {
	Updates      []Update
	Format       gitpack.Format
	capabilities []string
}

// ReadPush reads up to the pack, and no further.
func ReadPush(r io.Reader) (*Push, error) {
	lines, err := readLines(r, maxCommandBytes)
	if err != nil {
		return nil, err
	}
	// The host has the history behind a shallow clone, so it need not hear of it.
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "shallow ") })
	if len(lines) > MaxUpdates {
		return nil, fmt.Errorf("a push may update at most %d refs", MaxUpdates)
	}
	p := &Push{Format: gitpack.SHA1}
	for i, line := range lines {
		if i == 0 {
			var list string
			line, list, _ = strings.Cut(line, "\x00")
			asked := strings.Fields(list)
			p.capabilities = slices.DeleteFunc(slices.Clone(forwarded), func(c string) bool { return !slices.Contains(asked, c) })
			if p.has("object-format=sha256") {
				p.Format = gitpack.SHA256
				p.capabilities = slices.DeleteFunc(p.capabilities, func(c string) bool { return c == "object-format=sha1" })
			}
		}
		update, err := parseUpdate(line, p.Format)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(p.Updates, func(u Update) bool { return u.Ref == update.Ref }) {
			return nil, errors.New("a push names a ref twice")
		}
		p.Updates = append(p.Updates, update)
	}
	return p, nil
}

func parseUpdate(line string, format gitpack.Format) (Update, error) {
	fields := strings.SplitN(line, " ", 3)
	if len(fields) != 3 {
		return Update{}, errors.New("a command of the push is not <old> <new> <ref>; signed pushes are not supported")
	}
	u := Update{Ref: fields[2], Old: gitpack.ID(fields[0]), New: gitpack.ID(fields[1])}
	if !format.Valid(u.Old) || !format.Valid(u.New) {
		return u, errors.New("a command of the push has a malformed object id")
	}
	if !strings.HasPrefix(u.Ref, "refs/") || target.CheckRef(u.Ref) != nil {
		return u, errors.New("a command of the push has a malformed ref")
	}
	return u, nil
}

func (p *Push) has(capability string) bool { return slices.Contains(p.capabilities, capability) }

// HasPack reports whether a pack follows the commands.
func (p *Push) HasPack() bool {
	return slices.ContainsFunc(p.Updates, func(u Update) bool { return !u.New.IsZero() })
}

// Encode writes the commands as they were understood.
func (p *Push) Encode() []byte {
	var b []byte
	for i, u := range p.Updates {
		line := fmt.Sprintf("%s %s %s", u.Old, u.New, u.Ref)
		if i == 0 {
			line += "\x00" + strings.Join(p.capabilities, " ")
		}
		b = appendLine(b, line)
	}
	return append(b, Flush...)
}

// Notice returns packets that git prints after "remote:", to put before a reply.
func (p *Push) Notice(lines []string) []byte {
	if !p.has("side-band-64k") || len(lines) == 0 {
		return nil
	}
	return appendBand(nil, bandProgress, []byte(strings.Join(lines, "\n")+"\n"))
}

// Rejection returns the reply that turns down each update, with its one-line
// reason. It is nil if the client did not ask for a report.
func (p *Push) Rejection(reasons []string) []byte {
	if !p.has("report-status") && !p.has("report-status-v2") {
		return nil
	}
	report := appendLine(nil, "unpack ok")
	for i, u := range p.Updates {
		reason := reasons[i]
		if len(reason) > maxReportLine {
			// Cut between words: half of a secret would pass the scan of the output.
			reason = reason[:strings.LastIndexByte(reason[:maxReportLine], ' ')+1] + "..."
		}
		report = appendLine(report, "ng "+u.Ref+" "+reason)
	}
	report = append(report, Flush...)
	if !p.has("side-band-64k") {
		return report
	}
	return append(appendBand(nil, bandData, report), Flush...)
}

// LimitPushAdvertisement rewrites the capabilities that a host offers for a
// push. It withholds push options and signing, and adds no-thin, so that a pack
// holds the base of each of its deltas and can be read by itself.
func LimitPushAdvertisement(r io.Reader) (io.Reader, error) {
	banner, err := readLines(r, 1<<10)
	if err != nil || len(banner) != 1 || banner[0] != "# service=git-receive-pack" {
		return nil, errors.New("not an advertisement of git-receive-pack")
	}
	first, err := readPacket(r)
	if err != nil {
		return nil, err
	}
	ref, list, ok := strings.Cut(string(first), "\x00")
	if !ok || len(first) > 8<<10 {
		return nil, errors.New("the advertisement has no capabilities")
	}
	offered := slices.DeleteFunc(strings.Fields(list), func(c string) bool {
		return !slices.Contains(forwarded, c) && c != "delete-refs" && c != "ofs-delta"
	})
	head := append(appendLine(nil, banner[0]), Flush...)
	head = appendLine(head, ref+"\x00"+strings.Join(append(offered, "no-thin"), " "))
	return io.MultiReader(bytes.NewReader(head), r), nil
}
