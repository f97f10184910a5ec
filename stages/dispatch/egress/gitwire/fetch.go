package gitwire

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

const maxSectionBytes = 4 << 20

// Features are what a host's fetch command can do.
type Features struct {
	// V2 is false for a host that speaks only the older protocol.
	V2, Shallow, Filter, WaitForDone bool
}

// ReadFeatures reads the answer to info/refs under protocol version 2.
func ReadFeatures(r io.Reader) (Features, error) {
	first, err := readPacket(r)
	if err == nil && strings.HasPrefix(string(first), "# service=") {
		if _, err = readPacket(r); err == nil {
			first, err = readPacket(r)
		}
	}
	if err != nil || strings.TrimSpace(string(first)) != "version 2" {
		return Features{}, err
	}
	lines, err := readLines(r, maxSectionBytes)
	f := Features{V2: true}
	for _, line := range lines {
		if list, ok := strings.CutPrefix(line, "fetch="); ok {
			words := strings.Fields(list)
			f.Shallow = slices.Contains(words, "shallow")
			f.Filter = slices.Contains(words, "filter")
			f.WaitForDone = slices.Contains(words, "wait-for-done")
		}
	}
	return f, err
}

// FetchCommand returns a fetch of protocol version 2.
func FetchCommand(format gitpack.Format, wants, haves []gitpack.ID, arguments ...string) []byte {
	b := appendLine(nil, "command=fetch")
	if format != gitpack.SHA1 {
		b = appendLine(b, "object-format="+string(format))
	}
	b = append(b, delimiter...)
	for _, id := range wants {
		b = appendLine(b, "want "+string(id))
	}
	for _, id := range haves {
		b = appendLine(b, "have "+string(id))
	}
	for _, argument := range arguments {
		b = appendLine(b, argument)
	}
	return append(b, Flush...)
}

// ReadAcknowledgments returns the objects that the host says it has.
func ReadAcknowledgments(r io.Reader) ([]gitpack.ID, error) {
	lines, err := readLines(r, maxSectionBytes)
	if err != nil || len(lines) == 0 || lines[0] != "acknowledgments" {
		return nil, errors.Join(errors.New("the host did not say which commits it has"), err)
	}
	var ids []gitpack.ID
	for _, line := range lines {
		if id, ok := strings.CutPrefix(line, "ACK "); ok {
			ids = append(ids, gitpack.ID(id))
		}
	}
	return ids, nil
}

// ErrDeclined means that a host will not send what was asked for.
var ErrDeclined = errors.New("the host declined the fetch")

// ReadPack skips to the pack in the answer to a fetch, and returns its bytes.
func ReadPack(r io.Reader) (io.Reader, error) {
	for range maxSectionBytes / 50 {
		data, err := readPacket(r)
		switch line := strings.TrimSpace(string(data)); {
		case err != nil:
			return nil, err
		case line == "packfile":
			return &bandReader{r: r}, nil
		case strings.HasPrefix(line, "ERR "):
			return nil, ErrDeclined
		}
	}
	return nil, errors.New("the host's answer holds no pack")
}
