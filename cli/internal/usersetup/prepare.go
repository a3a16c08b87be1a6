package usersetup

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
)

// This file turns one of the user's MCP servers into one for the guest, which holds no key.

// A Prepared is a server as the guest has it.
type Prepared struct {
	Server

	// Grant is the host and port of a remote server, and Keys are for that origin.
	Grant string
	Keys  []Key

	// LeftOut names the variables of a local server that stay on the host.
	LeftOut []string
}

// A Key is the value of a header. The guest has a placeholder for it in the variable Name.
type Key struct{ Name, Header, Value string }

// Prepare fails for a server that would need a key in the guest.
func (s Source) Prepare(server Server) (Prepared, error) {
	keys := s.knownKeys()
	if server.URL != "" {
		return s.prepareRemote(server, keys)
	}
	if server.Command == "" {
		return Prepared{}, errors.New("it has neither a URL nor a command")
	}
	if keys.isIn(server.Command + " " + strings.Join(server.Args, " ")) {
		return Prepared{}, hint.New("its command line seems to hold a key",
			"have it read a variable, and bind that with --secret VAR@HOST")
	}
	p := Prepared{Server: server}
	p.Env = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(server.Env)) {
		value := server.Env[name]
		if secretName.MatchString(name) || keys.isInSetting(name, value) || randomWord(value) {
			p.LeftOut = append(p.LeftOut, name)
		} else {
			p.Env[name] = value
		}
	}
	return p, nil
}

var longWord = regexp.MustCompile(`[\w+-]{20,}`)

// randomWord is stricter than a keyFinder, for the places where keys are commonly put with nothing to name them.
func randomWord(text string) bool {
	return slices.ContainsFunc(longWord.FindAllString(text, -1), looksRandom)
}

func (s Source) prepareRemote(server Server, keys keyFinder) (Prepared, error) {
	address, err := url.Parse(expand(server.URL))
	if err != nil || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http" {
		return Prepared{}, errors.New("its URL is not one of HTTP")
	}
	if address.User != nil || keys.isIn(address.String()) || randomWord(address.RequestURI()) {
		return Prepared{}, hint.New("its URL seems to hold a key", "give the server its key in a header")
	}
	port := address.Port()
	if address.Scheme == "http" {
		port = cmp.Or(port, "80")
	}
	port = cmp.Or(port, "443")
	p := Prepared{Server: server, Grant: net.JoinHostPort(address.Hostname(), port)}
	if slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, address.Hostname()) {
		p.Grant = "host:" + port
		address.Host = "host.quoll.internal:" + port
	}
	p.URL, p.Headers = address.String(), map[string]string{}
	for _, header := range slices.Sorted(maps.Keys(server.Headers)) {
		value := expand(server.Headers[header])
		if !secretName.MatchString(header) && !keys.isInSetting(header, value) && !randomWord(value) {
			p.Headers[header] = value
			continue
		}
		scheme := ""
		token, isBearer := strings.CutPrefix(value, "Bearer ")
		if isBearer && strings.EqualFold(header, "Authorization") {
			scheme, value = "Bearer ", token
		}
		if value == "" {
			return Prepared{}, fmt.Errorf("its header %s is empty, or names a variable that is not set", header)
		}
		if address.Scheme != "https" {
			return Prepared{}, fmt.Errorf("its header %s holds a key, which Quoll sends only over HTTPS", header)
		}
		key := Key{Name: s.keyName(p, header), Header: header, Value: value}
		p.Keys = append(p.Keys, key)
		p.Headers[header] = scheme + "${" + key.Name + "}"
	}
	return p, nil
}

var (
	reference     = regexp.MustCompile(`\$\{(\w+)(?::-([^}]*))?\}|\$([A-Z_][A-Z0-9_]*)`)
	unfitForAName = regexp.MustCompile(`[^A-Z0-9]+`)
)

// expand takes variables from the user's environment, as the agent would.
func expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		parts := reference.FindStringSubmatch(found)
		return cmp.Or(os.Getenv(parts[1]+parts[3]), parts[2])
	})
}

// keyName differs between projects, since each may have its own account at one server.
func (s Source) keyName(p Prepared, header string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{s.Preset.Name, s.Project, p.Name, p.Grant, header}, "\x00")))
	return fmt.Sprintf("MCP_%.24s_%.3X", unfitForAName.ReplaceAllString(strings.ToUpper(p.Name), "_"), sum)
}

// Settings returns the part of a VM's settings that a server needs.
func (p Prepared) Settings() (config.Spec, error) {
	values := setting.Values{}
	if p.Grant != "" && len(p.Keys) == 0 {
		values[config.KeyAllow] = []string{p.Grant}
	}
	var headers []config.SecretHeader
	for _, key := range p.Keys {
		values[config.KeySecret] = append(values[config.KeySecret], key.Name+"@"+p.Grant)
		headers = append(headers, config.SecretHeader{Secret: key.Name, Header: http.CanonicalHeaderKey(key.Header)})
	}
	part, err := config.NewLayer(values).Part()
	part.SecretHeaders = headers
	return part, err
}
