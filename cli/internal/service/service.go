// Package service writes the file with which systemd or launchd keeps a VM running, and tells them of it.
// Paths and variables may hold any bytes, so each is quoted for that file.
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

	"quoll/cli/internal/hypervisor"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// These are the formats of a service's file.
const (
	Systemd = "systemd"
	Launchd = "launchd"
)

// NativeFormat returns the format of this host's service manager.
func NativeFormat() string {
	if runtime.GOOS == "darwin" {
		return Launchd
	}
	return Systemd
}

//go:embed *.in
var files embed.FS

var templateNames = map[string]string{Systemd: "systemd.service.in", Launchd: "launchd.plist.in"}

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"quote":    quote,
	"argument": quoteArgument,
	"program":  quoteProgram,
	"xml":      escapeXML,
}).ParseFS(files, "*.in"))

// inheritedVariables are the caller's variables without which a VM would go round a company's proxy, or not start.
var inheritedVariables = []string{
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	"SSL_CERT_FILE", hypervisor.CloudHypervisorVariable,
}

// Service runs one VM. Program is the path of quoll. The templates use its exported methods.
type Service struct {
	VM, Program string
	Home        *store.Home
}

// Label returns the service's name in the service manager.
func (s Service) Label() string { return "quoll-" + s.VM }

// Args returns the arguments of the service's command. They name the state, so no variable is needed to find that.
func (s Service) Args() []string {
	data, state := s.Home.Dirs()
	return []string{"service", "run", "--data", data, "--state", state, s.VM}
}

// Env returns those of the caller's variables that the service needs.
func (s Service) Env() map[string]string {
	env := map[string]string{}
	for _, name := range inheritedVariables {
		if value := os.Getenv(name); value != "" {
			env[name] = value
		}
	}
	return env
}

// Log returns where launchd keeps the service's messages. systemd has a journal for them.
func (s Service) Log() string { return filepath.Join(s.Home.DataDir(), "vms", s.VM, "service.log") }

// Text returns the service's file in a format: a systemd unit, or a launchd property list.
func (s Service) Text(format string) (string, error) {
	var text strings.Builder
	err := templates.ExecuteTemplate(&text, templateNames[format], s)
	// The error of one of our own functions is wrapped twice, in words about the template.
	if cause := errors.Unwrap(errors.Unwrap(err)); cause != nil {
		err = cause
	}
	return text.String(), err
}

// quote makes any bytes one word of a systemd unit.
func quote(text string) string {
	word := []byte{'"'}
	for _, b := range []byte(strings.ReplaceAll(text, "%", "%%")) {
		if b < ' ' || b == '"' || b == '\\' || b == 0x7f || (b > 0x7f && !utf8.ValidString(text)) {
			word = fmt.Appendf(word, `\x%02x`, b)
		} else {
			word = append(word, b)
		}
	}
	return string(word) + `"`
}

// quoteArgument also keeps systemd from expanding variables, which it does in arguments.
func quoteArgument(text string) string { return quote(strings.ReplaceAll(text, "$", "$$")) }

func quoteProgram(path string) (string, error) {
	if strings.ContainsAny(quote(path), `\'`) {
		return "", hint.New("systemd runs no program that has a quote, a backslash or a control character in its path",
			"move the installation from "+path)
	}
	return quote(path), nil
}

func escapeXML(text string) (string, error) {
	var escaped strings.Builder
	err := xml.EscapeText(&escaped, []byte(text))
	// The library puts U+FFFD in the place of a character that XML cannot hold.
	if strings.Count(escaped.String(), "\uFFFD") > strings.Count(text, "\uFFFD") {
		err = fmt.Errorf("a property list cannot hold %q", text)
	}
	return escaped.String(), err
}
