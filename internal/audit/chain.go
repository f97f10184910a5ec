package audit

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/textfile"
)

// A Checkpoint signs the chain up to one record. One ends each page.
type Checkpoint struct {
	Seq  uint64    `json:"seq"`
	Hash string    `json:"hash"`
	Time time.Time `json:"time"`
	// From is set only in the checkpoint that ends an export, to its first
	// record, so that neither end can be cut off unnoticed.
	From uint64 `json:"from,omitempty"`
	// Start is set with From, unless the export has the first record ever written.
	Start Start `json:"start,omitempty"`
	// Users gives the names behind pseudonyms. Only exports have such checkpoints, and the stored log none.
	Users     map[string]string `json:"users,omitempty"`
	Key       string            `json:"key"`
	Signature string            `json:"signature"`
}

// A Start says why an export has no record before its first.
type Start string

// The reasons for an export's start.
const (
	// StartPeriod means that the log has earlier records, which were not asked for.
	StartPeriod Start = "period"
	// StartRetention means that the log has a record of retention removing the earlier ones.
	StartRetention Start = "retention"
	// StartUnrecorded means that the log begins in format 1, in which retention left no record.
	StartUnrecorded Start = "unrecorded"
	// StartMissing means that something other than retention removed the earlier records.
	StartMissing Start = "missing"
)

type checkpointLine struct {
	Checkpoint *Checkpoint `json:"checkpoint"`
}

var checkpointPrefix = []byte(`{"checkpoint":`)

func (c *Checkpoint) signed() []byte {
	text := fmt.Appendf(nil, "sluice audit 1\n%d\n%s\n%s\n%d\n", c.Seq, c.Hash, c.Time.UTC().Format(time.RFC3339Nano), c.From)
	if c.Start != "" {
		text = fmt.Appendf(text, "start %s\n", escaped(string(c.Start)))
	}
	if len(c.Users) > 0 {
		users, _ := json.Marshal(c.Users) // Strings always encode.
		text = fmt.Appendf(text, "users %s\n", users)
	}
	return text
}

// line signs the checkpoint and returns it as a line of the log.
func (c Checkpoint) line(key ed25519.PrivateKey) []byte {
	c.Time, c.Key = time.Now().UTC(), signing.Public(key)
	c.Signature = base64.StdEncoding.EncodeToString(ed25519.Sign(key, c.signed()))
	line, _ := json.Marshal(checkpointLine{&c}) // Strings and numbers always encode.
	return append(line, '\n')
}

func hashOf(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// maxPage keeps a page, with one large record past the limit, within a NATS message.
const maxPage = 256 << 10

// pageFormat 2 has pseudonyms in place of users, and records of what retention removed.
const pageFormat = 2

// makePage makes a page of as many records as fit. It continues the hash chain from the record with the given seq
// and hash.
func makePage(records []*Record, seq uint64, hash string, key ed25519.PrivateKey) (page []byte, err error) {
	names := 0 // An export adds them to the page.
	for i, record := range records {
		if len(page)+names > maxPage {
			break
		}
		names += len(escaped(record.person.name))
		record.Seq, record.Prev = seq+1, hash
		if i == 0 {
			record.Format = pageFormat
		}
		line, err := json.Marshal(record)
		if err != nil {
			return nil, err
		}
		seq, hash = record.Seq, hashOf(line)
		page = append(append(page, line...), '\n')
	}
	return append(page, Checkpoint{Seq: seq, Hash: hash}.line(key)...), nil
}

// recordLines returns a page's lines without its checkpoint.
func recordLines(page []byte) [][]byte {
	return slices.DeleteFunc(bytes.Split(page, []byte("\n")), func(line []byte) bool {
		return len(line) == 0 || bytes.HasPrefix(line, checkpointPrefix)
	})
}

// A page is one message of the log, decoded.
type page struct {
	number  uint64
	size    int
	records []Record
	// lines holds each record's line, or nil if the record has been changed since it was read.
	lines [][]byte
	// hash is that of the last line.
	hash string
}

// unmarshal decodes several times as fast as the standard library, which would take most of a rebuild's time.
// Give it empty maps to fill: one that it makes itself takes 2 KB.
func unmarshal(data []byte, value any) error { return fastjson.Unmarshal(data, value) }

// parsePage decodes a page. With an error it returns one that has no records.
func parsePage(msg *jetstream.RawStreamMsg) (*page, error) {
	p := &page{number: msg.Sequence, size: len(msg.Data)}
	lines := recordLines(msg.Data)
	if len(lines) == 0 {
		return p, errors.New("it has no records")
	}
	records := make([]Record, len(lines))
	for i, line := range lines {
		records[i].Labels, records[i].Details = map[string]string{}, map[string]string{}
		if err := unmarshal(line, &records[i]); err != nil {
			return p, err
		}
	}
	p.records, p.lines, p.hash = records, lines, hashOf(lines[len(lines)-1])
	return p, nil
}

// Verified describes an export that is whole.
type Verified struct {
	First    uint64    `json:"first"`
	Last     uint64    `json:"last"`
	Exported time.Time `json:"exported"`
	// Start says why it has no record before First.
	Start Start `json:"start,omitempty"`
	// Unnamed counts the pseudonyms for which it gives no name.
	Unnamed int `json:"unnamed"`
	// Keys are those that signed it.
	Keys []string `json:"keys"`
}

// Verify reads an export and reports the first line that shows a record to be
// edited, removed or out of order. Every checkpoint must be signed by a trusted key.
func Verify(export io.Reader, trusted []string) (Verified, error) {
	v := verifier{trusted: trusted, named: map[string]bool{}}
	lines := bufio.NewScanner(export)
	lines.Buffer(nil, 8<<20)
	for number := 1; lines.Scan(); number++ {
		if line := bytes.TrimSpace(textfile.Clean(lines.Bytes())); len(line) > 0 {
			if err := v.next(line); err != nil {
				return v.Verified, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return v.Verified, err
	}
	if v.Exported.IsZero() {
		return v.Verified, fmt.Errorf("the export stops after record %d with no closing checkpoint: its end was cut off", v.Last)
	}
	if v.Start == StartMissing {
		return v.Verified, fmt.Errorf("records %d to %d are whole, but the log had earlier ones that retention did not remove: "+
			"its start was cut off", v.First, v.Last)
	}
	for _, named := range v.named {
		if !named {
			v.Unnamed++
		}
	}
	return v.Verified, nil
}

type verifier struct {
	Verified
	trusted []string
	hash    string
	// named says for each pseudonym whether a checkpoint has given its name.
	named map[string]bool
}

func (v *verifier) next(line []byte) error {
	var parsed struct {
		checkpointLine
		Seq       uint64 `json:"seq"`
		Prev      string `json:"prev"`
		Pseudonym string `json:"pseudonym"`
	}
	switch err := json.Unmarshal(line, &parsed); {
	case err != nil:
		return fmt.Errorf("not a line of an audit export (it must be UTF-8 JSON Lines): %w", err)
	case !v.Exported.IsZero():
		return errors.New("this follows the closing checkpoint")
	case parsed.Checkpoint != nil:
		return v.checkpoint(line, parsed.Checkpoint)
	case v.First == 0:
		v.First = parsed.Seq
	case parsed.Seq != v.Last+1:
		return fmt.Errorf("record %d follows record %d: one was removed or moved", parsed.Seq, v.Last)
	case parsed.Prev != v.hash:
		return fmt.Errorf("record %d does not follow from record %d: one of them was edited", parsed.Seq, v.Last)
	}
	if parsed.Seq == 0 {
		return errors.New("not a record: it has no seq")
	}
	v.Last, v.hash = parsed.Seq, hashOf(line)
	if parsed.Pseudonym != "" && !v.named[parsed.Pseudonym] {
		v.named[parsed.Pseudonym] = false
	}
	return nil
}

func (v *verifier) checkpoint(line []byte, c *Checkpoint) error {
	key, _ := base64.StdEncoding.DecodeString(c.Key)
	signature, _ := base64.StdEncoding.DecodeString(c.Signature)
	canonical, _ := json.Marshal(checkpointLine{c})
	switch {
	case !slices.Contains(v.trusted, c.Key):
		return fmt.Errorf("signed by key %.60q, which is not among the trusted keys", c.Key)
	case !bytes.Equal(line, canonical) || len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, c.signed(), signature):
		return errors.New("the checkpoint's signature is wrong: it was edited")
	case c.Seq != v.Last:
		return fmt.Errorf("the checkpoint is for record %d but follows record %d: one was removed or moved", c.Seq, v.Last)
	case c.Hash != v.hash:
		return fmt.Errorf("record %d does not match its checkpoint: it or one before it was edited", v.Last)
	case c.From != 0 && c.From != v.First:
		return fmt.Errorf("the export began at record %d and now begins at %d: its start was cut off", c.From, v.First)
	case c.From != 0:
		v.Exported, v.Start = c.Time, c.Start
		if c.Start == "" && c.From > 1 { // An earlier release exported it.
			v.Start = StartUnrecorded
		}
	}
	for pseudonym := range c.Users {
		v.named[pseudonym] = true
	}
	if !slices.Contains(v.Keys, c.Key) {
		v.Keys = append(v.Keys, c.Key)
	}
	return nil
}
