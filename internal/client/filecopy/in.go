package filecopy

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// Inline is how much of its files a request carries itself, so that it fits a stock NATS server's 1 MiB.
	Inline = 512 << 10
	// maxFile and maxFiles are the server's limits on an object, and on the files of a request.
	maxFile  = 1 << 30
	maxFiles = 1000
)

// Attach makes a request's file: inline if there is room, and otherwise by an upload.
func Attach(
	ctx context.Context, client *sluice.Client, name string, info fs.FileInfo, content io.Reader, room int64,
) (*sluicev1.File, error) {
	file := &sluicev1.File{Path: name, DefaultMode: uint32(info.Mode().Perm())}
	if err := check(name, info); err != nil {
		return nil, err
	}
	if info.Size() > room {
		object, err := client.Upload(ctx, content)
		file.Content = &sluicev1.File_Object{Object: object}
		return file, err
	}
	data, err := io.ReadAll(content)
	file.Content = (&sluicev1.File_Base64{Base64: data})
	if utf8.Valid(data) {
		file.Content = &sluicev1.File_Text{Text: string(data)}
	}
	return file, err
}

func check(name string, info fs.FileInfo) error {
	switch {
	case !utf8.ValidString(name):
		return fmt.Errorf("the name %q is not UTF-8: rename it, or pack it in an archive", name)
	case info.Size() > maxFile:
		return fmt.Errorf("%s is %d bytes, and the limit for one file is 1 GiB: compress or split it", name, info.Size())
	}
	return nil
}

// An outgoing file is one that is to be sent.
type outgoing struct {
	source, target string
	info           fs.FileInfo
}

// In copies the file or folder at source to target in the session, in as many turns as that takes.
func (c *Copy) In(ctx context.Context, from fs.FS, source, target string) error {
	target, err := inSession(target)
	if err != nil {
		return err
	}
	files, total, err := c.survey(from, source, target)
	if err != nil {
		return err
	}
	c.Meter.Begin("sending", total)
	var batch []*sluicev1.File
	size := 0
	for _, found := range files {
		file, err := c.attach(ctx, from, found)
		if err != nil {
			return err
		}
		size += proto.Size(file)
		if len(batch) == maxFiles || size > Inline {
			if err := c.place(ctx, batch); err != nil {
				return err
			}
			batch, size = nil, proto.Size(file)
		}
		batch = append(batch, file)
	}
	c.Meter.Begin("writing in the sandbox", 0)
	if err = c.place(ctx, batch); err == nil {
		c.Bytes += total
	}
	return err
}

// Stream copies all that can be read to one file in the session.
func (c *Copy) Stream(ctx context.Context, content io.Reader, target string) error {
	if target == "" || strings.HasSuffix(target, "/") {
		return fmt.Errorf("the path %q must name a file", target)
	}
	target, err := inSession(target)
	if err != nil {
		return err
	}
	counted := &io.LimitedReader{R: content, N: maxFile + 1} // The server refuses that last byte.
	object, err := c.Upload(ctx, counted)
	if err != nil {
		return err
	}
	c.Bytes += maxFile + 1 - counted.N
	return c.place(ctx, []*sluicev1.File{{Path: target, Content: &sluicev1.File_Object{Object: object}}})
}

// survey finds every file before one is sent, so that most mistakes cost nothing.
func (c *Copy) survey(from fs.FS, source, target string) (files []outgoing, total int64, err error) {
	err = fs.WalkDir(from, source, func(found string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && InGitFolder(entry.Name()):
			c.Skipped = append(c.Skipped, found)
			return fs.SkipDir
		case entry.IsDir():
			return nil
		case !entry.Type().IsRegular(): // A link in a folder could lead anywhere.
			c.Skipped = append(c.Skipped, found)
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		files = append(files, outgoing{found, moved(found, source, target), info})
		total = total + info.Size()
		return check(found, info)
	})
	return files, total, err
}

// moved returns what a name at or below source is called once source is target.
func moved(name, source, target string) string {
	return path.Join(target, strings.TrimPrefix(name+"/", source+"/"))
}

func (c *Copy) attach(ctx context.Context, from fs.FS, found outgoing) (*sluicev1.File, error) {
	content, err := from.Open(found.source)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return Attach(ctx, c.Client, found.target, found.info, io.TeeReader(content, c.Meter), Inline/2)
}

func (c *Copy) place(ctx context.Context, files []*sluicev1.File) error {
	if len(files) == 0 {
		return nil
	}
	result, err := c.Must(ctx, &sluice.Request{Files: files})
	if err != nil {
		return err
	}
	c.noteWarnings(result)
	c.Opened = c.Opened || result.Turn == 1
	for _, file := range files {
		c.Files = append(c.Files, file.Path)
	}
	return nil
}
