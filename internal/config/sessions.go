package config

import (
	"bytes"
	"fmt"
	"os"
)

// Sessions holds the settings of sessions that are not policy's.
type Sessions struct {
	// PerWorker bounds the sessions that have a sandbox on one worker.
	PerWorker int `yaml:"per_worker"`
	// KeyFile holds the secret under which saved sessions are encrypted.
	KeyFile string `yaml:"key_file"`
}

// Key returns the secret in KeyFile, without the space around it.
func (s Sessions) Key() ([]byte, error) {
	const shortest = 32
	data, err := os.ReadFile(s.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("sessions.key_file: %w", err)
	}
	// The key is bytes and is not decoded: any other reading would make saved sessions unreadable.
	key := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if len(key) < shortest {
		return nil, fmt.Errorf("sessions.key_file holds %d bytes, and needs %d: make one with `openssl rand -base64 32`",
			len(key), shortest)
	}
	return key, nil
}
