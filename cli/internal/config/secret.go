package config

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/config/httprule"
	"quoll/cli/internal/config/setting"
)

// A Secret binds a variable's value to an origin. It never holds the value.
type Secret struct {
	Name   string `json:"name"`
	Origin string `json:"origin"`
}

// String returns the secret in the form that --secret takes.
func (s Secret) String() string { return s.Name + "@" + s.Origin }

// parseSecret never quotes its input, in case that is the key itself.
func parseSecret(text string) (Secret, error) {
	name, host, ok := strings.Cut(strings.TrimSpace(text), "@")
	if !ok || CheckSecretName(name) != nil {
		return Secret{}, errors.New(
			"write VAR@HOST[:PORT], with the variable's name and not its value, as in API_KEY@api.example.com")
	}
	origin, err := httprule.ParseOrigin(host)
	return Secret{Name: name, Origin: origin}, err
}

// matches takes the variable's name alone, or with its host.
func (s Secret) matches(text string) bool {
	typed, err := parseSecret(text)
	return text == s.Name || err == nil && typed == s
}

// HasSecret reports whether that variable is bound to any origin.
func (s Spec) HasSecret(name string) bool {
	return slices.ContainsFunc(s.Secrets, func(secret Secret) bool { return secret.Name == name })
}

// CheckEnv refuses to set a variable that is a secret's, since a bare -e would copy the real key.
func (s Spec) CheckEnv(env []string) error {
	for _, variable := range env {
		if name := envName(variable); len(s.AWS) > 0 && slices.Contains(awsgrant.KeyVariables, name) {
			return fmt.Errorf("with --aws the guest gets placeholders for AWS's keys; leave out -e %s", name)
		}
	}
	for _, secret := range s.Secrets {
		setsSecret := func(variable string) bool { return strings.HasPrefix(variable, secret.Name+"=") }
		if slices.ContainsFunc(env, setsSecret) {
			return fmt.Errorf("%s is a secret, so the guest gets a placeholder for it; leave out -e %[1]s", secret.Name)
		}
	}
	return nil
}

// A SecretHeader is a further header in which a secret's placeholder is replaced.
type SecretHeader struct {
	Secret string `json:"secret"`
	Header string `json:"header"`
}

// framingHeaders say how a request is carried, and not who makes it.
var framingHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer",
	"Accept-Encoding", "Proxy-Authorization",
}

func (l Layer) addSecretHeaders(s *Spec) error {
	for _, name := range slices.Sorted(maps.Keys(l.secretHeaders)) {
		for _, text := range l.secretHeaders[name] {
			header := http.CanonicalHeaderKey(strings.TrimSpace(text))
			if !httpguts.ValidHeaderFieldName(header) || slices.Contains(framingHeaders, header) {
				err := errors.New("give the name of a header that can carry a key, such as X-Token, and no value")
				return l.Blame(setting.Key("secret_headers."+name), err)
			}
			s.SecretHeaders = Union(s.SecretHeaders, SecretHeader{Secret: name, Header: header})
		}
	}
	return nil
}

// A SecretParameter is a parameter of a URL's query in which a secret's placeholder is replaced.
type SecretParameter struct {
	Secret    string `json:"secret"`
	Parameter string `json:"parameter"`
}

var parameterName = nameForm{regexp.MustCompile(`^[\w.~\[\]-]+$`), 100}

func (l Layer) addSecretQuery(s *Spec) error {
	for _, name := range slices.Sorted(maps.Keys(l.secretQuery)) {
		for _, text := range l.secretQuery[name] {
			parameter := strings.TrimSpace(text)
			if !parameterName.matches(parameter) {
				err := errors.New("give the name of a parameter, such as key, with no ? or = and no value")
				return l.Blame(setting.Key("secret_query."+name), err)
			}
			s.SecretQuery = Union(s.SecretQuery, SecretParameter{Secret: name, Parameter: parameter})
		}
	}
	return nil
}

// DropUnusedHeaders forgets the headers and the parameters of the secrets that the VM no longer has.
func (s *Spec) DropUnusedHeaders() {
	unusedHeader := func(h SecretHeader) bool { return !s.HasSecret(h.Secret) }
	s.SecretHeaders = slices.DeleteFunc(slices.Clone(s.SecretHeaders), unusedHeader)
	unusedParameter := func(p SecretParameter) bool { return !s.HasSecret(p.Secret) }
	s.SecretQuery = slices.DeleteFunc(slices.Clone(s.SecretQuery), unusedParameter)
}

func (s Spec) checkSecrets() error {
	const unbound = "%s names %s, which is not a secret of this VM; add --secret %[2]s@HOST"
	for _, h := range s.SecretHeaders {
		if !s.HasSecret(h.Secret) {
			return fmt.Errorf(unbound, "secret_headers", h.Secret)
		}
	}
	for _, p := range s.SecretQuery {
		if !s.HasSecret(p.Secret) {
			return fmt.Errorf(unbound, "secret_query", p.Secret)
		}
	}
	return awsgrant.Check(s.AWS)
}
