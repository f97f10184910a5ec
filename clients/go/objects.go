package sluice

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const chunkSize = 512 << 10

// Upload stores content that is too large for a request, one chunk at a time,
// and returns the name to give as a file's object. If it fails part-way, it
// tries to delete what it has stored, which would count towards the tenant's share.
func (c *Client) Upload(ctx context.Context, content io.Reader) (string, error) {
	var buffer bytes.Buffer
	for chunk := new(sluicev1.UploadRequest); ; buffer.Reset() {
		n, err := buffer.ReadFrom(io.LimitReader(content, chunkSize))
		chunk.Data, chunk.Last = buffer.Bytes(), n < chunkSize
		stored := new(sluicev1.UploadResponse)
		if err == nil {
			err = c.ask(ctx, "upload", chunk, stored)
		}
		if err != nil {
			c.abandon(ctx, chunk.Object)
			return "", err
		}
		if chunk.Last {
			return stored.Object, nil
		}
		chunk.Object, chunk.Offset = stored.Object, stored.Size
	}
}

// abandon deletes an incomplete upload, if there is one. It waits only briefly: the server goes on without it.
func (c *Client) abandon(ctx context.Context, object string) {
	if object == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, _ = c.Delete(ctx, object) // If this fails, the object is still listed, and expires.
}

// Objects returns the tenant's uploads and large artifacts, by name.
func (c *Client) Objects(ctx context.Context) (all []*sluicev1.StoredObject, err error) {
	for page := new(sluicev1.InventoryResponse); ; {
		if err := c.ask(ctx, "inventory", &sluicev1.InventoryRequest{Cursor: page.Cursor}, page); err != nil {
			return nil, err
		}
		all = append(all, page.Objects...)
		if page.Cursor == "" {
			return all, nil
		}
	}
}

// Delete erases an object. While an unfinished execution names it, the error is a [Refusal] with the rule in-use.
func (c *Client) Delete(ctx context.Context, object string) (*sluicev1.StoredObject, error) {
	reply := new(sluicev1.DeleteResponse)
	err := c.ask(ctx, "delete", &sluicev1.DeleteRequest{Object: object}, reply)
	return reply.Object, err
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
