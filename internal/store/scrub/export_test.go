package scrub

import "errors"

// DeletedFrom is the test for a deleted message, with a limit on how many the server is asked to list.
var DeletedFrom = (*Folder).deletedFrom

// ListAtMost changes that limit.
func (f *Folder) ListAtMost(n int) { f.mostListed = n }

// Tear leaves a stopped server's folder as a power cut would, halfway through overwriting one message of a stream's
// first block.
func (f *Folder) Tear(stream string, seq uint64) error {
	b, err := openBlock(f.dataDir, stream, 1)
	if err != nil {
		return err
	}
	defer b.Close()
	records, err := b.messages()
	for _, r := range records {
		if r.Seq == seq {
			_, err := b.WriteAt(make([]byte, r.Size/2), r.Offset+r.Size/2)
			return errors.Join(err, f.note(intent{stream, 1, []record{r}}))
		}
	}
	return errors.Join(err, errors.New("the block does not have the message"))
}
