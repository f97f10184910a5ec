// Package disktest searches data folders as someone would who has the disks and their keys.
package disktest

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/chacha20"
	"golang.org/x/crypto/chacha20poly1305"
)

// Search returns, for each of the words that a folder holds, the files that hold it, as it is or in base64. If the folder
// is a cluster node's, blocks of streams and of Raft logs are decrypted with its storage key. A Raft log compresses
// large messages, so a word must not repeat what comes before it.
func Search(tb testing.TB, dir string, words ...string) map[string][]string {
	tb.Helper()
	var key string
	if conf, err := os.ReadFile(filepath.Join(dir, "storage-key.conf")); err == nil {
		key = string(regexp.MustCompile(`(?m)^key: "(.*)"`).FindSubmatch(conf)[1])
	}
	found := map[string][]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, err = read(path)
		}
		if err == nil && key != "" && strings.HasSuffix(path, ".blk") {
			content, err = decrypt(path, content, key)
		}
		if errors.Is(err, fs.ErrNotExist) { // The server's files come and go.
			return nil
		}
		for _, word := range words {
			if holds(content, word) {
				found[word] = append(found[word], strings.TrimPrefix(path, dir))
			}
		}
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	return found
}

// read skips a large file that starts with zeros, such as the reserve of disk space.
func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const enough = 16 << 20
	start, err := io.ReadAll(io.LimitReader(file, enough))
	if err != nil || bytes.Count(start, []byte{0}) == enough {
		return nil, err
	}
	rest, err := io.ReadAll(file)
	return append(start, rest...), err
}

func holds(content []byte, word string) bool {
	forms := [][]byte{[]byte(word)}
	for skip := range 3 { // A word has three forms in base64, by where it starts.
		whole := word[skip : skip+(len(word)-skip)/3*3]
		forms = append(forms, base64.StdEncoding.AppendEncode(nil, []byte(whole)))
	}
	return slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(content, form) })
}

// decrypt follows the NATS server: a block's key is sealed beside it, under a key that comes from the storage key,
// the stream's name and the block's number.
func decrypt(path string, content []byte, storageKey string) ([]byte, error) {
	sealed, err := os.ReadFile(strings.TrimSuffix(path, ".blk") + ".key")
	if err != nil {
		return nil, err
	}
	// A removed stream's folder is renamed, with a dot in front, before it is emptied.
	name := strings.TrimPrefix(filepath.Base(filepath.Dir(filepath.Dir(path))), ".")
	nonce := sealed[:chacha20poly1305.NonceSizeX]
	for _, owner := range []string{"SLUICE", name} { // A stream belongs to the account, and a Raft log to its group.
		mac := hmac.New(sha256.New, []byte(storageKey))
		mac.Write([]byte(owner + name + ":" + strings.TrimSuffix(filepath.Base(path), ".blk")))
		outer, _ := chacha20poly1305.NewX(mac.Sum(nil)) // The size is right.
		if seed, err := outer.Open(nil, nonce, sealed[len(nonce):], nil); err == nil {
			cipher, err := chacha20.NewUnauthenticatedCipher(seed, nonce)
			if err != nil {
				return nil, err
			}
			cipher.XORKeyStream(content, content)
			return content, nil
		}
	}
	return nil, errors.New("the storage key does not open " + path)
}
