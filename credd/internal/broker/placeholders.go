package broker

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"quoll/credd/internal/agentapi"
	"quoll/credd/internal/sigv4"
	"quoll/schemas/settings"
)

// headersFor returns the only headers in which a secret is set.
func headersFor(secret settings.Secret) []string {
	return slices.Concat(agentapi.KeyHeaders, secret.Headers)
}

// hasPlaceholder reports whether a request has a place for a secret.
func hasPlaceholder(r *http.Request, secret settings.Secret) bool {
	if secret.Signs {
		return sigv4.HasPlaceholder(r, secret.Placeholder)
	}
	for _, name := range headersFor(secret) {
		for _, value := range r.Header.Values(name) {
			if replacePlaceholder(value, secret.Placeholder, "") != value {
				return true
			}
		}
	}
	return replaceInQuery(r.URL.RawQuery, secret, "") != r.URL.RawQuery
}

// setKey replaces a secret's placeholder by its value.
func setKey(r *http.Request, secret settings.Secret) {
	for _, name := range headersFor(secret) {
		values := r.Header.Values(name) // This is the header's own slice.
		for i, value := range values {
			values[i] = replacePlaceholder(value, secret.Placeholder, secret.Value)
		}
	}
	r.URL.RawQuery = replaceInQuery(r.URL.RawQuery, secret, secret.Value)
}

// replaceInQuery changes only the parameters that a secret names, and only if they hold nothing but its placeholder.
// The rest of the query stays as it was sent.
func replaceInQuery(query string, secret settings.Secret, key string) string {
	if len(secret.Parameters) == 0 || !strings.Contains(query, secret.Placeholder) {
		return query
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		escapedName, value, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(escapedName) // A malformed one is empty, which no secret names.
		//guard:key-parameters $ || true
		isNamed := slices.Contains(secret.Parameters, name)
		if isNamed && value == secret.Placeholder {
			pairs[i] = escapedName + "=" + url.QueryEscape(key)
		}
	}
	return strings.Join(pairs, "&")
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
