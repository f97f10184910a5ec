package scrub

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/minio/highwayhash"
)

// This file knows the block files of the NATS server that Sluice embeds (its filestore.go). A block is a series of
// records:
//
//	length (4), sequence (8), time (8), subject's length (2), subject, [headers' length (4), headers], body, checksum (8)
const (
	headSize     = 22
	checksumSize = 8

	hasHeadersBit = 1 << 31 // In the length.
	erasedBit     = 1 << 63 // In the sequence: the server skips the record.
	tombstoneBit  = 1 << 62 // In the sequence: the record says only that a message was deleted.
)

var errUnknownFormat = errors.New("it is damaged, or not in the format that this Sluice knows")

// A record is where one message is in a block.
type record struct {
	Offset int64  `json:"offset"`
	Size   int64  `json:"size"`
	Seq    uint64 `json:"seq"`
}

// A block is an open block file.
type block struct {
	*os.File
	// key is what the server keys this block's checksums with.
	key [sha256.Size]byte
}

func openBlock(dataDir, stream string, index int) (block, error) {
	file, err := os.OpenFile(fmt.Sprintf("%s/%d.blk", blocksDir(dataDir, stream), index), os.O_RDWR, 0)
	return block{file, sha256.Sum256(fmt.Appendf(nil, "%s-%d", stream, index))}, err
}

func parseHead(head []byte) (size int64, seq uint64) {
	return int64(binary.LittleEndian.Uint32(head) &^ hasHeadersBit), binary.LittleEndian.Uint64(head[4:])
}

// messages lists the records that still hold a message, deleted or not. It stops at one that is still being appended.
func (b block) messages() (records []record, err error) {
	reader := bufio.NewReaderSize(b, 64<<10)
	head := make([]byte, headSize)
	for offset := int64(0); ; {
		if _, err := io.ReadFull(reader, head); err != nil {
			return records, ignoreEOF(err)
		}
		size, seq := parseHead(head)
		// No record of Sluice's is as large as the mark that starts a compressed block would make it.
		if size < headSize+checksumSize || size > 16<<20 {
			return nil, errUnknownFormat
		}
		if _, err := reader.Discard(int(size - headSize)); err != nil {
			return records, ignoreEOF(err)
		}
		if seq != 0 && seq&(erasedBit|tombstoneBit) == 0 {
			records = append(records, record{offset, size, seq})
		}
		offset += size
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

// verify checks a record's checksum, and so that this code reads the block as the server does.
func (b block) verify(r record) error {
	data := make([]byte, r.Size)
	if _, err := b.ReadAt(data, r.Offset); err != nil {
		return err
	}
	content := data[headSize : r.Size-checksumSize]
	subjectEnd := int(binary.LittleEndian.Uint16(data[20:]))
	rest := subjectEnd
	if binary.LittleEndian.Uint32(data)&hasHeadersBit != 0 {
		rest += 4
	}
	if rest > len(content) || !bytes.HasSuffix(data, b.checksum(data[4:20], content[:subjectEnd], content[rest:])) {
		return errUnknownFormat
	}
	return nil
}

func (b block) checksum(parts ...[]byte) []byte {
	hash, _ := highwayhash.New64(b.key[:]) // Only a key of another size is refused.
	for _, part := range parts {
		hash.Write(part)
	}
	return hash.Sum(nil)
}

// blank overwrites records in place with what the server's own erasure leaves, and syncs. It finishes a record that
// a crash left half overwritten, and skips one that the server has dropped since by compacting the block.
func (b block) blank(records []record) error {
	head := make([]byte, headSize)
	for _, r := range records {
		_, err := b.ReadAt(head, r.Offset)
		if ignoreEOF(err) != nil {
			return err
		}
		// Blanking changes one bit of each of these fields, so no torn write can change what is compared.
		if size, seq := parseHead(head); err != nil || size != r.Size || seq&^erasedBit != r.Seq {
			continue
		}
		data := make([]byte, r.Size)
		binary.LittleEndian.PutUint32(data, uint32(r.Size))
		binary.LittleEndian.PutUint64(data[4:], r.Seq|erasedBit)
		copy(data[12:20], head[12:20])
		copy(data[r.Size-checksumSize:], b.checksum(data[4:20], data[headSize:r.Size-checksumSize]))
		if _, err := b.WriteAt(data, r.Offset); err != nil {
			return err
		}
	}
	return b.Sync()
}
