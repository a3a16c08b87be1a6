package broker

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"quoll/credd/internal/agentapi"
	"quoll/credd/internal/rules"
	"quoll/credd/internal/scrub"
	"quoll/schemas/settings"
)

// keys are the VM's secrets and rules at one moment, and never change.
type keys struct {
	secrets []settings.Secret        // One that has been withdrawn has no value.
	origins map[string]*rules.Set    // each that is intercepted
	apis    map[string]*agentapi.API // those of them that serve an agent
	leases  leases

	// known has former values too, since they may still work and an origin may remember them.
	known    []string
	scrubber *scrub.Scrubber
}

func newKeys(secrets []settings.Secret, origins map[string]*rules.Set, former []string) *keys {
	k := &keys{secrets: secrets, origins: origins, known: slices.Clone(former)}
	for _, secret := range secrets {
		if secret.Value != "" && !slices.Contains(k.known, secret.Value) {
			k.known = append(k.known, secret.Value)
		}
	}
	k.scrubber = scrub.New(k.known...)
	return k
}

func (k *keys) with(change settings.CreddChange) (*keys, error) {
	if change.Name == "" {
		return k.replace(change.Whole)
	}
	secrets := slices.Clone(k.secrets)
	for i := range secrets {
		if secrets[i].Name == change.Name {
			secrets[i].Value = change.Value
		}
	}
	return k.next(secrets, k.origins, k.apis), nil
}

// next ends the exchanges that rest on what k has, and the keys that it returns have not.
func (k *keys) next(secrets []settings.Secret, origins map[string]*rules.Set, apis map[string]*agentapi.API) *keys {
	next := newKeys(secrets, origins, k.known)
	next.apis = apis
	next.leases = k.leases.renew(secrets, apis)
	return next
}

// replace keeps the counts of an origin whose rules stay the same.
func (k *keys) replace(config settings.Credd) (*keys, error) {
	secrets, listed := slices.Clone(config.Secrets), map[string][]settings.Rule{}
	for i, secret := range secrets {
		if old := slices.IndexFunc(k.secrets, func(s settings.Secret) bool { return s.Name == secret.Name }); old >= 0 && secret.Value == "" {
			secrets[i].Value = k.secrets[old].Value
		} else if secret.Value == "" {
			return nil, fmt.Errorf("the secret %s has no value", secret.Name)
		}
		for _, address := range secret.Origins {
			listed[address] = nil
		}
	}
	for _, rule := range config.Rules {
		listed[rule.Origin] = append(listed[rule.Origin], rule)
	}
	apis := map[string]*agentapi.API{}
	for _, api := range config.APIs {
		var err error
		if apis[api.Origin], err = agentapi.New(api); err != nil {
			return nil, err
		}
		if _, isListed := listed[api.Origin]; !isListed {
			listed[api.Origin] = nil
		}
	}
	origins := map[string]*rules.Set{}
	for address, list := range listed {
		if origins[address] = k.origins[address]; origins[address] != nil && origins[address].Is(list) {
			continue
		}
		origins[address] = &rules.Set{}
		for _, rule := range list {
			if err := origins[address].Add(rule); err != nil {
				return nil, err
			}
		}
	}
	return k.next(secrets, origins, apis), nil
}

// boundTo returns the secrets that may be sent to an origin.
func (k *keys) boundTo(origin string) []settings.Secret {
	return slices.DeleteFunc(slices.Clone(k.secrets), func(secret settings.Secret) bool { return !slices.Contains(secret.Origins, origin) })
}

// carries reports whether swap would find a place for a secret.
func carries(header http.Header, secret settings.Secret) bool {
	secret.Value = ""
	return slices.ContainsFunc(slices.Concat(agentapi.KeyHeaders, secret.Headers), func(name string) bool {
		return slices.ContainsFunc(header.Values(name), func(value string) bool { return swapValue(value, secret) != value })
	})
}

// swap sets the keys that are bound to origin, and returns the names of those that it found a place for.
func (k *keys) swap(origin string, header http.Header) (used []string) {
	for _, secret := range k.boundTo(origin) {
		found := false
		for _, name := range slices.Concat(agentapi.KeyHeaders, secret.Headers) {
			values := header.Values(name)
			for i, value := range values {
				values[i] = swapValue(value, secret)
				found = found || values[i] != value
			}
		}
		if found {
			used = append(used, secret.Name)
		}
	}
	return used
}

func swapValue(value string, secret settings.Secret) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") || !strings.Contains(string(plain), secret.Placeholder) {
		return strings.Replace(value, secret.Placeholder, secret.Value, 1)
	}
	// Once as the user's name, and once as the password.
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(plain), secret.Placeholder, secret.Value, 2)))
}
