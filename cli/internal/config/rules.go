package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"quoll/internal/policy/grant"
	"quoll/internal/policy/httppath"
)

// maxPerMinute bounds what credd must remember for a rule.
const maxPerMinute = 100_000

// A Rule limits the requests to an origin. settings.capnp says how.
type Rule struct {
	Name      string   `json:"name"`
	Origin    string   `json:"origin"`
	Methods   []string `json:"methods"`
	Paths     []string `json:"paths"`
	PerMinute uint32   `json:"per_minute"`

	// Only the rules of --git have these.
	IgnoreCase  bool `json:"ignore_case,omitempty"`
	LFSDownload bool `json:"lfs_download,omitempty"`
}

// A RuleTable is an [[http]] table as it was typed. A list that is absent covers everything.
type RuleTable struct {
	Name      string    `toml:"name"`
	Host      string    `toml:"host"`
	Methods   *[]string `toml:"methods"`
	Paths     *[]string `toml:"paths"`
	PerMinute *int      `toml:"per_minute"`
}

// parseOrigin reads the one host, with its port, for which credd is to end TLS.
func parseOrigin(host string) (string, error) {
	g, err := grant.Parse(host)
	if err != nil {
		return "", err
	}
	origin, single := g.Origin()
	if !g.Single() {
		return "", fmt.Errorf("a secret or a rule is for one host, and %s is many; repeat it for each", g)
	} else if !single || strings.HasPrefix(strings.ToLower(strings.TrimSpace(host)), "http://") {
		return "", errors.New("keys and HTTP rules work only over HTTPS")
	}
	return origin, nil
}

func (l Layer) addRules(s *Spec) error {
	for i, table := range l.HTTP {
		rule, err := table.parse()
		if err != nil {
			return fmt.Errorf("%s: [[http]]: %w", l.file.Where("http", i), err)
		}
		rule.Name = cmp.Or(rule.Name, fmt.Sprint("rule ", len(s.HTTP)+1))
		s.HTTP = append(s.HTTP, rule)
	}
	return nil
}

func (t RuleTable) parse() (Rule, error) {
	if strings.TrimSpace(t.Host) == "" {
		return Rule{}, errors.New("give it a host")
	} else if t.Methods == nil && t.Paths == nil && t.PerMinute == nil {
		return Rule{}, errors.New("give it methods, paths or per_minute")
	}
	rule := Rule{Name: strings.TrimSpace(t.Name)}
	if t.PerMinute != nil {
		if *t.PerMinute < 1 || *t.PerMinute > maxPerMinute {
			return rule, fmt.Errorf("per_minute is from 1 to %d; leave it out for no limit", maxPerMinute)
		}
		rule.PerMinute = uint32(*t.PerMinute)
	}
	var hostErr, methodsErr, pathsErr error
	rule.Origin, hostErr = parseOrigin(t.Host)
	rule.Methods, methodsErr = parseChoices("methods", t.Methods, parseMethod)
	rule.Paths, pathsErr = parseChoices("paths", t.Paths, canonical(httppath.Parse))
	return rule, cmp.Or(hostErr, methodsErr, pathsErr)
}

// parseChoices refuses an empty list, which could be taken to mean either all or none.
func parseChoices(key string, texts *[]string, parse func(string) (string, error)) ([]string, error) {
	list := []string{}
	if texts == nil {
		return list, nil
	} else if len(*texts) == 0 {
		return nil, fmt.Errorf("%s is empty; list some, or leave it out to allow all", key)
	}
	for _, text := range *texts {
		item, err := parse(text)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

func parseMethod(text string) (string, error) {
	method := strings.ToUpper(strings.TrimSpace(text))
	if method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return "", fmt.Errorf(`%q is not a method; write methods = ["GET", "POST"], or leave it out to allow all`, text)
	} else if method == http.MethodTrace || method == http.MethodConnect {
		return "", fmt.Errorf("%s is never sent to a host that has rules", method)
	}
	return method, nil
}

// A SecretHeader is a further header in which a secret's placeholder is replaced.
type SecretHeader struct {
	Secret string `json:"secret"`
	Header string `json:"header"`
}

// framingHeaders say how a request is carried, and not who makes it.
var framingHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer", "Accept-Encoding", "Proxy-Authorization"}

func (l Layer) addSecretHeaders(s *Spec) error {
	for _, name := range slices.Sorted(maps.Keys(l.SecretHeaders)) {
		err := add(l, "secret_headers."+name, l.SecretHeaders[name], &s.SecretHeaders, func(text string) (SecretHeader, error) {
			header := http.CanonicalHeaderKey(strings.TrimSpace(text))
			if !httpguts.ValidHeaderFieldName(header) || slices.Contains(framingHeaders, header) {
				return SecretHeader{}, errors.New("give the name of a header that can carry a key, such as X-Token, and no value")
			}
			return SecretHeader{name, header}, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Spec) checkSecretHeaders() error {
	for _, h := range s.SecretHeaders {
		if !slices.ContainsFunc(s.Secrets, func(secret Secret) bool { return secret.Name == h.Secret }) {
			return fmt.Errorf("secret_headers names %s, which is not a secret of this VM; add --secret %[1]s@HOST", h.Secret)
		}
	}
	return nil
}

// Rules returns those that were written, those that repositories stand for, and the storage rules.
func (s Spec) Rules() []Rule {
	rules := slices.Clone(s.HTTP)
	for _, repository := range s.Git {
		rules = append(rules, repository.rules()...)
	}
	return append(rules, s.storageRules()...)
}

// Intercepted returns the origins whose TLS credd ends. An API's need not be granted.
func (s Spec) Intercepted() []string {
	origins := s.Implied()
	for _, api := range s.APIs {
		origins = Union(origins, api.Origin)
	}
	for _, mirror := range s.KeyedMirrors() {
		origins = Union(origins, mirror.Origin())
	}
	return origins
}

// Implied returns the origins that are granted by having a secret or a rule.
func (s Spec) Implied() (origins []string) {
	for _, secret := range s.Secrets {
		origins = Union(origins, secret.Origin)
	}
	for _, rule := range s.Rules() {
		origins = Union(origins, rule.Origin)
	}
	return origins
}
