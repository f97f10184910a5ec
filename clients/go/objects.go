package sluice

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const chunkSize = 512 << 10

// Upload stores content that is too large for a request, one chunk at a time,
// and returns the name to give as a file's object.
func (c *Client) Upload(ctx context.Context, content io.Reader) (string, error) {
	var buffer bytes.Buffer
	for stored := new(sluicev1.UploadResponse); ; buffer.Reset() {
		n, err := buffer.ReadFrom(io.LimitReader(content, chunkSize))
		last := n < chunkSize
		if err == nil {
			err = c.ask(ctx, "upload", &sluicev1.UploadRequest{
				Object: stored.Object, Offset: stored.Size, Data: buffer.Bytes(), Last: last,
			}, stored)
		}
		if err != nil || last {
			return stored.Object, err
		}
	}
}

// Download writes an object, such as a large artifact, to w and checks its digest.
func (c *Client) Download(ctx context.Context, object string, w io.Writer) error {
	hash := sha256.New()
	chunk := new(sluicev1.DownloadResponse)
	for offset := int64(0); !chunk.Last; offset += int64(len(chunk.Data)) {
		if err := c.ask(ctx, "download", &sluicev1.DownloadRequest{Object: object, Offset: offset}, chunk); err != nil {
			return err
		}
		if _, err := io.MultiWriter(w, hash).Write(chunk.Data); err != nil {
			return err
		}
	}
	if hex.EncodeToString(hash.Sum(nil)) != chunk.Sha256 {
		return errors.New("the downloaded object does not match its digest")
	}
	return nil
}
