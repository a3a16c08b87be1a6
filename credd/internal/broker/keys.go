package broker

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"quoll/credd/internal/scrub"
	"quoll/schemas/settings"
)

// keyHeaders, and those that a secret names, are the only places where a key is set. Elsewhere an
// origin might store or echo it.
var keyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// keys are the VM's secrets at one moment, and never change.
type keys struct {
	secrets []settings.Secret

	// known has former values too, since they may still work and an origin may remember them.
	known    []string
	scrubber *scrub.Scrubber
}

func newKeys(secrets []settings.Secret, former []string) *keys {
	k := &keys{secrets: secrets, known: slices.Clone(former)}
	for _, secret := range secrets {
		if !slices.Contains(k.known, secret.Value) {
			k.known = append(k.known, secret.Value)
		}
	}
	k.scrubber = scrub.New(k.known...)
	return k
}

func (k *keys) with(change settings.CreddChange) *keys {
	secrets := slices.Clone(k.secrets)
	for i := range secrets {
		if secrets[i].Name == change.Name {
			secrets[i].Value = change.Value
		}
	}
	return newKeys(secrets, k.known)
}

// swap sets the keys that are bound to origin, and returns the names of those that it found a place for.
func (k *keys) swap(origin string, header http.Header) (used []string) {
	for _, secret := range k.secrets {
		if !slices.Contains(secret.Origins, origin) {
			continue
		}
		found := false
		for _, name := range slices.Concat(keyHeaders, secret.Headers) {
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
