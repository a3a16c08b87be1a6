package registries

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/bgentry/go-netrc/netrc"

	"quoll/cli/internal/config"
	"quoll/cli/internal/keyinput"
	"quoll/internal/policy/grant"
)

// login is how a tool proves itself to a mirror. Only its token is secret.
type login struct {
	// scheme is config.Basic, config.Bearer or config.Raw.
	scheme      string
	user, token string
}

// basicLogin allows for hosts that take the token as the user's name.
func basicLogin(user, password string) login {
	if password == "" || password == "x-oauth-basic" {
		return login{scheme: config.Basic, token: user}
	}
	return login{scheme: config.Basic, user: user, token: password}
}

// webURL parses an HTTP or HTTPS URL. It returns nil for a directory, or for a word such as "direct".
func webURL(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return nil
	}
	return u
}

// Origin returns the grant for a URL's host and port, or "" if it is no web URL.
// It never repeats the rest of the URL, which may hold a password.
func Origin(text string) (string, error) {
	u := webURL(text)
	if u == nil {
		return "", nil
	}
	host := u.Host
	if onLoopback(u) {
		host = strings.TrimSuffix("host:"+u.Port(), ":")
	}
	g, err := grant.Parse(u.Scheme + "://" + host)
	if err != nil || !g.Single() {
		return "", fmt.Errorf("its settings name %q, which cannot be granted", u.Host)
	}
	return g.String(), nil
}

func onLoopback(u *url.URL) bool {
	addr, err := netip.ParseAddr(u.Hostname())
	return (err == nil && addr.IsLoopback()) || u.Hostname() == "localhost"
}

// addMirror keeps a URL as the guest is to use it, and its token apart. A login in the URL overrides l.
func (s *Settings) addMirror(tool, key, text string, l login) error {
	u := webURL(text)
	if u == nil {
		return nil
	}
	origin, err := Origin(text)
	if err != nil {
		return err
	}
	if u.User != nil {
		password, _ := u.User.Password()
		l = basicLogin(u.User.Username(), password)
	}
	inGuest := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	if onLoopback(u) {
		inGuest.Host = strings.TrimSuffix(grant.HostName+":"+u.Port(), ":")
	}
	mirror := config.Mirror{Tool: tool, Key: key, Value: inGuest.String(), Grant: origin}
	if l.token != "" {
		s.addToken(&mirror, l)
	}
	s.Mirrors = append(s.Mirrors, mirror)
	return nil
}

func (s *Settings) addToken(mirror *config.Mirror, l login) {
	token, err := keyinput.Clean("it", l.token)
	if err == nil && !strings.HasPrefix(mirror.Value, "https:") {
		err = errors.New("keys work only over HTTPS")
	}
	if err != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the guest goes without your token for %s: %v", mirror.Value, err))
		return
	}
	mirror.Auth = l.scheme
	mirror.User = l.user
	if s.tokens == nil {
		s.tokens = map[string]string{}
	}
	s.tokens[mirror.SecretName()] = token
}

// netrcLogin returns what ~/.netrc has for exactly that URL's host. Its default entry is for no host in particular.
func (h Host) netrcLogin(text string) (login, error) {
	u := webURL(text)
	if u == nil || u.User != nil {
		return login{}, nil
	}
	path := cmp.Or(os.Getenv("NETRC"), homePath(".netrc"))
	data, err := h.Read(path)
	if err != nil {
		return login{}, err
	}
	file, err := netrc.Parse(bytes.NewReader(data))
	if err != nil {
		return login{}, malformed(path)
	}
	machine := file.FindMachine(u.Hostname())
	if machine == nil || machine.IsDefault() {
		return login{}, nil
	}
	return basicLogin(machine.Login, machine.Password), nil
}

// addMirrorWithNetrc is addMirror for a tool that reads ~/.netrc.
func (h Host) addMirrorWithNetrc(s *Settings, tool, key, text string) error {
	l, err := h.netrcLogin(text)
	if err != nil {
		s.Warnings = config.Union(s.Warnings, "the guest goes without any token from your .netrc: "+err.Error())
	}
	return s.addMirror(tool, key, text, l)
}

// Token returns what the user's settings now have for a mirror. Quoll stores no copy, so that a new token takes effect.
func (h Host) Token(mirror config.Mirror) (string, error) {
	if _, known := managers[mirror.Tool]; !known {
		return "", fmt.Errorf("there is no preset @%s", mirror.Tool)
	}
	settings, err := h.Settings(mirror.Tool)
	if err != nil {
		return "", err
	}
	token, found := settings.tokens[mirror.SecretName()]
	if !found {
		return "", fmt.Errorf("your settings for %s no longer have one", mirror.Tool)
	}
	return token, nil
}
