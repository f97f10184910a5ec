package link

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
)

// A frame is a side's mark and then, in base64, an offset (8 bytes), an
// acknowledgement (8), data and a checksum (4).
type frame struct {
	offset, ack uint64
	data        []byte
}

const (
	maxData = 32 << 10
	maxLine = 64 << 10
)

func (f frame) append(lines []byte, side Side) []byte {
	raw := make([]byte, 0, 20+len(f.data))
	raw = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(raw, f.offset), f.ack), f.data...)
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	return append(base64.StdEncoding.AppendEncode(append(lines, byte(side)), raw), '\n')
}

// parse finds a side's frame at the end of a line.
func parse(line []byte, side Side) (f frame, ok bool) {
	mark := bytes.LastIndexByte(line, byte(side))
	raw, err := base64.StdEncoding.AppendDecode(nil, line[mark+1:])
	if mark < 0 || err != nil || len(raw) < 20 {
		return f, false
	}
	body, sum := raw[:len(raw)-4], binary.BigEndian.Uint32(raw[len(raw)-4:])
	return frame{binary.BigEndian.Uint64(body), binary.BigEndian.Uint64(body[8:]), body[16:]}, sum == crc32.ChecksumIEEE(body)
}
