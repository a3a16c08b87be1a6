package broker

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"quoll/credd/internal/agentapi"
	"quoll/schemas/settings"
)

// headersFor returns the only headers in which a secret is set.
func headersFor(secret settings.Secret) []string {
	return slices.Concat(agentapi.KeyHeaders, secret.Headers)
}

// hasPlaceholder reports whether setKeys would find a place for a secret.
func hasPlaceholder(header http.Header, secret settings.Secret) bool {
	for _, name := range headersFor(secret) {
		for _, value := range header.Values(name) {
			if replacePlaceholder(value, secret.Placeholder, "") != value {
				return true
			}
		}
	}
	return false
}

// setKeys replaces the placeholders of the secrets that are bound to an origin. It returns the names of those that it
// found.
func (k *keys) setKeys(origin string, header http.Header) (used []string) {
	for _, secret := range k.boundTo(origin) {
		found := false
		for _, name := range headersFor(secret) {
			values := header.Values(name) // This is the header's own slice.
			for i, value := range values {
				values[i] = replacePlaceholder(value, secret.Placeholder, secret.Value)
				found = found || values[i] != value
			}
		}
		if found {
			used = append(used, secret.Name)
		}
	}
	return used
}

// replacePlaceholder also looks inside the base64 of Basic authentication.
func replacePlaceholder(value, placeholder, key string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") || !strings.Contains(string(login), placeholder) {
		return strings.Replace(value, placeholder, key, 1)
	}
	// It may stand once as the user's name, and once as the password.
	replaced := strings.Replace(string(login), placeholder, key, 2)
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(replaced))
}
