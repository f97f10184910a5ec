package wire

import (
	"reflect"
	"testing"
)

func FuzzListing(f *testing.F) {
	file := Node{Depth: 1, Name: "\xff", Mode: 0o100644, Modified: -1, Size: BlockSize + 1, Blocks: []Hash{{1}, {2}}}
	whole := file.Append((&Node{Name: WorkDir, Mode: 0o40755}).Append(nil))
	f.Add(whole)
	f.Add((&Node{Name: "d", Mode: 0o42750, Owned: true, User: 33, Group: 1 << 31, Opaque: true}).Append(whole))
	f.Add(whole[:len(whole)-1])
	f.Add((&Node{Size: 1 << 62}).Append(nil))
	f.Fuzz(func(t *testing.T, listing []byte) {
		for node, err := range Nodes(listing) {
			if err != nil {
				return
			}
			again, rest, err := cutNode(node.Append(nil))
			if err != nil || len(rest) > 0 || !reflect.DeepEqual(node, again) || int64(len(node.Blocks)) != Blocks(node.Size) {
				t.Fatalf("%+v was read back as %+v, %v", node, again, err)
			}
		}
	})
}
