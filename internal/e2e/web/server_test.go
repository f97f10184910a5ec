// Package web_test uses the HTTP API as curl and a Connect client do, and the
// console as a person with a browser does.
package web_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

const password = "plum:orchard lantern"

// token is a GitHub token's shape, in two parts so that no request holds it.
var token = [2]string{"ghp_R8x2LmQ7", "vT4nKd9Wb3YzH6cJf1PsAe5UgN0o"}

const logins = `
tenants:
  acme:
    users: [{name: build, password_file: %[1]q}, {name: coding-agent, password_file: %[1]q}]
  research:
    users: [{name: notebook, password_file: %[1]q}, {name: guessed, password_file: %[1]q}]
operators:
  - {name: platform, role: admin, password_file: %[1]q}
  - {name: security, role: approver, password_file: %[1]q}
  - {name: build+approver, role: approver, password_file: %[1]q}
  - {name: compliance, role: auditor, password_file: %[1]q}
prices:
  local: {execution: 0.002, cpu_second: 0.01, gb_second: 0.001}
`

const rules = `package sluice.placement

hold contains "Starting a process needs a second pair of eyes for this team." if {
	input.request.labels.team == "payments"
	"process" in input.capabilities
}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// withUsers returns the options of a server with two tenants and an operator of each role.
func withUsers(t *testing.T, more string) server.Options {
	t.Helper()
	options := servertest.Options(t)
	settings, err := config.Load(file(t, fmt.Sprintf(logins, file(t, password))+more))
	must(t, err)
	settings.Dispatch, options.HTTP = options.Config.Dispatch, "127.0.0.1:0"
	settings.Dispatch.Name, settings.Dispatch.Drain = "worker-1", 0
	options.Config = settings
	return options
}

// A caller sends plain HTTP requests.
type caller struct {
	base           string
	name, password string
	headers        map[string]string
	client         *http.Client
}

func as(s *servertest.Server, name string) caller {
	return caller{base: s.HTTPURL(), name: name, password: password, client: http.DefaultClient}
}

func (c caller) with(name, value string) caller {
	c.headers = map[string]string{name: value}
	return c
}

func (c caller) open(t *testing.T, method, path string, body io.Reader) *http.Response {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, c.base+path, body)
	must(t, err)
	if c.name != "" {
		r.SetBasicAuth(c.name, c.password)
	}
	for name, value := range c.headers {
		r.Header.Set(name, value)
	}
	r.Host = c.headers["Host"]
	response, err := c.client.Do(r)
	must(t, err)
	return response
}

// want fails the test unless the reply has the status and holds each of the words.
func (c caller) want(t *testing.T, route, body string, status int, words ...string) string {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	response := c.open(t, method, path, strings.NewReader(body))
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s with %v: want status %d, got %d: %.2000s", route, c.headers, status, response.StatusCode, reply)
	}
	contains(t, string(reply), words...)
	return string(reply)
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("want %q in: %.3000s", word, text)
		}
	}
}

func lacks(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Fatalf("want no %q in: %.3000s", word, text)
		}
	}
}

type object = map[string]any

func encode(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func decode(t *testing.T, text string) (value object) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}
