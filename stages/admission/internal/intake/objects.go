package intake

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// uploadPrefix keeps clients from writing to an artifact's name.
const uploadPrefix = "upload-"

func (f *Server) upload(c call) (proto.Message, error) {
	r := new(sluicev1.UploadRequest)
	if err := c.read(r); err != nil {
		return nil, err
	}
	// An object's first chunk expires first. If it could be sent again, the object could change.
	renamed := r.Object != "" && r.Offset == 0
	if r.Offset == 0 {
		r.Object = uploadPrefix + rand.Text()
	}
	reply := &sluicev1.UploadResponse{Object: r.Object, Size: r.Offset + int64(len(r.Data))}
	switch {
	case renamed || request.CheckName("object", r.Object) != nil || !strings.HasPrefix(r.Object, uploadPrefix):
		return nil, invalid(errors.New("object must be empty at offset 0, and after that the name that the first reply gave"))
	case r.Offset < 0 || r.Offset > request.MaxObject || reply.Size > request.MaxObject:
		return nil, invalid(fmt.Errorf("offset: an object is at most %d bytes", request.MaxObject))
	}
	if err := f.Store.Space.Allow(c, c.tenant, store.ForUpload, int64(max(len(r.Data), leastUpload))); err != nil {
		f.noteRefusal(c, store.NoRoom(err).Rule)
		return nil, err
	}
	if !c.share.uploads.AllowN(time.Now(), max(len(r.Data), leastUpload)) {
		return nil, refuse(sluicev1.Status_STATUS_DENIED, "upload-budget",
			"tenant %s may upload %d MB a day: try again later, or have max_upload_mb raised", c.tenant, f.MaxUploadMB)
	}
	err := f.Store.Objects.Put(c, c.tenant, r.Object, r.Offset, r.Data)
	if err == nil && r.Last {
		var seal store.Seal
		seal, err = f.Store.Objects.Complete(c, c.tenant, r.Object, reply.Size, "")
		reply.Sha256 = seal.SHA256
	}
	if errors.As(err, new(store.ChunkError)) {
		err = invalid(err)
	}
	return reply, err
}

func (f *Server) download(c call) (proto.Message, error) {
	r := new(sluicev1.DownloadRequest)
	if err := c.read(r); err != nil {
		return nil, err
	}
	if err := request.CheckName("object", r.Object); err != nil {
		return nil, invalid(err)
	}
	seal, err := f.Store.Objects.Stat(c, c.tenant, r.Object)
	if err != nil {
		return nil, err
	}
	reply := &sluicev1.DownloadResponse{Size: seal.Size, Sha256: seal.SHA256}
	if r.Offset != seal.Size {
		reply.Data, err = f.Store.Objects.Get(c, c.tenant, r.Object, r.Offset)
	}
	if r.Offset < 0 || r.Offset > seal.Size || (errors.Is(err, store.ErrNotFound) && r.Offset > 0) {
		return nil, invalid(errors.New("offset must be 0, or the end of the chunk before"))
	}
	reply.Last = r.Offset+int64(len(reply.Data)) == seal.Size
	return reply, err
}
