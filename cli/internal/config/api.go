package config

import (
	"net"
	"slices"
	"strings"

	"quoll/internal/policy/grant"
)

// An API is an origin that serves an agent's model. settings.capnp explains its fields. It grants nothing.
type API struct {
	Origin   string   `json:"origin"`
	Kind     string   `json:"kind"`
	Base     string   `json:"base"`
	Paths    []string `json:"paths,omitempty"`
	Headers  []string `json:"headers,omitempty"`
	OwnLogin bool     `json:"own_login"`
}

// String describes the API for `quoll inspect`.
func (a API) String() string {
	return strings.Join(slices.Concat([]string{a.Kind, "at", a.Origin + a.Base}, a.Paths, a.Headers), " ")
}

// AllowsProviderTools reports whether the guest may have a provider contact any host. It may if it can do so itself.
func (s Spec) AllowsProviderTools() bool {
	policy, err := grant.NewPolicy(s.Allow, nil)
	return err == nil && policy.AllowsPublic(443)
}

// APIHosts returns those at which plain HTTP would get round an API's rules. The host's loopback is not
// among them, since each of its ports is another server, with a grant of its own.
func (s Spec) APIHosts() []string {
	var hosts []string
	for _, api := range s.APIs {
		if host, _, _ := net.SplitHostPort(api.Origin); host != grant.HostName {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
