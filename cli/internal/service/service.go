// Package service writes the file with which systemd or launchd keeps a VM running, and tells them of it.
package service

import (
	"embed"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"text/template"
	"unicode/utf8"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/store"
)

// The formats of a service.
const (
	Systemd = "systemd"
	Launchd = "launchd"
)

// Native is this host's format.
func Native() string {
	if runtime.GOOS == "darwin" {
		return Launchd
	}
	return Systemd
}

//go:embed *.in
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"quote": quote, "argument": argument, "program": program, "xml": escapeXML,
}).ParseFS(files, "*.in"))

// carried are the caller's variables without which a VM would go round a company's proxy, or not start.
var carried = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", boot.CloudHypervisorVariable}

// A Service runs one VM.
type Service struct {
	VM, Program string
	Home        *store.Home
}

// Label is its name to the service manager.
func (s Service) Label() string { return "quoll-" + s.VM }

// Args name the state, so that no variable is needed to find it.
func (s Service) Args() []string {
	data, state := s.Home.Places()
	return []string{"service", "run", "--data", data, "--state", state, s.VM}
}

// Env is what it needs of the caller's variables.
func (s Service) Env() map[string]string {
	env := map[string]string{}
	for _, name := range carried {
		if value := os.Getenv(name); value != "" {
			env[name] = value
		}
	}
	return env
}

// Log is where launchd keeps its messages. systemd has a journal for them.
func (s Service) Log() string { return filepath.Join(s.Home.DataFolder(), "vms", s.VM, "service.log") }

// Text returns the unit or the agent.
func (s Service) Text(format string) (string, error) {
	var text strings.Builder
	err := templates.ExecuteTemplate(&text, map[string]string{Systemd: "systemd.service.in", Launchd: "launchd.plist.in"}[format], s)
	if cause := errors.Unwrap(errors.Unwrap(err)); cause != nil {
		err = cause
	}
	return text.String(), err
}

// quote makes any bytes one word of a unit.
func quote(text string) string {
	word := []byte{'"'}
	for _, b := range []byte(strings.ReplaceAll(text, "%", "%%")) {
		if b < ' ' || b == '"' || b == '\\' || b == 0x7f || b > 0x7f && !utf8.ValidString(text) {
			word = fmt.Appendf(word, `\x%02x`, b)
		} else {
			word = append(word, b)
		}
	}
	return string(word) + `"`
}

func argument(text string) string { return quote(strings.ReplaceAll(text, "$", "$$")) }

func program(path string) (string, error) {
	if strings.ContainsAny(quote(path), `\'`) {
		return "", fmt.Errorf("systemd runs no program that has a quote, a backslash or a control character in its path\nhint: move the installation from %s", path)
	}
	return quote(path), nil
}

func escapeXML(text string) (string, error) {
	var escaped strings.Builder
	err := xml.EscapeText(&escaped, []byte(text))
	if strings.Count(escaped.String(), "\uFFFD") > strings.Count(text, "\uFFFD") {
		err = fmt.Errorf("a property list cannot hold %q", text)
	}
	return escaped.String(), err
}
